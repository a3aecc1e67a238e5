"""Input of PINs and passwords, which must not appear on a command line."""

import getpass
import sys

from edgeface.cli.common.prompts import is_interactive
from edgeface.common.errors import UsageError


def read_secret(label: str) -> str:
    """Prompt twice for the secret called `label`; without a terminal, read one line of stdin."""
    if not is_interactive():
        return sys.stdin.readline(4096).rstrip("\r\n")
    try:
        secret = getpass.getpass(f"New {label}: ")
        if secret != getpass.getpass(f"Repeat {label}: "):
            raise UsageError(f"the {label}s do not match; nothing was changed")
    except EOFError:
        raise UsageError(f"no {label} was entered: stdin reached EOF at the prompt") from None
    return secret
