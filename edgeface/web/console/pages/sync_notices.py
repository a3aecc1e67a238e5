"""Notices that report whether the doors have confirmed a saved change."""

import time
from collections.abc import Callable, Mapping

from flask import g

from edgeface.storage.site.records import DoorRecord
from edgeface.web.common import forms
from edgeface.web.common.base_app import format_conjunction_list
from edgeface.web.console.pages import context

SYNC_TIMEOUT_SECONDS = 3.0
_POLL_INTERVAL_SECONDS = 0.05

type DoorFilter = Callable[[DoorRecord], bool]


def wait_for_doors(is_affected: DoorFilter = lambda _: True) -> list[DoorRecord]:
    """Wait up to `SYNC_TIMEOUT_SECONDS` for the online doors to confirm the current revision.

    Return the doors that satisfy `is_affected` and have not confirmed the revision.
    """
    g.console.wake_worker()
    revision_number = g.site.read_revision_number()
    deadline = time.monotonic() + SYNC_TIMEOUT_SECONDS
    while True:
        outdated_doors = _list_outdated_doors(g.site.read_doors(), revision_number, is_affected)
        is_syncing = any(
            context.get_door_summary(door).is_online and not door.problem for door in outdated_doors
        )
        if not is_syncing or time.monotonic() > deadline:
            break
        time.sleep(_POLL_INTERVAL_SECONDS)
    snapshot = g.site_snapshot = g.site.read_snapshot()
    return _list_outdated_doors(snapshot.doors, revision_number, is_affected)


def flash_sync_result(
    success_message: str,
    pending_message: str = "Saved, but not in force yet at {doors}.",
    is_affected: DoorFilter = lambda _: True,
) -> None:
    """Flash `success_message` if every door that satisfies `is_affected` confirms the change.

    Otherwise flash `pending_message` as a warning, with the outdated doors substituted for
    "{doors}". The warning expires when one of those doors confirms the change.
    """
    if not (outdated_doors := wait_for_doors(is_affected)):
        forms.flash_notice(success_message)
        return
    revision_number = context.get_site_snapshot().revision_number
    names = format_conjunction_list(
        context.get_door_name(door)
        + ("" if context.get_door_summary(door).is_online else " (offline)")
        for door in outdated_doors
    )
    forms.flash_notice(
        pending_message.replace("{doors}", names),
        "warning",
        is_current=lambda: (
            len(
                _list_outdated_doors(
                    context.get_site_snapshot().doors, revision_number, is_affected
                )
            )
            >= len(outdated_doors)
        ),
    )


def _list_outdated_doors(
    doors: Mapping[str, DoorRecord], revision_number: int, is_affected: DoorFilter
) -> list[DoorRecord]:
    return [
        door
        for door in doors.values()
        if door.revision_number < revision_number and is_affected(door)
    ]
