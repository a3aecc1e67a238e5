"""Helpers to locate external data and programs, and to run commands in-process."""

import json
import os
import shutil
from pathlib import Path

import pytest

from edgeface.cli.main import main

REPOSITORY_ROOT = Path(__file__).parent.parent
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"


def require_shared_path(relative_path):
    """Return a path in the non-redistributable research datasets, or skip the test if missing."""
    if not (SHARED_DIRECTORY / relative_path).exists():
        pytest.skip(f"requires ../shared/{relative_path}")
    return SHARED_DIRECTORY / relative_path


def require_program(name):
    """Return the path of the executable `name`, or skip the test if it is not installed."""
    program_path = shutil.which(
        name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    )
    if program_path is None:
        pytest.skip(f"requires the program {name}")
    return program_path


def run_json_command(capsys, *arguments, expected_status=0):
    """Run a command in this process with --json, and return the objects that it prints."""
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == expected_status
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]
