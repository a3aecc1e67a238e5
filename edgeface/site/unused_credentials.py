"""Finds the credentials that a person has, but that their entry mode does not accept."""

from typing import Literal, NamedTuple

from edgeface.access.access_list import EntryMode
from edgeface.storage.site.records import PersonRecord, SiteSnapshot

UnusedKind = Literal["face", "card"]
_MODE_BY_UNUSED_KIND: dict[tuple[UnusedKind, EntryMode], EntryMode] = {
    ("card", "face"): "face-or-card",
    ("card", "pin"): "card-or-pin",
    ("face", "card"): "face-or-card",
    ("face", "card-or-pin"): "face-or-card",
    ("face", "pin"): "face-or-card",
}


class UnusedCredential(NamedTuple):
    """A credential that grants no access alone, and the entry mode that would accept it."""

    kind: UnusedKind
    suggested_mode: EntryMode


def list_unused_credentials(snapshot: SiteSnapshot, person: PersonRecord) -> list[UnusedCredential]:
    """Return the face or card of `person` that their entry mode does not accept.

    With entry mode "face", a card counts as used if every door needs it as a second factor or
    to send to an access panel.
    """
    rules = [door.access_state.rules for door in snapshot.doors.values() if door.access_state]
    is_card_required = bool(rules) and all(
        "card" in (door_rules.mode or "") or door_rules.panel_bits for door_rules in rules
    )
    is_present_by_kind: dict[UnusedKind, object] = {
        "face": person.directory_name,
        "card": snapshot.list_active_cards(person)
        and not (person.mode == "face" and is_card_required),
    }
    return [
        UnusedCredential(kind, mode)
        for kind, is_present in is_present_by_kind.items()
        if is_present and (mode := _MODE_BY_UNUSED_KIND.get((kind, person.mode)))
    ]


def describe_unused_credentials(snapshot: SiteSnapshot, person: PersonRecord) -> list[str]:
    """Return a CLI warning for each result of `list_unused_credentials` for `person`."""
    return [
        f"the {credential.kind} of {person.name} opens no door on its own, because their mode is "
        f"{person.mode}; to allow it, set "
        + ("the roster's mode to" if "mode" in person.roster_field_names else "`people set --mode`")
        + f" {credential.suggested_mode}"
        for credential in list_unused_credentials(snapshot, person)
    ]
