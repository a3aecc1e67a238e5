"""edgeface doctor: diagnose the door and suggest fixes."""

import argparse

from edgeface.cli.common.output import print_json, print_text
from edgeface.config.file import add_config_argument
from edgeface.provision.doctor import run_checks
from edgeface.provision.target_system import TargetSystem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface doctor` to `parser`."""
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object per check result"
    )
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Run the checks with the options in `args` and print each result. Return 1 on any fault."""
    exit_status = 0
    for check_name, result in run_checks(args.config, TargetSystem()):
        exit_status |= result.level == "fault"
        if args.json:
            print_json({"check": check_name, **result._asdict()})
            continue
        print_text(f"{result.level:<8} {check_name}: {result.text}")
        if result.fix:
            print_text(f"{'':<8} fix: {result.fix}")
    return exit_status
