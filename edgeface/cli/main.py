"""Entry point: imports only the selected command's module, and maps errors to exit statuses.

Each command module defines `add_arguments(parser)` and `run_command(args) -> int`.
"""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from edgeface.cli.common.output import print_stderr
from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.common.version import __version__

COMMANDS_BY_CATEGORY = {
    "Getting started": {
        "demo": "train on sample faces and test them at a simulated door",
        "train": "train a signed bundle from a directory of photos",
        "deploy": "install a bundle on doors over ssh",
        "serve": "run the console: invitations, people, doors and events in a browser",
    },
    "Access rights": {
        "enrol": "add a person from photos, a video or a camera",
        "people": "list and rename the site's people, and assign cards and groups",
        "card": "block a lost card, or unblock one",
        "group": "set a group's doors and schedule",
        "door": "list, rename, move or delete the site's doors",
        "holiday": "override schedules on specific dates",
        "schedule": "set a person's weekly schedule",
        "guest": "grant a person temporary access",
        "pin": "set a person's PIN",
        "delivery": "issue a one-time or short-lived PIN",
        "revoke": "revoke a person's access immediately",
        "erase": "erase a person's data from the site and all doors",
    },
    "Door operation": {
        "status": "show the door's health, or each person's access status",
        "unlock": "unlock the door once, or for a duration",
        "lock": "lock the door and end a timed unlock",
        "lockdown": "deny all access until the lockdown is ended",
        "log": "read, verify or export the audit log",
    },
    "Door setup and maintenance": {
        "setup": "provision this machine as a door",
        "doctor": "diagnose the door and suggest fixes",
        "run": "run the door service: recognise faces and control the lock",
        "install": "install a bundle on this door",
        "rollback": "roll back to the previous bundle",
        "backup": "write an encrypted backup of the door's state",
        "restore": "restore the door's state from a backup",
        "recover": "merge a door's newer access list into a stale copy of the site",
        "remote": "serve the admin host's requests over ssh (`deploy` runs this)",
    },
    "Keys and logins": {
        "key": "show, back up, restore or replace the signing key",
        "trust": "list or change the keys whose bundles this door installs",
        "admin": "add, list or remove the console's admins",
        "token": "create, list or revoke the console's API tokens",
        "password": "set the password of the door's web page",
    },
    "Testing and measurement": {
        "identify": "identify the faces in images",
        "replay": "replay recordings at a simulated door",
        "inspect": "describe a bundle",
        "export": "write a bundle's model as ONNX or NumPy arrays",
        "evaluate": "measure a bundle's accuracy on held-out photos",
        "bench": "measure speed and memory on this machine",
        "reproduce": "run the five published methods on ORL",
    },
}
COMMANDS = {
    name: summary
    for commands in COMMANDS_BY_CATEGORY.values()
    for name, summary in commands.items()
}

_EXTRA_BY_MODULE = {
    **dict.fromkeys(("jinja2", "joblib", "onnx", "scipy", "sklearn", "threadpoolctl"), "train"),
    "gpiod": "gpio",
    "paho": "mqtt",
    "osdp": "osdp",
    "flask": "web",
    "cheroot": "web",
    "segno": "web",
    "ifaddr": "web",
    "pooch": "train",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status.

    The status is 0 on success, 2 for a usage error and 1 for any other failure.
    """
    # The matrices and crops are small, so additional threads would only busy-wait and use memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Characters outside the terminal's encoding must not raise UnicodeEncodeError.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if argv is None else argv)
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("edgeface").setLevel(logging.INFO)
    try:
        _reject_unknown_command(arguments)
        args = _build_parser(arguments[0] if arguments else None).parse_args(arguments)
        exit_status: int = args.run_command(args)
        sys.stdout.flush()
        return exit_status
    except EdgefaceError as error:
        return _report_failure(str(error), 2 if isinstance(error, UsageError) else 1)
    except ModuleNotFoundError as error:
        extra = _EXTRA_BY_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        if arguments[:1] == ["serve"]:  # name both extras, so that one installation is enough
            extra = "train,web"
        return _report_failure(
            f"this command requires the [{extra}] extra: in the checkout, pip install '.[{extra}]'"
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _report_failure(
            f"{error.filename}: {error.strerror}" if error.filename else str(error)
        )
    except KeyboardInterrupt:
        return _report_failure("interrupted")


def _reject_unknown_command(arguments: Sequence[str]) -> None:
    if arguments and arguments[0] not in COMMANDS and not arguments[0].startswith("-"):
        import difflib

        close_matches = difflib.get_close_matches(arguments[0][:40].lower(), COMMANDS, n=1)
        hint = (
            f"did you mean {close_matches[0]!r}?"
            if close_matches
            else "`edgeface --help` lists the commands"
        )
        raise UsageError(f"unknown command {arguments[0][:40]!r}; {hint}")


def _build_parser(selected_command: str | None) -> argparse.ArgumentParser:
    """Build the argument parser. Only `selected_command` is imported and gets its arguments."""
    parser = argparse.ArgumentParser(
        prog="edgeface",
        usage="edgeface COMMAND [options]",
        description=_format_overview(),
        epilog="`edgeface COMMAND --help` describes one command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"edgeface {__version__}")
    subparsers = parser.add_subparsers(
        required=True, metavar="COMMAND", prog="edgeface", help=argparse.SUPPRESS
    )
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, description=summary)
        if name == selected_command:
            module = importlib.import_module(f"edgeface.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    return parser


def _format_overview() -> str:
    lines = ["Face recognition for doors."]
    for category, commands in COMMANDS_BY_CATEGORY.items():
        lines += [
            "",
            f"{category}:",
            *(f"  {name:10} {summary}" for name, summary in commands.items()),
        ]
    return "\n".join(lines)


def _report_failure(message: str, exit_status: int = 1) -> int:
    """Print `message` to stderr and return `exit_status`."""
    for line in f"edgeface: {message}".split("\n"):
        print_stderr(line)
    return exit_status
