"""Converts actors, errors and fault messages to page text that contains no internals.

The source messages are written for the command line and the logs. They can name commands, options,
paths and ids, which an admin in a browser cannot act on.
"""

import logging
import re

from edgeface.common.errors import EdgefaceError

_COMMAND_PATTERN = re.compile(
    r"\bsudo\b|(?<![\w-])--[a-z]|`(?:edgeface|deploy|train|install|restore|ssh)\b|\bdeep recipe\b"
)
_TECHNICAL_NOTE_PATTERN = re.compile(
    r" ?\((?=[^()]*(?:`|--[a-z]|\bid \w|\bfields?\b|\brevision\b))[^()]*\)"
)
_ABSOLUTE_PATH_PATTERN = re.compile(r"(?<![\w/:])(?:[A-Z]:)?(?:[/\\][\w.@~+-]+){2,}[/\\]?")
_DATABASE_ERROR_TEXT = "The database cannot be read or written."
_TEXT_BY_ERROR_CODE = {
    "storage": _DATABASE_ERROR_TEXT,
    "corrupt_database": _DATABASE_ERROR_TEXT,
    "site_database": _DATABASE_ERROR_TEXT,
    "door_connection_failed": "The connection to the door failed.",
}
_ACTOR_FORMATS = {
    "console": "{}",
    "api": "{} (API)",
    "command": "{} (command line)",
    "web": "{} (door page)",
    "door": "the door {}",
    "mqtt": "home automation",
}
# (label, text) by `Status.problems` key, for components whose messages quote a system error.
_FAULT_TEXTS = {
    "bundle": (
        "Face recognition",
        "Face recognition is unavailable: there is no usable face data.",
    ),
    "camera": ("Camera", "The camera gives no usable picture."),
    "command": ("Automation", "An automation that runs on door events is failing."),
    "inputs": ("Inputs", "The exit button, door sensor or card reader cannot be read."),
    "lock": ("Lock", "The lock cannot be operated."),
    "monitor": ("Monitoring", "Monitoring is unavailable."),
    "mqtt": ("Home automation", "The connection to home automation is down."),
    "records": ("Door storage", "All access is denied: the door's storage has failed."),
    "restore": (
        "Restore",
        "All access is denied until the door's installer confirms its restored records.",
    ),
    "web": ("Door page", "The door's own page is unavailable."),
    "webhook": ("Webhook", "Events are not reaching a webhook."),
}
log = logging.getLogger(__name__)


def format_sentence(text: object) -> str:
    """Return `text` with an initial capital and final punctuation."""
    message = str(text)
    return f"{message[:1].upper()}{message[1:]}{'' if message.endswith(('.', '?')) else '.'}"


def format_actor(actor: str) -> str:
    """Return the display name of the audit `actor`, or "" for a device or the service itself."""
    source, separator, name = actor.partition(":")
    if separator or source == "mqtt":
        return _ACTOR_FORMATS.get(source, "{}").format(name)
    return "the command line" if source == "command" else ""


def strip_technical_details(message: str) -> str:
    """Return `message` without command advice, parameter and id notes, or directory names."""
    clauses = []
    for clause in _TECHNICAL_NOTE_PATTERN.sub("", message).split("; "):
        if match := _COMMAND_PATTERN.search(clause):
            # Keep a statement of the cause that precedes the advice.
            clause = re.sub(r"(^|[:,.] )(?!.*[:,.] ).*", "", clause[: match.start()])
        if clause:
            clauses.append(clause)
    text = _ABSOLUTE_PATH_PATTERN.sub(
        lambda match: re.split(r"[/\\]", match[0].rstrip("/\\"))[-1], "; ".join(clauses)
    )
    text = re.sub(r"\b(?:this|the) bundle\b", "the face data", text.replace("`", ""))
    return text or "the request could not be completed"


def format_error(error: EdgefaceError | str) -> str:
    """Return `error` as a sentence for a page. A system error is logged instead of displayed."""
    if isinstance(error, EdgefaceError) and (text := _TEXT_BY_ERROR_CODE.get(error.code)):
        log.warning("%s", error)
        return text
    return format_sentence(strip_technical_details(str(error)))


def format_fault(component: str, message: str) -> str:
    """Return the page text for the `message` that a door reports for `component`."""
    if component == "camera" and re.search("rotat|sideways|upside", message):
        return "The camera is sideways or upside down."
    _, text = _FAULT_TEXTS.get(component.partition(" ")[0], (None, None))
    return text or format_error(message)


def format_component(component: str) -> str:
    """Return the display name of `component`, a key of `Status.problems`."""
    return _FAULT_TEXTS.get(component.partition(" ")[0], (component.capitalize(),))[0]
