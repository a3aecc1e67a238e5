"""The notice after a card or photos are added: a warning if the credential grants no access."""

from flask import g

from edgeface.access.decisions import DecisionReason
from edgeface.site.unused_credentials import UnusedKind, list_unused_credentials
from edgeface.web.common import forms
from edgeface.web.console.pages import context
from edgeface.web.console.pages.door_decisions import evaluate_doors
from edgeface.web.console.pages.sync_notices import flash_sync_result


def flash_credential_result(
    message: str, person_id: str, kind: UnusedKind, door_id: str | None = None
) -> None:
    """Flash `message`, or a warning if the `kind` credential of `person_id` grants no access.

    `door_id` is the door at which a card was presented.
    """
    snapshot = g.site_snapshot = g.site.read_snapshot()
    person, warning_prefix = snapshot.people[person_id], f"{message.removesuffix('.')}, but"
    if _is_credential_unused(person_id, kind):
        forms.flash_notice(
            f"{warning_prefix} one step is missing.",
            "warning",
            is_current=lambda: _is_credential_unused(person_id, kind),
        )
    elif (
        door_id
        and "card" in person.mode
        and evaluate_doors(person, "card").get(door_id) is DecisionReason.NEEDS_FACE
    ):
        door_name = context.get_door_name(context.get_door_or_404(door_id))
        forms.flash_notice(
            f"{warning_prefix} {door_name} does not open to a card alone.", "warning"
        )
    else:
        flash_sync_result(message)


def _is_credential_unused(person_id: str, kind: UnusedKind) -> bool:
    snapshot = context.get_site_snapshot()
    person = snapshot.people.get(person_id)
    unused_credentials = list_unused_credentials(snapshot, person) if person else []
    return any(credential.kind == kind for credential in unused_credentials)
