"""Formatting of access status, restrictions and bundles, shared by the CLI and the web pages."""

from datetime import tzinfo

from edgeface.access.authorization import DoorConditions, evaluate_access
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.rules import DoorRules
from edgeface.access.timestamps import format_timestamp
from edgeface.service.messages import BundleFacts


def format_access_summary(
    access: EffectiveAccess, rules: DoorRules, conditions: DoorConditions, zone: tzinfo | None
) -> str:
    """Return one line with the name, access status and restrictions of `access`."""
    access_status = format_access_status(access, rules, conditions)
    return f"{access.name}: {access_status} ({format_restrictions(access, rules.door, zone)})"


def format_access_status(
    access: EffectiveAccess, rules: DoorRules, conditions: DoorConditions
) -> str:
    """Return the denial reason for `access` under `rules`, or a message that it is allowed."""
    return evaluate_access(access, rules, conditions) or "may enter now"


def format_restrictions(access: EffectiveAccess, door_name: str | None, zone: tzinfo | None) -> str:
    """Return the restrictions and credential types of `access` at `door_name`, comma-separated."""
    restrictions = list(access.iter_restrictions(door_name, zone))
    has_schedule = any(restriction.kind in ("group", "hours") for restriction in restrictions)
    labels = [] if has_schedule else ["any hour"]
    if access.member.groups != "all" and not access.list_groups_for_door(door_name):
        labels = ["in no group" if door_name is None else "in no group of this door"]
    labels += [
        restriction.text + (" [set here]" if restriction.source == "door" else "")
        for restriction in restrictions
    ]
    labels += [
        name for name, credential in (("card", access.card), ("PIN", access.pin)) if credential
    ]
    if access.member.mode != "face":
        labels.append("face or card" if access.member.mode == "face-or-card" else "needs no face")
    return ", ".join(labels)


def format_bundle(bundle: BundleFacts | None, zone: tzinfo | None) -> str:
    """Return the recipe, person count and training time of `bundle`, or "none"."""
    if bundle is None:
        return "none"
    person_count_text = "1 person" if bundle.people == 1 else f"{bundle.people} people"
    # Clamp to about the year 2900, so that any `release` is a representable date.
    training_time = format_timestamp(min(bundle.release / 1000, 3e10), zone)
    return f"{bundle.recipe}, {person_count_text}, trained {training_time}"


def format_duration(seconds: int) -> str:
    """Return `seconds` rounded down, in the largest unit whose count is at least 2."""
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds} {unit}"
    return f"{seconds} s"
