"""Synchronises the site database with added, renamed and removed person directories."""

import itertools
import logging
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from edgeface.common.errors import InvalidStateError
from edgeface.common.names import normalize_name
from edgeface.common.photo_directory import (
    index_directories_by_name,
    is_reserved_name,
    list_person_directories,
    list_subdirectories,
    read_consent,
    strip_duplicate_suffix,
)
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.markers import (
    PersonMarker,
    build_marker,
    hash_directory_name,
    read_marker,
)
from edgeface.storage.site.records import (
    ErasureRecord,
    PersonRecord,
    SiteSnapshot,
    compute_erasure_hashes,
)

log = logging.getLogger(__name__)


def import_person_directories(transaction: SiteTransaction, photo_directory: Path) -> None:
    """Add, rename and detach people to match the subdirectories of `photo_directory`."""
    snapshot = transaction.snapshot
    detach_reserved_directories(transaction)
    consents = {
        directory: read_consent(directory) for directory in list_person_directories(photo_directory)
    }
    markers = {directory: read_marker(directory) for directory in consents}
    withdrawn_directories = {
        directory for directory, consent in consents.items() if consent and consent.withdrawn_on
    }
    for directory in withdrawn_directories:
        name, marker = hash_directory_name(directory), markers[directory]
        person_id = marker.id if marker else name
        if person_id not in snapshot.people:
            snapshot.erasures.setdefault(person_id, ErasureRecord(person_id, (name,)))
    directories = index_directories_by_name(
        [directory for directory in consents if directory not in withdrawn_directories]
    )
    owners = _match_directory_owners(snapshot, directories, markers)
    erased_hashes, present_ids = snapshot.get_erased_hashes(), set()
    for name, directory in directories.items():
        marker, consent = markers[directory], consents[directory]
        if (person := owners.get(name)) is None:
            name_hashes = compute_erasure_hashes(name) | compute_erasure_hashes(
                strip_duplicate_suffix(name)
            )
            if name_hashes & erased_hashes or (marker and marker.id in snapshot.erasures):
                log.warning(
                    "skipped %s: the person was erased; use `enrol` to enrol them again", directory
                )
                continue
            person = _build_new_person(snapshot, name, marker)
            if _contains_person_directory(snapshot, directory):
                person = replace(person, is_authorized=False)
            transaction.append_journal_entry("found", person.id)
        elif normalize_name(person.name) != normalize_name(name):
            transaction.append_journal_entry("rename", person.id, f"was {person.name}")
        person = transaction.update_person(
            person,
            name=name,
            directory_name=directory.name,
            consent=consent.given_on if consent else person.consent,
            revoked=person.revoked or bool(marker and marker.revoked),
            is_awaiting_photos=False,
        )
        present_ids.add(person.id)
        if marker != build_marker(snapshot, person):
            transaction.stale_marker_ids.add(person.id)
    directory_names = set(map(normalize_name, directories))
    for person in [person for person in snapshot.people.values() if person.id not in present_ids]:
        if (
            person.is_awaiting_photos
            and "face" in person.mode
            and snapshot.get_person_status(person) == "active"
            and normalize_name(person.name) not in directory_names
        ):
            continue
        if person.directory_name and _is_unused_record(person):
            transaction.delete_person(person.id)
            continue
        name = (
            _find_unused_name(snapshot, person.name)
            if normalize_name(person.name) in directory_names
            else person.name
        )
        transaction.update_person(person, directory_name=None, name=name, is_awaiting_photos=False)


def drop_faces_without_photos(site: Site) -> None:
    """End face access for the people of `site` with `is_awaiting_photos`, to allow training."""
    with site.open_transaction() as transaction:
        for person in list(transaction.snapshot.people.values()):
            if (
                person.is_awaiting_photos
                and not (site.photo_directory / (person.directory_name or person.name)).is_dir()
            ):
                log.warning("warning: %r has no photos, and must enrol again", person.name)
                transaction.update_person(person, directory_name=None, is_awaiting_photos=False)


def detach_reserved_directories(transaction: SiteTransaction) -> None:
    """Disable face access in `transaction` for people enrolled from a reserved directory.

    Only earlier releases enrolled such directories.
    """
    for person in list(transaction.snapshot.people.values()):
        if person.directory_name and is_reserved_name(person.directory_name):
            log.warning(
                "warning: the directory %r belongs to another program, so its faces lose access; "
                "if it is a person's, rename it",
                person.directory_name,
            )
            transaction.update_person(person, directory_name=None)
            transaction.append_journal_entry("change", person.id, "not a person's directory")


def _match_directory_owners(
    snapshot: SiteSnapshot, directories: dict[str, Path], markers: dict[Path, PersonMarker | None]
) -> dict[str, PersonRecord]:
    """Map each name in `directories` to its person in `snapshot`, by `markers`, then by name."""
    names_by_id = defaultdict(list)
    for name, directory in directories.items():
        if (marker := markers[directory]) and marker.id in snapshot.people:
            names_by_id[marker.id].append(name)
    owners = {}
    for person_id, names in names_by_id.items():
        person = snapshot.people[person_id]
        # A copied directory has the same marker id but is a new person, so prefer the name match.
        names = [
            name for name in names if normalize_name(name) == normalize_name(person.name)
        ] or names
        if len(names) > 1:
            raise InvalidStateError(
                f"directories {directories[names[0]]} and {directories[names[1]]} "
                "are both copies of "
                f"the directory of {person.name!r}; rename the original back to that name",
                person_id=person.id,
            )
        owners[names[0]] = person
    unmatched_people = {
        normalize_name(person.name): person
        for person in snapshot.people.values()
        if person.id not in names_by_id and not person.is_delivery
    }
    for name in directories.keys() - owners.keys():
        if same_name_person := unmatched_people.get(normalize_name(name)):
            owners[name] = same_name_person
    return owners


def _build_new_person(
    snapshot: SiteSnapshot, name: str, marker: PersonMarker | None
) -> PersonRecord:
    """Return a record for the new directory `name`, authorized unless `marker` is restricted."""
    can_reuse_id = marker and marker.id not in snapshot.people
    person_id = marker.id if marker and can_reuse_id else snapshot.allocate_person_id(name)
    return PersonRecord(person_id, name, is_authorized=not (marker and marker.is_restricted))


def _contains_person_directory(snapshot: SiteSnapshot, directory: Path) -> bool:
    """Return whether `directory` contains a person directory, like an ex-member archive."""
    return any(
        read_marker(subdirectory) or snapshot.find_person_by_name(subdirectory.name)
        for subdirectory in list_subdirectories(directory)
    )


def _is_unused_record(person: PersonRecord) -> bool:
    """Return whether `person` was never trained or edited, as for a directory added by mistake."""
    initial_record = PersonRecord(
        person.id,
        person.name,
        person.directory_name,
        is_authorized=True,
        revision_number=person.revision_number,
    )
    return person == initial_record


def _find_unused_name(snapshot: SiteSnapshot, name: str) -> str:
    names = (f"{name[:200]} (former {number})" for number in itertools.count(1))
    return next(candidate for candidate in names if snapshot.find_person_by_name(candidate) is None)
