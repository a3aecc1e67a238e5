"""Terminal output: results go to stdout, diagnostics to stderr."""

import json
import sys
from collections.abc import Mapping


def print_json(record: Mapping[str, object]) -> None:
    """Print `record` to stdout as one line of JSON."""
    print(json.dumps(record))


def print_text(line: str) -> None:
    """Print `line` to stdout, with control characters escaped."""
    print(_escape_control_characters(line))


def print_stderr(line: str) -> None:
    """Print `line` to stderr, with control characters escaped."""
    print(_escape_control_characters(line), file=sys.stderr)


def _escape_control_characters(line: str) -> str:
    """Prevent names and paths in `line` from injecting escape sequences or line breaks."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in line
    )
