"""Commands, options, door.toml keys, environment variables and roster headings."""

import argparse
import re

from edgeface.config.schema import Config
from edgeface.site import roster_columns
from edgeface.train.papers.reproduce import METHODS
from tests.contracts.commands import list_parsers
from tests.contracts.golden_files import GOLDEN_DIRECTORY, assert_matches_golden
from tests.contracts.source_literals import list_literals
from tests.contracts.type_schemas import describe_type


def describe_argument(action):
    """Return the number of values that `action` takes, and their choices."""
    count = 1 if action.nargs is None else action.nargs
    if not action.option_strings and not action.required:
        count = {1: "?", "+": "*"}.get(count, count)
    description = {0: "flag", 1: "1 value", "?": "0-1 values", "*": "0+ values", "+": "1+ values"}
    choices = f" of {', '.join(sorted(map(str, action.choices)))}" if action.choices else ""
    required = ", required" if action.option_strings and action.required else ""
    return description.get(count, f"{count} values") + choices + required


def describe_parser(parser):
    actions = [action for action in parser._actions if action.nargs != argparse.PARSER]
    positionals = [action for action in actions if not action.option_strings]
    return {
        **{
            f"{position} {action.metavar}": describe_argument(action)
            for position, action in enumerate(positionals, 1)
        },
        **{
            option: describe_argument(action)
            for action in actions
            for option in action.option_strings
            if option not in ("-h", "--help")
        },
    }


def test_commands_and_options_are_unchanged():
    commands = {name: describe_parser(parser) for name, parser in list_parsers().items()}
    assert_matches_golden("commands", commands)


def test_reproduce_method_names_are_unchanged():
    assert_matches_golden("reproduce_methods", set(METHODS))


def test_every_command_with_json_output_has_a_golden_file():
    commands = {
        name.split()[1]
        for name, parser in list_parsers().items()
        if "--json" in describe_parser(parser)
    }
    paths = (GOLDEN_DIRECTORY / "json_output").iterdir()
    assert commands == {path.stem.partition("_")[0] for path in paths}


def test_door_toml_keys_are_unchanged():
    assert_matches_golden("door_toml", describe_type(Config))


def test_environment_variables_are_unchanged():
    names = {text for text in list_literals(str) if re.fullmatch(r"EDGEFACE_[A-Z_]+", text)}
    assert_matches_golden("environment_variables", names)


def test_roster_headings_and_status_values_are_unchanged():
    statuses = roster_columns._ACTIVE_STATUSES | roster_columns._INACTIVE_STATUSES
    assert_matches_golden(
        "roster",
        {
            "column by heading": {
                heading: roster_columns.get_column_for_heading(heading)
                for heading in roster_columns._COLUMN_BY_HEADING
            },
            "ignored headings": roster_columns._IGNORED_HEADING_PATTERN.pattern,
            "access by status": {
                value: roster_columns.is_active_status(value) for value in statuses
            },
        },
    )
