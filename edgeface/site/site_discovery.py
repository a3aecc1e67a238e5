"""Finds or creates a site database. A lost database is never re-created implicitly."""

import contextlib
import hashlib
import itertools
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.bundle.archive import try_read_manifest
from edgeface.bundle.keyring import is_key_restored
from edgeface.common.errors import EdgefaceError, MissingResourceError, UsageError
from edgeface.common.files import get_data_dir, make_private_dir, write_private_file
from edgeface.common.photo_directory import is_read_only, list_subdirectories
from edgeface.protocol.client.known_doors import KnownDoor, load_known_doors
from edgeface.site.source_import import RosterChoice, refresh_site
from edgeface.site.training_history import build_training_records
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.migrations import release_0_1_0
from edgeface.storage.site.database import (
    SITE_DATABASE_FILE_NAME,
    LostSiteDatabaseError,
    Site,
    SiteDatabaseError,
    build_lost_database_error,
)
from edgeface.storage.site.markers import hash_directory_name, read_marker

STATE_DIRECTORY_NAME = ".edgeface-site"
log = logging.getLogger(__name__)


def open_site(
    photo_directory: Path,
    actor: str,
    *,
    should_register: bool = True,
    bundle: Path | None = None,
    roster: RosterChoice = None,
    new_site: bool = False,
) -> Site:
    """Open the site at `photo_directory`. A new site gets an empty database; see `refresh_site`.

    `should_register` lets commands find the site without `--photos`. `bundle` is a file that may
    have been trained from the directory. `new_site` detaches the site from its doors, or replaces a
    lost database.
    """
    photo_directory = photo_directory.resolve()
    if not photo_directory.is_dir():
        raise MissingResourceError(
            f"photo_directory {photo_directory} is not a directory", path=photo_directory
        )
    site = Site(photo_directory, _resolve_state_directory(photo_directory), actor)
    if new_site:
        _reset_site(site)
    if not (site.state_dir / SITE_DATABASE_FILE_NAME).exists():
        if not new_site:
            _reject_missing_database(site, bundle)
        _create_database(site, bundle, roster)
    if should_register:
        register_site(site)
    _warn_of_lost_changes(site)
    return site


def _warn_of_lost_changes(site: Site) -> None:
    with contextlib.suppress(SiteDatabaseError):  # the caller's first read reports it
        if conflict := site.describe_write_conflict():
            log.warning("warning: %s", conflict)
        elif revision_count := site.count_reverted_revisions():
            log.warning(
                "warning: the site database is an old copy, without the last changes made on this "
                "computer (revisions: %d); run `edgeface recover DOOR`, or repeat them",
                revision_count,
            )


@contextlib.contextmanager
def open_preview_site(requested_directory: Path | None) -> Iterator[Site]:
    """Yield the site for `requested_directory`, for a dry run.

    The site is not registered, and neither its directory nor its database is created.
    """
    with tempfile.TemporaryDirectory() as temporary_name:
        temporary_directory = Path(temporary_name).resolve()
        has_site = requested_directory or list_known_photo_directories()
        photo_directory = select_photo_directory(requested_directory) if has_site else None
        if not (photo_directory and photo_directory.exists()):
            (photo_directory := temporary_directory / "photos").mkdir()
        site = Site(photo_directory, _resolve_state_directory(photo_directory), get_command_actor())
        if not (site.state_dir / SITE_DATABASE_FILE_NAME).exists():
            _reject_missing_database(site, None)
            site = Site(photo_directory, temporary_directory / "state", site.actor)
            _create_database(site, None, None)
            refresh_site(site)
        yield site


def _create_database(site: Site, bundle: Path | None, roster: RosterChoice) -> None:
    snapshot, manifest = release_0_1_0.build_initial_snapshot(site, bundle, roster or None)
    site.create_database(
        snapshot, build_training_records(manifest, manifest.access) if manifest else {}
    )


def register_site(site: Site) -> None:
    """Record `site` under EDGEFACE_HOME, so that commands find it without `--photos`."""
    if _get_pointer_path(site.photo_directory).exists():
        return
    site_id = site.read_snapshot().settings.site
    for other_directory in filter(
        has_site_database, set(list_known_photo_directories()) - {site.photo_directory}
    ):
        with contextlib.suppress(SiteDatabaseError):
            if (
                Site(other_directory, other_directory / STATE_DIRECTORY_NAME, site.actor)
                .read_snapshot()
                .settings.site
                == site_id
            ):
                log.warning(
                    "warning: %s is a copy of the site %s, and sends its changes to the same "
                    "doors; `train --new-site` makes it a separate site",
                    site.photo_directory,
                    other_directory,
                )
    write_private_file(_get_pointer_path(site.photo_directory), os.fsencode(site.photo_directory))


def list_known_photo_directories() -> list[Path]:
    """Return the registered and 0.1.0 photo directories, or else those in the working directory."""
    directories = _list_registered_directories()
    # A 0.1.0 site is unregistered until it is first opened, and an erasure must not skip it.
    known_directories = [
        path
        for path in dict.fromkeys(directories + release_0_1_0.list_legacy_photo_directories())
        if path.is_dir()
    ]
    return known_directories or [
        path for path in (Path.cwd(), Path.cwd() / "photos") if has_site_database(path)
    ]


def require_no_site_missing() -> None:
    """Raise UsageError if a registered directory is missing and a known door has no site.

    Otherwise a command would succeed on another site without updating that door.
    """
    if missing_directories := [
        directory for directory in _list_registered_directories() if not directory.is_dir()
    ]:
        sites = [
            open_site(directory, "", should_register=False)
            for directory in list_known_photo_directories()
        ]
        if orphaned_doors := sorted(
            set(load_known_doors()).difference(*(site.read_snapshot().doors for site in sites))
        ):
            raise UsageError(
                f"the photo directory {missing_directories[0]} is missing, and no other site "
                f"has the door {orphaned_doors[0]}; specify the directory with --photos, "
                "or `deploy --forget` that door",
                path=missing_directories[0],
                address=orphaned_doors[0],
            )


def list_missing_doors(site: Site) -> list[str]:
    """Return the door addresses registered for `site` on this host but absent from its database."""
    if not (known_doors := load_known_doors()):
        return []
    snapshot = site.read_snapshot()

    def has_site_id(door: KnownDoor) -> bool:
        if door.site is None and door.bundle:  # recorded by an earlier release
            manifest = try_read_manifest(Path(door.bundle))
            return manifest is not None and manifest.access.site == snapshot.settings.site
        return door.site == snapshot.settings.site

    return [
        address
        for address, door in known_doors.items()
        if address not in snapshot.doors
        and (
            has_site_id(door)
            or (
                door.photo_directory == site.photo_directory.as_uri()
                and address in _list_orphaned_doors()
            )
        )
        and not site.was_door_removed(address)
    ]


def describe_unknown_doors(site: Site) -> str | None:
    """Return a warning if `site` lists no doors but may have unlisted ones, or None."""
    if site.read_snapshot().doors:
        return None
    if is_key_restored():
        return "this host's signing key was restored from a backup, and the site lists no door"
    if addresses := [
        address for address in _list_orphaned_doors() if not site.was_door_removed(address)
    ]:
        return f"the site lists no door, and no site on this host lists {', '.join(addresses)}"
    return None


def _list_orphaned_doors() -> list[str]:
    """Return the known doors that are in no readable site database on this host."""
    addresses = set(load_known_doors())
    for directory in list_known_photo_directories() if addresses else ():
        with contextlib.suppress(SiteDatabaseError):
            addresses -= (
                Site(directory, _resolve_state_directory(directory), "")
                .read_snapshot()
                .doors.keys()
            )
    return sorted(addresses)


def _list_registered_directories() -> list[Path]:
    pointer_paths = sorted((get_data_dir() / "sites").glob("*.path"))
    return [Path(os.fsdecode(pointer_path.read_bytes())) for pointer_path in pointer_paths]


def has_site_database(photo_directory: Path) -> bool:
    """Return whether `photo_directory` contains a site database."""
    return os.access(photo_directory / STATE_DIRECTORY_NAME / SITE_DATABASE_FILE_NAME, os.F_OK)


def get_default_photo_directory() -> Path:
    """Return the photo directory that a first `enrol` creates."""
    return get_data_dir() / "photos"


def select_photo_directory(requested_directory: Path | None, *, create: bool = False) -> Path:
    """Return `requested_directory`, or else the only known site's photo directory.

    With `create`, create it if necessary; with no known site, the default is in EDGEFACE_HOME.
    """
    if requested_directory is None and has_site_database(Path.cwd()):
        return Path.cwd()
    if requested_directory is None:
        require_no_site_missing()
    directories = [requested_directory] if requested_directory else list_known_photo_directories()
    # An arbitrary choice among `directories` could grant access at another site's doors.
    if len(directories) > 1:
        raise UsageError(
            "several sites are known; select one with --photos: "
            + ", ".join(map(str, directories)),
            directories=directories,
        )
    # A restored signing key implies an existing site, whose doors a new site would overwrite.
    if not directories and (not create or is_key_restored()):
        raise UsageError("no site is known on this host; specify its photo directory with --photos")
    photo_directory = directories[0] if directories else get_default_photo_directory()
    return (make_private_dir(photo_directory) if create else photo_directory).resolve()


def find_site_for_bundle(bundle: Path, access_list: AccessList, actor: str) -> Site | None:
    """Return the site that trained `bundle`, or None if its database is not found."""
    bundle = bundle.resolve()
    nearby_paths = [bundle.parent]
    with contextlib.suppress(OSError):
        nearby_paths += sorted(bundle.parent.iterdir())
    candidates, failures = [], []
    for photo_directory in dict.fromkeys(
        [*list_known_photo_directories(), *filter(has_site_database, nearby_paths)]
    ):
        try:
            site = open_site(photo_directory, actor, should_register=False)
            is_output = site.build_stored_path(bundle) in site.read_snapshot().outputs
        except (EdgefaceError, OSError) as error:
            markers = filter(None, map(read_marker, list_subdirectories(photo_directory)))
            failures += (
                [error] if any(marker.site == access_list.site for marker in markers) else []
            )
            continue
        if site.has_revision(access_list.revision) or (access_list.site is None and is_output):
            candidates.append((not is_output, -site.read_revision_number(), photo_directory))
    # Do not continue without the site: the bundle lacks the revocations made after training.
    if failures and not candidates:
        raise failures[0]
    # Among copies of one site, prefer the one that wrote the bundle, then the highest revision.
    return open_site(min(candidates)[2], actor) if candidates else None


def list_training_directories(bundle: Path, access_list: AccessList) -> list[Path]:
    """Return the member and impostor directories that `bundle` was trained on, if known."""
    site = None
    with contextlib.suppress(EdgefaceError):
        site = find_site_for_bundle(bundle, access_list, get_command_actor())
    if site is None:
        return []
    output = site.read_snapshot().outputs.get(site.build_stored_path(bundle))
    impostor_directory = output and output.options.strangers
    return [
        site.photo_directory,
        *([site.resolve_stored_path(impostor_directory)] if impostor_directory else []),
    ]


def _resolve_state_directory(photo_directory: Path) -> Path:
    """Return the state directory: in `photo_directory` if writable, else in EDGEFACE_HOME."""
    internal_directory, external_directory = (
        photo_directory / STATE_DIRECTORY_NAME,
        _get_pointer_path(photo_directory).with_suffix(""),
    )
    if is_read_only(internal_directory if internal_directory.is_dir() else photo_directory):
        _copy_database_if_newer(photo_directory, internal_directory, external_directory)
        return external_directory
    if (external_directory / SITE_DATABASE_FILE_NAME).exists():
        _copy_database_if_newer(photo_directory, external_directory, internal_directory)
        (external_directory / SITE_DATABASE_FILE_NAME).unlink()
    return internal_directory


def _copy_database_if_newer(
    photo_directory: Path, source_directory: Path, target_directory: Path
) -> None:
    if not (source_directory / SITE_DATABASE_FILE_NAME).exists():
        return
    source_site, target_site = (
        Site(photo_directory, source_directory, ""),
        Site(photo_directory, target_directory, ""),
    )
    if (target_directory / SITE_DATABASE_FILE_NAME).exists():
        if target_site.has_revision(source_site.read_snapshot().history[0]):
            return
        if not source_site.has_revision(target_site.read_snapshot().history[0]):
            raise SiteDatabaseError(
                f"the site databases in {source_directory} and {target_directory} diverged while "
                "the photo directory was read-only; delete one of them",
                source=source_directory,
                target=target_directory,
            )
    write_private_file(
        target_directory / SITE_DATABASE_FILE_NAME,
        (source_directory / SITE_DATABASE_FILE_NAME).read_bytes(),
    )


def _reject_missing_database(site: Site, bundle: Path | None) -> None:
    directories = list_subdirectories(site.photo_directory)
    markers = list(filter(None, map(read_marker, directories)))
    had_database = _get_pointer_path(site.photo_directory).exists() and (
        markers or any(site.state_dir.glob("*.lock")) or _list_orphaned_doors()
    )
    access_list = (manifest := bundle and try_read_manifest(bundle)) and manifest.access
    directory_hashes = set(map(hash_directory_name, directories))
    had_restrictions = any(marker.is_restricted or marker.revoked for marker in markers) or (
        access_list
        and access_list.site
        and any(
            member.id in directory_hashes and _is_restricted(member)
            for member in access_list.members
        )
    )
    if had_database or had_restrictions:
        raise build_lost_database_error(site.photo_directory, "is missing")
    if markers:
        log.warning(
            "%s is a new site; the doors of the site that its directories came from will reject it",
            site.photo_directory,
        )


def _is_restricted(member: AccessListEntry) -> bool:
    return replace(member, card=None, extra_cards=(), pin=None) != AccessListEntry(
        member.id, member.name, "active", "all"
    )


def _reset_site(site: Site) -> None:
    if not (path := site.state_dir / SITE_DATABASE_FILE_NAME).exists():
        return
    try:
        site.read_snapshot()
    except LostSiteDatabaseError:
        _quarantine_database(path)
        return
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        snapshot.settings = replace(snapshot.settings, site=os.urandom(8).hex())
        for address in list(snapshot.doors):
            transaction.record_door_removal(address)
        snapshot.outputs.clear()
        for person in list(snapshot.people.values()):
            # PIN hashes are salted with the previous site id, so they are now invalid.
            transaction.update_person(person, pin=None, pin_digits=0)
        transaction.append_journal_entry("new site")


def _quarantine_database(path: Path) -> None:
    """Rename the corrupt database at `path`, without overwriting one quarantined earlier."""
    first_path = path.with_name("damaged.db")
    numbered_paths = (first_path.with_suffix(f".db.{number}") for number in itertools.count(2))
    target_path = next(
        candidate
        for candidate in itertools.chain([first_path], numbered_paths)
        if not candidate.exists()
    )
    path.rename(target_path)
    log.warning("warning: the corrupt site database was moved to %s", target_path)


def _get_pointer_path(photo_directory: Path) -> Path:
    return (
        get_data_dir()
        / "sites"
        / f"{hashlib.sha256(os.fsencode(photo_directory)).hexdigest()[:16]}.path"
    )
