"""API tokens. Only a hash is stored, so each secret is displayed once."""

import time
from collections.abc import Collection
from typing import NamedTuple

from edgeface.common.errors import InvalidValueError, UsageError
from edgeface.common.names import normalize_name
from edgeface.storage.console import events
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.console.secrets import generate_secret, hash_secret, validate_display_name

SCOPES = {
    "people:read": "See people, groups and holidays",
    "people:write": "Change people, groups and holidays, and see card numbers",
    "invitations": "Invite, approve and reject",
    "doors:read": "See the doors' state",
    "doors:control": "Unlock, hold open and lock down",
    "events:read": "See events and their snapshots",
}
_SECRET_PREFIX = "edgeface_"  # lets secret scanners detect a leaked token
_LAST_USED_UPDATE_INTERVAL_SECONDS = 60.0
_COLUMNS = "id, name, scopes, made, made_by, used"


class ApiToken(NamedTuple):
    """An API token's scopes and metadata, without its secret."""

    id: int
    name: str
    scopes: tuple[str, ...]
    created_time: float
    created_by: str  # the owner: the creating actor, or the successor admin after a transfer
    last_used_time: float | None

    @property
    def audit_actor(self) -> str:
        """The actor string for this token in logs."""
        return f"api:{self.name}"


def create_token(db: ConsoleDatabase, name: str, scopes: Collection[str], actor: str) -> str:
    """Create a token with the unique `name` and `scopes`, and return its secret."""
    name, secret = validate_display_name(name), _SECRET_PREFIX + generate_secret()
    if not scopes or not set(scopes) <= SCOPES.keys():
        raise UsageError(
            f"scopes must be one or more of {', '.join(SCOPES)}, got {list(scopes)!r:.80}",
            scopes=tuple(scopes),
        )
    with db.open_transaction():
        if any(normalize_name(token.name) == normalize_name(name) for token in list_tokens(db)):
            raise InvalidValueError(f"a token named {name!r} already exists", name=name)
        scopes_text = " ".join(scope for scope in SCOPES if scope in scopes)
        row = (hash_secret(secret), name, scopes_text, time.time(), actor)
        db.query("INSERT INTO tokens VALUES (NULL, ?, ?, ?, ?, ?, NULL)", *row)
        events.record_console_event(
            db, "token", f"the token {name} was created with scopes {scopes_text}", actor
        )
    return secret


def list_tokens(db: ConsoleDatabase) -> list[ApiToken]:
    """Return all tokens in `db`, oldest first."""
    return _query_tokens(db, "ORDER BY id")


def require_token(db: ConsoleDatabase, name: str) -> ApiToken:
    """Return the token `name`, compared after normalisation, or raise InvalidValueError."""
    for token in list_tokens(db):
        if normalize_name(token.name) == normalize_name(name):
            return token
    # `name` is not echoed if it is a secret that was passed by mistake.
    shown_name = "<a secret>" if name.startswith(_SECRET_PREFIX) else name[:100]
    raise InvalidValueError(f"there is no token named {shown_name!r}", name=shown_name)


def is_token_valid(db: ConsoleDatabase, secret: str) -> bool:
    """Return whether `secret` belongs to a token, without recording a use."""
    return bool(_query_tokens(db, "WHERE secret = ?", hash_secret(secret)))


def authenticate_token(db: ConsoleDatabase, secret: str) -> ApiToken | None:
    """Return the token for `secret` and record the usage time; None if unknown or revoked."""
    token, now = (
        next(iter(_query_tokens(db, "WHERE secret = ?", hash_secret(secret))), None),
        time.time(),
    )
    if token and abs(now - (token.last_used_time or 0)) > _LAST_USED_UPDATE_INTERVAL_SECONDS:
        with db.open_transaction(durable=False):
            db.query("UPDATE tokens SET used = ? WHERE id = ?", now, token.id)
    return token


def revoke_token(db: ConsoleDatabase, token_id: int, actor: str) -> None:
    """Delete the token `token_id` and log the revocation. An unknown id is ignored.

    The token's invitations are transferred to its owner, so token rotation cancels no invitation.
    """
    with db.open_transaction():
        for token in list_tokens(db):
            if token.id == token_id:
                db.query("DELETE FROM tokens WHERE id = ?", token.id)
                sql = "UPDATE invitations SET made_by = ? WHERE made_by = ?"
                db.query(sql, token.created_by, token.audit_actor)
                events.record_console_event(
                    db, "token", f"the token {token.name} was revoked", actor
                )


def _query_tokens(db: ConsoleDatabase, clause: str, *values: object) -> list[ApiToken]:
    rows = db.query(f"SELECT {_COLUMNS} FROM tokens {clause}", *values)
    return [
        ApiToken(token_id, name, tuple(scopes.split()), *other_columns)
        for token_id, name, scopes, *other_columns in rows
    ]
