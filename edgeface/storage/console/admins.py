"""Console admin accounts. Each admin sets their own password through a single-use link."""

import time
from typing import Literal, NamedTuple

from edgeface.common.errors import InvalidStateError, InvalidValueError, NotPermittedError
from edgeface.common.names import normalize_name
from edgeface.storage.console import events, owners
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.console.secrets import generate_secret, hash_secret, validate_display_name
from edgeface.storage.door.password import hash_new_password

AdminRole = Literal["admin", "viewer"]
ROLE_DESCRIPTIONS: dict[AdminRole, str] = {
    "admin": "Can change everything",
    "viewer": "Read-only access",
}
LINK_LIFETIME_SECONDS = 86_400


class AdminAccount(NamedTuple):
    """An account that can log in to the console."""

    name: str
    role: AdminRole
    password_hash: str | None  # None until the password link has been redeemed


def list_admins(db: ConsoleDatabase) -> list[AdminAccount]:
    """Return all accounts in `db`, sorted by normalised name."""
    return [
        AdminAccount(*row)
        for row in db.iter_rows("SELECT name, role, password FROM admins ORDER BY key")
    ]


def find_admin(db: ConsoleDatabase, name: str) -> AdminAccount | None:
    """Return the account named `name`, compared after normalisation, or None."""
    rows = db.query("SELECT name, role, password FROM admins WHERE key = ?", normalize_name(name))
    return AdminAccount(*rows[0]) if rows else None


def has_admin(db: ConsoleDatabase) -> bool:
    """Return whether an account in `db` with the admin role has a password."""
    return bool(
        db.query_scalar("SELECT 1 FROM admins WHERE role = 'admin' AND password IS NOT NULL")
    )


def add_admin(db: ConsoleDatabase, name: str, role: AdminRole, actor: str) -> AdminAccount:
    """Create the account `name` with `role` and no password. `name` must be unused."""
    name = validate_display_name(name)
    with db.open_transaction():
        if find_admin(db, name):
            raise InvalidValueError(f"an admin named {name!r} already exists", name=name)
        db.query("INSERT INTO admins VALUES (?, ?, ?, NULL)", normalize_name(name), name, role)
        events.record_console_event(db, "admin", f"{name} was added as {role}", actor)
    return AdminAccount(name, role, None)


def set_role(
    db: ConsoleDatabase, name: str, role: AdminRole, actor: str, *, successor: str | None = None
) -> None:
    """Set the `role` of the account `name`. Raise InvalidStateError on demoting the last admin.

    A demotion revokes the account's API tokens and invitations, or transfers them to `successor`.
    """
    with db.open_transaction():
        admin = require_removable_admin(db, name) if role != "admin" else require_admin(db, name)
        if role != "admin":
            _revoke_or_transfer_secrets(db, admin, actor, successor)
        db.query("UPDATE admins SET role = ? WHERE key = ?", role, normalize_name(name))
        events.record_console_event(db, "admin", f"{admin.name} is now {role}", actor)


def remove_admin(
    db: ConsoleDatabase, name: str, actor: str, *, successor: str | None = None
) -> None:
    """Delete the account `name`. Raise InvalidStateError if no other admin can log in.

    Password links created for or by the account are revoked. Its API tokens and unsubmitted
    invitations are transferred to the admin `successor`, or revoked if `successor` is None.
    """
    with db.open_transaction():
        admin = require_removable_admin(db, name)
        _revoke_or_transfer_secrets(db, admin, actor, successor)
        db.query("DELETE FROM admins WHERE key = ?", normalize_name(name))
        db.query("DELETE FROM admin_links WHERE key = ?", normalize_name(name))
        events.record_console_event(db, "admin", f"{admin.name} was removed", actor)


def set_password(db: ConsoleDatabase, name: str, password: str, actor: str) -> None:
    """Set the `password` of `name`, which invalidates its sessions and unused password link."""
    password_hash = hash_new_password(password)
    with db.open_transaction():
        admin = require_admin(db, name)
        db.query(
            "UPDATE admins SET password = ? WHERE key = ?", password_hash, normalize_name(name)
        )
        db.query("DELETE FROM admin_links WHERE key = ?", normalize_name(name))
        if admin.role == "admin":
            db.query("DELETE FROM admin_links WHERE key = ''")
        events.record_console_event(db, "password", f"{admin.name}'s password was set", actor)


def create_password_link(db: ConsoleDatabase, name: str, actor: str) -> str:
    """Return the secret of a new password link for `name`, replacing any earlier one."""
    with db.open_transaction():
        admin = require_admin(db, name)
        events.record_console_event(
            db, "admin", f"a password link was created for {admin.name}", actor
        )
        return _insert_password_link(db, normalize_name(name), actor)


def create_first_admin_link(db: ConsoleDatabase) -> str | None:
    """Return the secret of a link that creates the first admin, or None if `has_admin(db)`."""
    with db.open_transaction():
        return None if has_admin(db) else _insert_password_link(db, "", None)


def find_link_owner(db: ConsoleDatabase, secret: str) -> str | None:
    """Return the admin name for `secret`: "" for a first-admin link, None if invalid or expired."""
    sql = "SELECT key FROM admin_links WHERE secret = ? AND expires > ?"
    key: str | None = db.query_scalar(sql, hash_secret(secret), time.time())
    if key:
        return require_admin(db, key).name
    return None if has_admin(db) else key


def redeem_password_link(db: ConsoleDatabase, secret: str, chosen_name: str, password: str) -> str:
    """Set `password` and return the admin's name. A first-admin link uses `chosen_name`."""
    with db.open_transaction():
        if (name := find_link_owner(db, secret)) is None:
            raise NotPermittedError(
                "the password link has been used or has expired: `secret` matches no valid link"
            )
        if not name:
            name = add_admin(db, chosen_name, "admin", "the first start").name
        set_password(db, name, password, format_admin_actor(name))
    return name


def build_password_link_url(console_url: str, secret: str) -> str:
    """Return the URL at which the password link `secret` is redeemed."""
    return f"{console_url}/welcome/{secret}"


def format_admin_actor(name: str) -> str:
    """Return the actor string for the admin `name` in the console, site and door logs."""
    return f"console:{name}"


def require_admin(db: ConsoleDatabase, name: str) -> AdminAccount:
    """Return the account `name`, or raise InvalidValueError."""
    if admin := find_admin(db, name):
        return admin
    raise InvalidValueError(f"there is no admin named {name!r}", name=name)


def require_removable_admin(db: ConsoleDatabase, name: str) -> AdminAccount:
    """Return the account `name`. Raise InvalidStateError if no other admin can log in."""
    admin = require_admin(db, name)
    if [
        account for account in list_admins(db) if account.role == "admin" and account.password_hash
    ] == [admin]:
        raise InvalidStateError(
            f"account {admin.name} is the only admin who can log in; add another first",
            name=admin.name,
        )
    return admin


def list_successors(db: ConsoleDatabase, name: str) -> list[AdminAccount]:
    """Return the valid successors of `name`: the other admin accounts that have a password."""
    return [
        account
        for account in list_admins(db)
        if account.role == "admin"
        and account.password_hash
        and normalize_name(account.name) != normalize_name(name)
    ]


def require_successor(db: ConsoleDatabase, name: str, successor: str) -> AdminAccount:
    """Return the account `successor`. Raise InvalidValueError if not in `list_successors`."""
    if (account := require_admin(db, successor)) not in list_successors(db, name):
        raise InvalidValueError(
            f"the successor must be another admin who can log in, got {successor!r}",
            successor=successor,
        )
    return account


def _revoke_or_transfer_secrets(
    db: ConsoleDatabase, admin: AdminAccount, actor: str, successor: str | None
) -> None:
    owner = format_admin_actor(admin.name)
    # Password links are never transferred: their creator could redeem one to hijack the account.
    db.query("DELETE FROM admin_links WHERE made_by = ?", owner)
    if successor:
        new_owner = format_admin_actor(require_successor(db, admin.name, successor).name)
        owners.transfer_owned_secrets(db, owner, new_owner, actor)
    else:
        owners.revoke_owned_secrets(db, owner, actor)


def _insert_password_link(db: ConsoleDatabase, key: str, actor: str | None) -> str:
    secret, expiry_time = generate_secret(), time.time() + LINK_LIFETIME_SECONDS
    row = (key, hash_secret(secret), expiry_time, actor)
    db.query("REPLACE INTO admin_links VALUES (?, ?, ?, ?)", *row)
    return secret
