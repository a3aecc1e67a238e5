"""Enrolment invitations and their photos, pending an admin's approval. They grant no access.

`InvitationState` is "open", "agreed" (consent recorded) or "sent" (submitted). Approval, rejection
or expiry deletes an invitation and its photos; `invitation_results` keeps the result for the
invitee.
"""

import os
import time
from typing import Literal, NamedTuple

from edgeface.common.errors import (
    InvalidStateError,
    InvalidValueError,
    LimitExceededError,
    UsageError,
)
from edgeface.storage.console import events
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.console.secrets import generate_secret, hash_secret, validate_display_name

SECONDS_PER_DAY = 86_400
MAX_LINK_DAYS = 30
APPROVAL_TIMEOUT_DAYS = 14  # measured from the submission time
MAX_PHOTOS = 10
MAX_UPLOADS = 60  # includes rejected uploads, because each upload runs face detection
MAX_PENDING_INVITATIONS = 500
InvitationState = Literal["open", "agreed", "sent"]
_RESULTS_SHOWN_TO_INVITEE = ("approved", "refused", "withdrawn")
_SELECT_SQL = (
    "SELECT id, name, person, door, state, made_by, expires, consented, "
    "(SELECT count(*) FROM photos WHERE invitation = invitations.id) FROM invitations"
)


class Invitation(NamedTuple):
    """An enrolment request for one person, with photos from a link upload or a door camera."""

    id: str
    name: str  # may be empty until consent is recorded
    person: str | None  # the id of a member who is adding photos
    door: str | None  # id of the door whose camera takes the photos; None for a link
    state: InvitationState
    created_by: str
    expires: float
    consent_time: float | None
    photo_count: int


def create_invitation(
    db: ConsoleDatabase, name: str, days: int, actor: str, *, person: str | None = None
) -> tuple[Invitation, str]:
    """Return a new invitation, valid for `days`, and its link secret, which is not stored.

    `person` is the id of an existing member who is adding photos.
    """
    if not 1 <= days <= MAX_LINK_DAYS:
        raise UsageError(f"days must be between 1 and {MAX_LINK_DAYS}, got {days}", days=days)
    name = name if person else name.strip() and validate_display_name(name)
    invitation_id, secret = os.urandom(8).hex(), generate_secret()
    with db.open_transaction():
        pending_count = db.query_scalar("SELECT count(*) FROM invitations")
        if pending_count >= MAX_PENDING_INVITATIONS:
            raise LimitExceededError(
                f"{pending_count} invitations are pending and the limit is "
                f"{MAX_PENDING_INVITATIONS}; cancel some first",
                limit=MAX_PENDING_INVITATIONS,
            )
        db.query(
            "INSERT INTO invitations (id, secret, name, person, state, made_by, expires) "
            "VALUES (?, ?, ?, ?, 'open', ?, ?)",
            *(
                invitation_id,
                hash_secret(secret),
                name,
                person,
                actor,
                time.time() + days * SECONDS_PER_DAY,
            ),
        )
        events.record_console_event(db, "invite", "an invitation was created", actor)
        return require_invitation(db, invitation_id), secret


def create_door_invitation(
    db: ConsoleDatabase, name: str, door: str, actor: str, *, person: str | None = None
) -> Invitation:
    """Create an invitation for enrolment at the camera of `door`; `actor` obtained consent."""
    with db.open_transaction():
        invitation, _ = create_invitation(
            db, name if person else validate_display_name(name), 1, actor, person=person
        )
        db.query(
            "UPDATE invitations SET secret = NULL, door = ?, state = 'sent', consented = ? "
            "WHERE id = ?",
            *(door, time.time(), invitation.id),
        )
        return require_invitation(db, invitation.id)


def list_invitations(db: ConsoleDatabase) -> list[Invitation]:
    """Return the unexpired invitations in `db`, newest first."""
    return _query_unexpired_invitations(db, "1")


def count_pending_approvals(db: ConsoleDatabase) -> int:
    """Return the number of link invitations in `db` that await approval."""
    return len(_query_unexpired_invitations(db, "state = 'sent' AND door IS NULL"))


def find_invitation(db: ConsoleDatabase, invitation_id: str) -> Invitation | None:
    """Return the unexpired invitation with `invitation_id`, or None."""
    return next(iter(_query_unexpired_invitations(db, "id = ?", invitation_id)), None)


def require_invitation(db: ConsoleDatabase, invitation_id: str) -> Invitation:
    """Return the unexpired invitation with `invitation_id`, or raise `InvalidStateError`."""
    if invitation := find_invitation(db, invitation_id):
        return invitation
    raise InvalidStateError(
        f"invitation {invitation_id[:40]!r} has already been processed, or has expired",
        invitation_id=invitation_id,
    )


def find_invitation_by_secret(
    db: ConsoleDatabase, secret: str, browser_secret: str
) -> Invitation | None:
    """Return the invitation for `secret`, or None. After consent, `browser_secret` must match."""
    condition = "secret = ? AND (state = 'open' OR browser = ?)"
    return next(
        iter(
            _query_unexpired_invitations(
                db, condition, hash_secret(secret), hash_secret(browser_secret)
            )
        ),
        None,
    )


def find_result_by_secret(db: ConsoleDatabase, secret: str, browser_secret: str) -> str | None:
    """Return "approved", "refused" or "withdrawn" for the closed invitation `secret`, or None."""
    result: str | None = db.query_scalar(
        "SELECT result FROM invitation_results WHERE secret = ? AND browser = ? AND expires > ?",
        *(hash_secret(secret), hash_secret(browser_secret), time.time()),
    )
    return result


def record_consent(db: ConsoleDatabase, invitation: Invitation, name: str) -> str:
    """Record consent to `invitation`, and return the secret that binds it to the invitee's browser.

    `name` is used only if `invitation.name` is empty.
    """
    name, browser_secret = invitation.name or validate_display_name(name), generate_secret()
    with db.open_transaction():
        _require_state(db, invitation, "open")
        db.query(
            "UPDATE invitations SET state = 'agreed', name = ?, browser = ?, consented = ? "
            "WHERE id = ?",
            *(name, hash_secret(browser_secret), time.time(), invitation.id),
        )
    return browser_secret


def increment_upload_count(db: ConsoleDatabase, invitation: Invitation) -> None:
    """Count an upload to `invitation`. Raise an error at `MAX_UPLOADS` or `MAX_PHOTOS`."""
    with db.open_transaction(durable=False):
        _require_photo_capacity(db, invitation)
        upload_count = db.query_scalar(
            "SELECT uploads FROM invitations WHERE id = ?", invitation.id
        )
        if upload_count >= MAX_UPLOADS:
            raise LimitExceededError(
                f"this invitation has had {upload_count} uploads and has reached its "
                f"limit of {MAX_UPLOADS} uploads",
                limit=MAX_UPLOADS,
            )
        db.query("UPDATE invitations SET uploads = uploads + 1 WHERE id = ?", invitation.id)


def add_photo(db: ConsoleDatabase, invitation: Invitation, jpeg: bytes) -> None:
    """Add `jpeg` to `invitation`. Raise an error for a duplicate, or at `MAX_PHOTOS` photos."""
    with db.open_transaction():
        _require_photo_capacity(db, invitation)
        if db.query_scalar(
            "SELECT 1 FROM photos WHERE invitation = ? AND jpeg = ?", invitation.id, jpeg
        ):
            raise InvalidValueError(
                f"the photo has already been added to this invitation "
                f"(duplicate JPEG of {len(jpeg)} bytes, invitation id {invitation.id})",
                invitation_id=invitation.id,
            )
        db.query("INSERT INTO photos VALUES (NULL, ?, ?)", invitation.id, jpeg)


def list_photo_numbers(db: ConsoleDatabase, invitation_id: str) -> list[int]:
    """Return the photo numbers of `invitation_id`."""
    return [
        row[0] for row in db.query("SELECT number FROM photos WHERE invitation = ?", invitation_id)
    ]


def read_photos(db: ConsoleDatabase, invitation_id: str) -> dict[int, bytes]:
    """Return the JPEG photos of `invitation_id` by number."""
    return dict(db.query("SELECT number, jpeg FROM photos WHERE invitation = ?", invitation_id))


def remove_photo(db: ConsoleDatabase, invitation: Invitation, number: int) -> None:
    """Delete photo `number` of `invitation`, and purge it from the write-ahead log."""
    with db.open_transaction():
        _require_state(db, invitation, invitation.state)
        db.query("DELETE FROM photos WHERE invitation = ? AND number = ?", invitation.id, number)
    db.truncate_wal()


def submit_invitation(db: ConsoleDatabase, invitation: Invitation) -> None:
    """Submit `invitation`. Its link becomes read-only, so photos cannot change in review."""
    with db.open_transaction():
        if not _require_state(db, invitation, "agreed").photo_count:
            raise InvalidStateError(
                f"the invitation has 0 photos; add a photo first (invitation id {invitation.id})",
                invitation_id=invitation.id,
            )
        expires = time.time() + APPROVAL_TIMEOUT_DAYS * SECONDS_PER_DAY
        sql = "UPDATE invitations SET state = 'sent', expires = ? WHERE id = ?"
        db.query(sql, expires, invitation.id)


def delete_invitation(db: ConsoleDatabase, invitation_id: str, result: str, actor: str) -> None:
    """Delete `invitation_id` and its photos, and log "an invitation was `result`"."""
    with db.open_transaction():
        if result in _RESULTS_SHOWN_TO_INVITEE:
            db.query(
                "INSERT INTO invitation_results SELECT secret, browser, ?, ? FROM invitations "
                "WHERE id = ? AND secret NOTNULL AND browser NOTNULL",
                *(result, time.time() + MAX_LINK_DAYS * SECONDS_PER_DAY, invitation_id),
            )
        if db.query("DELETE FROM invitations WHERE id = ? RETURNING id", invitation_id):
            events.record_console_event(db, "invite", f"an invitation was {result}", actor)
    db.truncate_wal()


def delete_expired_invitations(db: ConsoleDatabase) -> None:
    """Delete the expired invitations, their photos, and the expired results from `db`."""
    db.query("DELETE FROM invitation_results WHERE expires <= ?", time.time())
    for (invitation_id,) in db.query("SELECT id FROM invitations WHERE expires <= ?", time.time()):
        delete_invitation(db, invitation_id, "deleted on expiry", "console")


def _query_unexpired_invitations(
    db: ConsoleDatabase, condition: str, *values: object
) -> list[Invitation]:
    sql = f"{_SELECT_SQL} WHERE {condition} AND expires > ? ORDER BY rowid DESC"
    return [Invitation(*row) for row in db.query(sql, *values, time.time())]


def _require_state(
    db: ConsoleDatabase, invitation: Invitation, expected_state: InvitationState
) -> Invitation:
    if (current := require_invitation(db, invitation.id)).state != expected_state:
        raise InvalidStateError(
            f"this invitation has been used: its state is {current.state!r}, expected "
            f"{expected_state!r}",
            state=current.state,
            expected_state=expected_state,
        )
    return current


def _require_photo_capacity(db: ConsoleDatabase, invitation: Invitation) -> None:
    photo_count = _require_state(
        db, invitation, "sent" if invitation.door else "agreed"
    ).photo_count
    if photo_count >= MAX_PHOTOS:
        raise LimitExceededError(
            f"the invitation has {photo_count} photos and the limit is {MAX_PHOTOS} photos; "
            "remove one to add another",
            limit=MAX_PHOTOS,
        )
