"""Removes or demotes a console admin, and revokes or transfers the secrets that they created."""

import contextlib
import time
from typing import NamedTuple

from edgeface.site import deliveries
from edgeface.site.people import NotFoundError
from edgeface.storage.console import admins, owners
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.console.invitations import Invitation
from edgeface.storage.console.tokens import ApiToken
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import PersonRecord


class AdminSecrets(NamedTuple):
    """The valid secrets that an admin owns, other than password links."""

    api_tokens: list[ApiToken]
    open_invitations: list[Invitation]
    delivery_pins: list[PersonRecord]


def list_admin_secrets(site: Site, db: ConsoleDatabase, name: str) -> AdminSecrets:
    """Return the secrets of the admin `name`, including those created with their API tokens."""
    owner = admins.format_admin_actor(admins.require_admin(db, name).name)
    secrets = owners.list_owned_secrets(db, owner)
    actors = {owner, *(token.audit_actor for token in secrets.api_tokens)}
    owners_by_id = {
        entry.person: entry.actor for entry in site.read_journal_by_action("delivery")
    } | owners.read_delivery_owners(db)
    delivery_pins = [
        delivery
        for delivery in deliveries.list_deliveries(site.read_snapshot())
        if owners_by_id.get(delivery.id) in actors
        and not delivery.is_consumed
        and (delivery.until or 0) > time.time()
    ]
    return AdminSecrets(*secrets, delivery_pins)


def offboard_admin(
    site: Site,
    db: ConsoleDatabase,
    name: str,
    *,
    keep_as_viewer: bool = False,
    successor: str | None = None,
) -> AdminSecrets:
    """Remove the account `name`, or demote it if `keep_as_viewer`, and return its secrets.

    The secrets are transferred to the admin `successor`, or revoked if it is None. Password links
    that `name` created are always revoked. The caller must send the access list to the doors.
    """
    admins.require_removable_admin(db, name)
    new_owner = successor and admins.require_successor(db, name, successor)
    secrets = list_admin_secrets(site, db, name)
    # Update the PINs before the account, so that the call can be retried after a crash.
    for delivery in secrets.delivery_pins:
        if new_owner:
            owners.set_delivery_owner(db, delivery.id, admins.format_admin_actor(new_owner.name))
        else:
            with contextlib.suppress(NotFoundError):  # cancelled concurrently
                deliveries.cancel_delivery(site, delivery.id)
    if keep_as_viewer:
        admins.set_role(db, name, "viewer", site.actor, successor=successor)
    else:
        admins.remove_admin(db, name, site.actor, successor=successor)
    return secrets
