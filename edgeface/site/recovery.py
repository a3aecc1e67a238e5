"""Recovers a stale or lost site database from the access list of one of its doors."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.access_list import AccessList
from edgeface.bundle.signing import get_signing_key_path, load_signing_key
from edgeface.common.errors import InvalidStateError, MissingResourceError
from edgeface.common.photo_directory import list_person_directories
from edgeface.protocol.client.connection import open_connection, validate_address
from edgeface.protocol.client.door_client import DoorClient
from edgeface.protocol.messages import DoorHandshake
from edgeface.site import doors
from edgeface.site.access_list_merge import AccessListMerge
from edgeface.site.credential_reports import import_credential_states
from edgeface.site.site_discovery import open_site
from edgeface.storage.site.access_list_builder import build_access_list
from edgeface.storage.site.database import LostSiteDatabaseError, Site, SiteTransaction
from edgeface.storage.site.markers import read_marker
from edgeface.storage.site.records import CardBlock, SiteSnapshot


@dataclass
class RecoveryResult:
    """The result of `recover_site`."""

    site: Site
    changes: AccessListDiff | None = None  # None if the site already had the door's revision
    warnings: list[str] = field(default_factory=list)


def recover_site(photo_directory: Path, address: str, actor: str) -> RecoveryResult:
    """Merge the access list of the door at `address` into the site, without updating any door.

    A missing or corrupt site database is replaced. Raise InvalidStateError, and change nothing, if
    the door belongs to another site.
    """
    handshake, door_list = _fetch_access_list(address)
    try:
        site = open_site(photo_directory, actor)
        site.read_snapshot()
    except LostSiteDatabaseError:
        markers = filter(None, map(read_marker, list_person_directories(photo_directory)))
        if (site_ids := {marker.site for marker in markers}) and door_list.site not in site_ids:
            raise _build_foreign_door_error(address, photo_directory) from None
        site = open_site(photo_directory, actor, new_site=True)
    result = RecoveryResult(site)
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        if door_list.site != snapshot.settings.site:
            if not _can_adopt_site_id(snapshot, door_list):
                raise _build_foreign_door_error(address, photo_directory)
            snapshot.settings = replace(snapshot.settings, site=door_list.site)
            for person in list(snapshot.people.values()):
                # PIN hashes are salted with the previous site id, so they are now invalid.
                transaction.update_person(person, pin=None, pin_digits=0)
        if transaction.find_revision_number(door_list.revision) is None:
            _merge_door_state(site, transaction, handshake, door_list)
            transaction.append_journal_entry("recover", detail=address)
            result.changes = transaction.compute_access_diff()
            result.warnings = _list_warnings(site, snapshot, door_list)
    doors.add_door(site, address)
    return result


def merge_database_copy(photo_directory: Path, copy_path: Path, actor: str) -> RecoveryResult:
    """Merge the site database copy at `copy_path`, such as a sync tool's conflicted copy.

    Raise InvalidStateError if it belongs to another site.
    """
    result = RecoveryResult(site := open_site(photo_directory, actor))
    copy_list = build_access_list(site.read_copy_snapshot(copy_path))
    with site.open_transaction() as transaction:
        if copy_list.site != transaction.snapshot.settings.site:
            raise InvalidStateError(
                f"{copy_path} belongs to another site than {photo_directory}", path=copy_path
            )
        if transaction.find_revision_number(copy_list.revision) is None:
            _merge_access_list(site, transaction, copy_list)
            blocked_cards = transaction.snapshot.blocked_cards
            blocked_cards |= (
                dict.fromkeys(copy_list.blocked_cards, CardBlock("door")) | blocked_cards
            )
            transaction.append_journal_entry("recover", detail=copy_path.name)
            result.changes = transaction.compute_access_diff()
            result.warnings = _list_warnings(site, transaction.snapshot, copy_list)
    return result


def _fetch_access_list(address: str) -> tuple[DoorHandshake, AccessList]:
    if not get_signing_key_path().exists():
        raise MissingResourceError(
            f"this host has no signing key at {get_signing_key_path()}; "
            "run `edgeface key restore` first"
        )
    with open_connection(validate_address(address)) as connection:
        door_list = DoorClient(connection, load_signing_key()).read_access_list()
        if door_list is None or door_list.site is None:
            raise InvalidStateError(
                f"door {address} has no site's access list; use another door", address=address
            )
        return connection.handshake, door_list


def _can_adopt_site_id(snapshot: SiteSnapshot, door_list: AccessList) -> bool:
    """Return whether `snapshot` is an undeployed replacement for the site of `door_list`."""
    door_ids = {entry.id for entry in door_list.members}.union(door_list.erased)
    is_deployed = any(door.revision_number for door in snapshot.doors.values())
    return not is_deployed and not (snapshot.people and door_ids.isdisjoint(snapshot.people))


def _build_foreign_door_error(address: str, photo_directory: Path) -> InvalidStateError:
    return InvalidStateError(
        f"door {address} belongs to another site than {photo_directory}; select its photo "
        "directory with --photos",
        address=address,
        photo_directory=photo_directory,
    )


def _merge_access_list(site: Site, transaction: SiteTransaction, door_list: AccessList) -> None:
    snapshot = transaction.snapshot
    ancestor_number = next(
        filter(None, map(transaction.find_revision_number, door_list.history)), None
    )
    # A roster file may predate `door_list`, even if `settings.roster` is unset.
    snapshot.settings = replace(snapshot.settings, is_roster_unverified=True)
    AccessListMerge(site, transaction, door_list, ancestor_number).apply_merge()


def _merge_door_state(
    site: Site, transaction: SiteTransaction, handshake: DoorHandshake, door_list: AccessList
) -> None:
    snapshot = transaction.snapshot
    _merge_access_list(site, transaction, door_list)
    import_credential_states(transaction, handshake, replaces_list=True)
    if handshake.release not in {output.release for output in snapshot.outputs.values()}:
        # The door rejects bundles older than `handshake.release`, so mark the outputs as stale.
        for output in snapshot.list_active_outputs():
            snapshot.outputs[output.path] = replace(
                output, release=handshake.release, photo_digest=None
            )


def _list_warnings(site: Site, snapshot: SiteSnapshot, door_list: AccessList) -> list[str]:
    warnings = []
    for entry in sorted(door_list.members, key=lambda entry: entry.name):
        if entry.status != "active" or (person := snapshot.people.get(entry.id)) is None:
            continue
        if person.revoked:
            warnings.append(f"{person.name} is revoked in this copy of the site, and stays revoked")
        elif "face" in entry.mode and not (
            person.directory_name and (site.photo_directory / person.directory_name).is_dir()
        ):
            warnings.append(
                f"the photos of {person.name} are not in {site.photo_directory}; the doors keep "
                "that face, and training fails until you restore the photos or enrol them again"
            )
    if not snapshot.outputs:
        warnings.append(
            "the training options are lost; give them to `train PHOTOS -o BUNDLE` again"
        )
    if snapshot.settings.roster:
        warnings.append("the roster is not applied while it differs from the recovered list")
    return warnings
