"""The password of the door's web page. It is unset by default."""

import os

from edgeface.access.passcodes import PASSWORD_ROUNDS, hash_passcode
from edgeface.common.errors import InvalidValueError
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 10, 256
_PASSWORD_KEY = "web password"


def hash_new_password(password: str) -> str:
    """Validate the length of `password`, and return its hash with a random salt."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InvalidValueError(
            f"password must be {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters long, "
            f"got {len(password)}"
        )
    return hash_passcode(password, os.urandom(16), PASSWORD_ROUNDS)


def set_password(db: DoorDatabase, password: str | None, actor: str) -> None:
    """Set the web page's `password`, or remove it if None, and log the change."""
    password_hash = None if password is None else hash_new_password(password)
    with db.open_transaction():
        db.set_setting(_PASSWORD_KEY, password_hash)
        reason = f"the web page's password was {'set' if password else 'removed'}"
        audit.record_entry(db, "password", reason, actor)


def get_password_hash(db: DoorDatabase) -> str | None:
    """Return the hash of the web page's password from `db`, or None if none is set."""
    return db.get_setting(_PASSWORD_KEY)
