"""Runs and inspects the command line in this process."""

import argparse
import contextlib
import io
import json
from unittest import mock

import pytest

from edgeface.cli.main import main


class _ParserCapturedError(Exception):
    """Carries the parser out of `main` before a command runs."""


def run_command(*argv, expected_statuses=(0,), stdin=""):
    """Run `edgeface ARGV`, check its exit status and return its standard output."""
    with (
        io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) as stdout,
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        mock.patch("sys.stdin", io.StringIO(stdin)),
    ):
        status = main([str(argument) for argument in argv])
        output = stdout.buffer.getvalue().decode("utf-8-sig")
    assert status in expected_statuses, output + stderr.getvalue()
    return output


def run_json_command(*argv, **options):
    """Run `edgeface ARGV --json` and return the objects that it prints."""
    return [json.loads(line) for line in run_command(*argv, "--json", **options).splitlines()]


def list_parsers():
    """Return the parser of every command and subcommand, by command line."""
    root = _capture_parser([])
    parsers = {"edgeface": root}

    def add_parser(command_line, parser):
        parsers[command_line] = parser
        for name, subparser in _get_subparsers(parser).items():
            add_parser(f"{command_line} {name}", subparser)

    for name in _get_subparsers(root):
        # `main` adds the arguments of the requested command only.
        add_parser(f"edgeface {name}", _get_subparsers(_capture_parser([name]))[name])
    return parsers


def _capture_parser(argv):
    def raise_parser(parser, *_):
        raise _ParserCapturedError(parser)

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", raise_parser),
        pytest.raises(_ParserCapturedError) as captured,
    ):
        main(argv)
    return captured.value.args[0]


def _get_subparsers(parser):
    return next(
        (action.choices for action in parser._actions if action.nargs == argparse.PARSER), {}
    )
