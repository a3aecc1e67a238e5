"""The rows of a person's door table: each door's access decision, with its reason."""

from typing import NamedTuple

from msgspec.structs import replace

from edgeface.access.access_list import EntryMode, Group
from edgeface.access.decisions import DecisionReason
from edgeface.storage.site.records import DoorRecord, PersonRecord
from edgeface.web.common.message_formatting import format_error
from edgeface.web.console.door_summary import DoorSummary
from edgeface.web.console.pages import context

_SINGLE_MODES: tuple[EntryMode, ...] = ("face", "card", "pin")
# Denial reasons for which `SiteSnapshot.get_denial_reason` gives a more specific message.
_GENERIC_REASONS = (
    DecisionReason.REVOKED,
    DecisionReason.UNLISTED,
    DecisionReason.WRONG_DOOR,
    DecisionReason.NONE_ON_RECORD,
)


class DoorDecisionRow(NamedTuple):
    """One door's current access decision for a person, with its reason and sync status."""

    door_id: str
    summary: DoorSummary
    sync_status: context.DoorSyncStatus
    is_granted: bool | None  # None if the door has never connected
    is_in_force: bool  # the door has confirmed the site's last change
    reason: str  # the denial reason, or the credentials that grant access
    groups: list[Group]  # the person's groups that include the door


def list_door_decision_rows(person: PersonRecord) -> list[DoorDecisionRow]:
    """Return the access decision of each door for `person`, sorted by door name."""
    snapshot = context.get_site_snapshot()
    site_reason = snapshot.get_denial_reason(person)
    access = context.get_effective_access(person)
    reasons = evaluate_doors(person)
    reasons_by_mode = {
        mode: evaluate_doors(person, mode)
        for mode in _SINGLE_MODES
        if mode in person.usable_mode.split("-or-")
    }
    verdicts = []
    for (door_id, door), sync_status in zip(
        context.get_doors_by_id().items(), context.list_sync_statuses(person), strict=True
    ):
        summary = context.get_door_summary(door)
        if door_id not in reasons:
            is_granted, text = None, "The door has not connected yet"
        elif reason := reasons[door_id]:
            cause = site_reason if reason in _GENERIC_REASONS else None
            is_granted, text = False, format_error(cause or reason).removesuffix(".")
        else:
            modes = [mode for mode in reasons_by_mode if reasons_by_mode[mode][door_id] is None]
            is_granted, text = True, _describe_credentials(door, modes)
        groups = [] if access.member.groups == "all" else access.list_groups_for_door(door.name)
        # Compare with the site's revision: card blocks, groups and holidays change access without
        # changing `person.revision_number`.
        is_in_force = door.revision_number >= snapshot.revision_number
        verdicts.append(
            DoorDecisionRow(
                door_id, summary, sync_status, is_granted, is_in_force, text, list(groups)
            )
        )
    return verdicts


def evaluate_doors(
    person: PersonRecord, mode: EntryMode | None = None
) -> dict[str, DecisionReason | None]:
    """Return the denial reason for `person` by door id, with `mode` as their entry mode if set.

    A door that has never connected is omitted.
    """
    if mode:
        roster_attributes = person.roster_attributes
        person = replace(
            person,
            admin_attributes=replace(person.admin_attributes, mode=mode),
            roster_attributes=roster_attributes and replace(roster_attributes, mode=None),
        )
    reasons_by_label = context.evaluate_current_access(person).reason_by_door
    return {
        door_id: reasons_by_label[label]
        for door_id, door in context.get_doors_by_id().items()
        if (label := door.address if door.address in reasons_by_label else door.name)
        in reasons_by_label
    }


def _describe_credentials(door: DoorRecord, modes: list[EntryMode]) -> str:
    """Return the text of the credentials in `modes` at `door`, such as "By face or card"."""
    door_mode = (door.access_state and door.access_state.rules.mode) or "face"
    face_text = door_mode.replace("+", " and ").replace("-or-", " or ")
    texts = [face_text if mode == "face" else mode for mode in modes]
    separator = " or " if face_text == "face" else ", or "
    return f"By {separator.join(texts)}".replace("pin", "PIN")
