"""Enrols a person: stages and evaluates their images, then commits them atomically."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple, Protocol

from edgeface.common.errors import EdgefaceError, InvalidValueError
from edgeface.common.files import make_private_dir, sync_dir, write_private_file
from edgeface.common.names import normalize_name
from edgeface.common.photo_directory import (
    ConsentRecord,
    is_consent_withdrawn,
    list_subdirectories,
    read_consent,
    write_consent,
)
from edgeface.site import people
from edgeface.site.bundles import list_outputs_to_train
from edgeface.site.directory_import import import_person_directories
from edgeface.site.file_erasure import STAGING_DIRECTORY_NAME
from edgeface.site.people import ConflictError, PersonEdit
from edgeface.site.source_import import refresh_site
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.markers import build_marker, write_marker
from edgeface.storage.site.records import PersonRecord, SiteSnapshot

MAX_ENROLMENT_IMAGES = 500
DUPLICATE_FACE_CONSEQUENCE = (
    "A door denies a face that matches both, and can mistake one for the other, so give each a card"
)
_NO_USABLE_IMAGE_MESSAGE = "no usable image, so nobody was enrolled"


class EnrolmentImage(NamedTuple):
    """An image submitted for enrolment."""

    origin: str  # label to report if the image is skipped
    suffix: str
    source: bytes | Path

    def read_bytes(self) -> bytes:
        """Return the encoded image, reading it from disk if `source` is a path."""
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source


class ImageFilter(Protocol):
    """The interface of `EnrolmentImageEvaluator`, declared here to avoid importing the trainer."""

    def filter_images(
        self,
        name: str,
        person_id: str,
        directories: Sequence[Path],
        excluded_path: Path | None = None,
    ) -> tuple[set[Path], dict[Path, str]]:
        """Return the files in `directories` that show `name`, and each skipped file's reason.

        The file at `excluded_path` is treated as absent.
        """
        ...

    def find_matching_member(
        self, site: Site, person: PersonRecord, directories: Sequence[Path]
    ) -> PersonRecord | None:
        """Return the member other than `person` who matches `directories[-1]`, or None."""
        ...


class DuplicateFaceError(ConflictError):
    """The images match another member's face. `values["person_id"]` is that member's id."""

    code = "duplicate_face"

    def __init__(self, member: PersonRecord, name: str, hint: str = "") -> None:
        """`name` is the person being enrolled. `hint` is appended to the message."""
        cause = (
            "whose access is revoked"
            if member.revoked
            else "who is already enrolled, and a door denies a face that has two names"
        )
        super().__init__(
            f"this is the face of {member.name}, {cause}, so it was not added to {name}{hint}",
            person_id=member.id,
        )
        self.member = member


@dataclass(frozen=True)
class EnrolmentResult:
    """The result of `enrol_person`."""

    person: PersonRecord
    directory: Path
    added_count: int
    skipped_images: list[tuple[str, str]]  # (origin, reason) pairs
    denial_reason: str | None  # None if access is granted after the enrolment


def enrol_person(
    site: Site,
    name_or_id: str,
    images: Sequence[EnrolmentImage],
    consent: ConsentRecord | None,
    edit: PersonEdit | None = None,
    image_filter: ImageFilter | None = None,
    *,
    allow_duplicate_face: bool = False,
) -> EnrolmentResult:
    """Add `images` and `consent` for a new or existing person. Idempotent; does not train.

    `consent` may be None if the person's consent is already recorded. `edit` is applied in the same
    operation.

    Raise DuplicateFaceError if `images` match another member, unless `allow_duplicate_face` is set
    and that member is not revoked.
    """
    if not 0 < len(images) <= MAX_ENROLMENT_IMAGES:
        limit_message = (
            f"at most {MAX_ENROLMENT_IMAGES} images can be enrolled, got {len(images)}; "
            "about ten are enough"
        )
        raise InvalidValueError(
            limit_message if images else f"{_NO_USABLE_IMAGE_MESSAGE} (got 0 images)",
            image_count=len(images),
        )
    from edgeface.site.image_evaluation import EnrolmentImageEvaluator
    from edgeface.train.dataset.cache import delete_person_cache

    image_filter = image_filter or EnrolmentImageEvaluator(
        list_outputs_to_train(site, site.read_snapshot())[0].options
    )
    with site.acquire_work_lock(), contextlib.ExitStack() as cleanup:
        directory = resolve_person_directory(site, name_or_id)
        if (consent := consent or read_given_consent(directory)) is None:
            raise InvalidValueError(
                f"enrolment requires consent, and none is recorded for {name_or_id[:100]!r}",
                name=name_or_id[:100],
            )
        with site.open_transaction(dry_run=True) as dry_run_transaction:
            person = _upsert_person(dry_run_transaction, name_or_id, edit)
        shutil.rmtree(
            staging_directory := site.state_dir / STAGING_DIRECTORY_NAME, ignore_errors=True
        )
        cleanup.callback(shutil.rmtree, make_private_dir(staging_directory), ignore_errors=True)
        cleanup.callback(
            lambda: person.id in site.read_snapshot().people or delete_person_cache(person.id)
        )
        added_count, skipped_images = _stage_images(
            site, staging_directory, directory, person, images, image_filter, allow_duplicate_face
        )
        # Commit `edit` first: an import would authorise a directory that has no record.
        with site.open_transaction() as transaction:
            stored_person = _upsert_person(transaction, name_or_id, edit)
        _commit_staged_images(
            staging_directory, directory, transaction.snapshot, stored_person, consent
        )
        with site.open_transaction() as transaction:
            import_person_directories(transaction, site.photo_directory)
            transaction.append_journal_entry("enrol", stored_person.id, f"{added_count} images")
    with contextlib.suppress(EdgefaceError):  # roster errors are reported by the next training run
        refresh_site(site)
    snapshot = site.read_snapshot()
    stored_person = people.find_person(snapshot, stored_person.id)
    return EnrolmentResult(
        stored_person,
        directory,
        added_count,
        skipped_images,
        snapshot.get_denial_reason(stored_person),
    )


def resolve_person_directory(site: Site, name_or_id: str) -> Path:
    """Return the existing directory of `name_or_id` (case-insensitive), or a new path."""
    with site.open_transaction() as transaction:
        import_person_directories(transaction, site.photo_directory)
    person = _find_existing_person(transaction.snapshot, name_or_id)
    name = people.validate_person_name(person.name if person else name_or_id)
    matching_directories = (
        path
        for path in list_subdirectories(site.photo_directory)
        if normalize_name(path.name) == normalize_name(name)
    )
    return next(matching_directories, site.photo_directory / name)


def read_given_consent(directory: Path) -> ConsentRecord | None:
    """Return the consent recorded in `directory`, or None if it is absent or was not given."""
    consent = read_consent(directory)
    return consent if consent and consent.given_on else None


def create_consent(site: Site, method: str | None = None) -> ConsentRecord:
    """Return a consent record dated today. `method` describes how consent was obtained."""
    return ConsentRecord(1, date.today(), method, site.actor)


def _find_existing_person(snapshot: SiteSnapshot, name_or_id: str) -> PersonRecord | None:
    person = snapshot.people.get(name_or_id) or snapshot.find_person_by_name(name_or_id)
    if (person and person.is_delivery) or name_or_id in snapshot.erasures:
        raise ConflictError(
            f"cannot enrol {name_or_id!r}: name_or_id refers to "
            + ("a delivery" if person and person.is_delivery else "an erased person"),
            name=name_or_id[:100],
        )
    return person


def _upsert_person(
    transaction: SiteTransaction, name_or_id: str, edit: PersonEdit | None
) -> PersonRecord:
    person = _find_existing_person(
        transaction.snapshot, name_or_id
    ) or people.add_person_in_transaction(transaction, name_or_id)
    if (
        edit
        and isinstance(edit.name, str)
        and normalize_name(edit.name) != normalize_name(person.name)
    ):
        raise InvalidValueError(
            f"cannot rename {person.name!r} to {edit.name[:100]!r} during enrolment; "
            "rename the person before or after it",
            name=edit.name[:100],
        )
    return people.apply_edit(transaction, person, edit or PersonEdit())


def _stage_images(
    site: Site,
    staging_directory: Path,
    directory: Path,
    person: PersonRecord,
    images: Sequence[EnrolmentImage],
    image_filter: ImageFilter,
    allow_duplicate_face: bool,
) -> tuple[int, list[tuple[str, str]]]:
    """Write the new `images` that show `person` to `staging_directory`.

    Return their count, and the origin and reason of each skipped image.
    """
    directories = [directory] if directory.is_dir() else []
    existing_paths = (
        image_filter.filter_images(person.name, person.id, directories)[0] if directories else set()
    )
    known_digests = {_compute_digest(path.read_bytes()) for path in existing_paths}
    origins = {}
    for image in images:
        content = image.read_bytes()
        if (digest := _compute_digest(content)) not in known_digests:
            known_digests.add(digest)
            write_private_file(path := staging_directory / f"{digest}{image.suffix}", content)
            origins[path] = image.origin
    accepted_paths, skip_reasons = image_filter.filter_images(
        person.name, person.id, [*directories, staging_directory]
    )
    member = image_filter.find_matching_member(site, person, [*directories, staging_directory])
    if member and (member.revoked or not allow_duplicate_face):
        raise DuplicateFaceError(member, person.name)
    skipped_images = [
        (origins[path], skip_reasons.get(path, "not usable"))
        for path in origins
        if path not in accepted_paths
    ]
    # Reject a different face that outnumbers `existing_paths`, or it would replace the member's.
    if existing_paths and accepted_paths and not existing_paths & accepted_paths:
        raise InvalidValueError(
            f"the new images show someone other than the {person.name!r} in {directory}; "
            "use another name, or remove the existing photos",
            name=person.name,
        )
    if not accepted_paths or (origins and not accepted_paths & origins.keys()):
        raise InvalidValueError(
            _NO_USABLE_IMAGE_MESSAGE
            + "".join(f"\n  {origin}: {reason}" for origin, reason in skipped_images),
            skipped_count=len(skipped_images),
        )
    for path in origins.keys() - accepted_paths:
        path.unlink()
    return len(accepted_paths & origins.keys()), skipped_images


def _commit_staged_images(
    staging_directory: Path,
    directory: Path,
    snapshot: SiteSnapshot,
    person: PersonRecord,
    consent: ConsentRecord,
) -> None:
    """Move the staged images with one atomic rename, to `directory` or a new subdirectory of it."""
    is_new = not directory.is_dir()
    if is_new:
        write_marker(staging_directory, build_marker(snapshot, person))
        write_consent(staging_directory, consent)
    if any(staging_directory.iterdir()):
        target_directory = (
            directory if is_new else directory / f"{date.today()}-{os.urandom(3).hex()}"
        )
        # A symlinked directory may be on another file system, where a move is a non-atomic copy.
        temporary_directory = target_directory.with_name(".incoming")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        shutil.move(staging_directory, target_directory if is_new else temporary_directory)
        if not is_new:
            temporary_directory.rename(target_directory)
        sync_dir(target_directory.parent)
    if is_consent_withdrawn(directory):
        write_marker(directory, build_marker(snapshot, person))
    write_consent(directory, consent)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
