"""Redacts erased people in the console database, whether or not the console is running."""

from collections.abc import Collection
from pathlib import Path

from edgeface.common.names import normalize_punctuation
from edgeface.storage.console import events, invitations
from edgeface.storage.console.database import CONSOLE_DATABASE_FILE_NAME, ConsoleDatabase
from edgeface.storage.site.records import PersonRecord


def redact_person_ids(db: ConsoleDatabase, erased_ids: Collection[str]) -> int:
    """Delete the invitations of `erased_ids` and redact their events. Return the event count."""
    for person_id in erased_ids:
        for (invitation_id,) in db.query("SELECT id FROM invitations WHERE person = ?", person_id):
            invitations.delete_invitation(db, invitation_id, "deleted by an erasure", "console")
    return events.redact_events(db, erased_ids) if erased_ids else 0


def redact_person(db: ConsoleDatabase, person_id: str, person: PersonRecord | None) -> int:
    """Redact the events and delete the invitations of `person_id`. Return the event count.

    `person` is the record before erasure; its name and cards match rows that have no person id.
    """
    for invitation in invitations.list_invitations(db) if person else ():
        if (
            person
            and not invitation.person
            and normalize_punctuation(invitation.name) == normalize_punctuation(person.name)
        ):
            invitations.delete_invitation(db, invitation.id, "deleted by an erasure", "console")
    for card in person.cards if person else ():
        db.query(
            "UPDATE events SET person = ? WHERE kind = 'refusals' AND code = 'unknown_card' "
            "AND person ISNULL AND ltrim(substr(detail, length('card ') + 1), '0') = ?",
            person_id,
            card.lstrip("0"),
        )
    return redact_person_ids(db, [person_id])


def redact_person_if_database_exists(
    state_dir: Path, person_id: str, person: PersonRecord | None
) -> list[str]:
    """Call `redact_person` if `state_dir` has a console database. Return the receipt lines."""
    if not (state_dir / CONSOLE_DATABASE_FILE_NAME).exists():
        return []
    with ConsoleDatabase(state_dir) as db:
        return [f"console events redacted: {redact_person(db, person_id, person)}"]
