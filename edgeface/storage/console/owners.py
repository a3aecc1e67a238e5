"""The ownership of API tokens, invitations and delivery PINs. An owner is an actor string."""

from typing import NamedTuple

from edgeface.storage.console import events, invitations, tokens
from edgeface.storage.console.database import ConsoleDatabase


class OwnedSecrets(NamedTuple):
    """One owner's API tokens, and the unsubmitted invitations created by the owner or a token."""

    api_tokens: list[tokens.ApiToken]
    open_invitations: list[invitations.Invitation]


def list_owned_secrets(db: ConsoleDatabase, owner: str) -> OwnedSecrets:
    """Return the API tokens and unsubmitted invitations of the actor `owner`."""
    api_tokens = [token for token in tokens.list_tokens(db) if token.created_by == owner]
    actors = {owner, *(token.audit_actor for token in api_tokens)}
    return OwnedSecrets(
        api_tokens,
        [
            invitation
            for invitation in invitations.list_invitations(db)
            if invitation.created_by in actors and invitation.state in ("open", "agreed")
        ],
    )


def revoke_owned_secrets(db: ConsoleDatabase, owner: str, actor: str) -> None:
    """Revoke the API tokens of `owner`, and expire the unsubmitted invitations of `owner`."""
    with db.open_transaction():
        secrets = list_owned_secrets(db, owner)
        for invitation in secrets.open_invitations:
            # `delete_invitation` truncates the WAL, which is impossible inside a transaction.
            # `delete_expired_invitations` deletes the photos later.
            db.query("UPDATE invitations SET expires = 0 WHERE id = ?", invitation.id)
        for token in secrets.api_tokens:
            tokens.revoke_token(db, token.id, actor)


def transfer_owned_secrets(db: ConsoleDatabase, owner: str, new_owner: str, actor: str) -> None:
    """Make `new_owner` the owner of the API tokens and invitations of `owner`."""
    with db.open_transaction():
        for token in list_owned_secrets(db, owner).api_tokens:
            reason = f"the token {token.name} was handed over to {new_owner.partition(':')[2]}"
            events.record_console_event(db, "token", reason, actor)
        for table in ("tokens", "invitations"):
            db.query(f"UPDATE {table} SET made_by = ? WHERE made_by = ?", new_owner, owner)


def set_delivery_owner(db: ConsoleDatabase, delivery_id: str, owner: str) -> None:
    """Record `owner` for `delivery_id`, overriding the issuing actor in the site's journal."""
    with db.open_transaction():
        db.query("REPLACE INTO delivery_owners VALUES (?, ?)", delivery_id, owner)


def read_delivery_owners(db: ConsoleDatabase) -> dict[str, str]:
    """Return the owners that `set_delivery_owner` recorded, by delivery id."""
    return dict(db.query("SELECT delivery, owner FROM delivery_owners"))
