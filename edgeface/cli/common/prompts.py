"""Interactive prompts. They are skipped when stdin is not a terminal."""

import getpass
import os
import sys
from collections.abc import Callable, Mapping

from edgeface.common.errors import EdgefaceError, UsageError


def is_interactive() -> bool:
    """Return whether stdin is a terminal."""
    return sys.stdin is not None and sys.stdin.isatty()


def prompt_confirmation(question: str) -> bool:
    """Return whether the user answers yes to `question`; False without a terminal."""
    return is_interactive() and _read_response(f"{question} [y/N] ").lower() in ("y", "yes")


def prompt_choice(question: str, choices: Mapping[str, str]) -> str | None:
    """Return the selected key of `choices`, which maps each choice to its description.

    There is no default: return None without a terminal, or for empty input.
    """
    if not is_interactive():
        return None
    choice_by_number = {str(number): choice for number, choice in enumerate(choices, 1)}
    print(question, file=sys.stderr)
    for number, choice in choice_by_number.items():
        print(f"  {number}. {choice}: {choices[choice]}", file=sys.stderr)
    while response := _read_response("Number: "):
        if response in choice_by_number or response in choices:
            return choice_by_number.get(response, response)
    return None


def prompt_value[T](question: str, parse: Callable[[str], T]) -> T | None:
    """Prompt until `parse` accepts the input. Return None without a terminal or for empty input."""
    while is_interactive() and (response := _read_response(f"{question} (Enter to skip): ")):
        try:
            return parse(response)
        except EdgefaceError as error:
            print(error, file=sys.stderr)
    return None


def read_passphrase(*, confirm: bool = False) -> str:
    """Return EDGEFACE_PASSPHRASE if it is set; otherwise prompt, twice if `confirm` is set."""
    if environment_passphrase := os.environ.get("EDGEFACE_PASSPHRASE"):
        return environment_passphrase
    if not is_interactive():
        raise UsageError("a passphrase is required: use a terminal, or set EDGEFACE_PASSPHRASE")
    try:
        passphrase = getpass.getpass("Passphrase: ")
        if confirm and passphrase != getpass.getpass("Repeat passphrase: "):
            raise UsageError(
                "the passphrases do not match; enter the same passphrase at both prompts"
            )
    except EOFError:
        raise UsageError(
            "no passphrase was entered; enter one, or set EDGEFACE_PASSPHRASE"
        ) from None
    return passphrase


def _read_response(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
