"""Lists and removes the photos in a person's directory."""

import hashlib
import os
import shutil
from pathlib import Path

from edgeface.common.errors import OperationFailedError
from edgeface.site import people
from edgeface.site.enrolment import ImageFilter
from edgeface.site.people import ConflictError, NotFoundError
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import PersonRecord
from edgeface.vision.image import PHOTO_SUFFIXES, walk_files


def list_photos(site: Site, person: PersonRecord) -> dict[str, Path]:
    """Return the photo files of `person` by photo id, which is a hash of the relative path."""
    if person.directory_name is None:
        return {}
    directory = site.photo_directory / person.directory_name
    try:
        paths = [path for path in walk_files(directory) if path.suffix.lower() in PHOTO_SUFFIXES]
    except OSError:  # the directory was renamed or deleted after the last import
        return {}
    return {
        hashlib.sha256(os.fsencode(path.relative_to(directory))).hexdigest()[:16]: path
        for path in paths
    }


def find_photo(site: Site, person: PersonRecord, photo_id: str) -> Path:
    """Return the file of `photo_id`, or raise NotFoundError if `person` has no such photo."""
    if path := list_photos(site, person).get(photo_id):
        return path
    raise NotFoundError(f"{person.name} has no such photo: unknown photo_id {photo_id[:40]!r}")


def has_photo(site: Site, person: PersonRecord, content: bytes) -> bool:
    """Return whether a photo file of `person` equals `content`."""
    return any(
        path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
        for path in list_photos(site, person).values()
    )


def remove_photo(site: Site, person_id: str, photo_id: str, image_filter: ImageFilter) -> None:
    """Delete the photo `photo_id` of `person_id`; does not train.

    Deleting the last file also deletes the enrolment and its consent record. Raise ConflictError if
    only unusable files would remain, because training would then fail for the whole site.
    """
    from edgeface.train.dataset.cache import delete_person_cache

    with site.acquire_work_lock():
        person = people.find_person(site.read_snapshot(), person_id)
        path = find_photo(site, person, photo_id)
        directory = site.photo_directory / str(person.directory_name)
        is_last_file = list(walk_files(directory)) == [path]
        if (
            not is_last_file
            and not image_filter.filter_images(person.name, person.id, [directory], path)[0]
            and path in image_filter.filter_images(person.name, person.id, [directory])[0]
        ):
            raise ConflictError(
                f"without photo {photo_id}, the other photos of {person.name} identify nobody; "
                "remove the unusable ones first, or add a better one"
            )
        try:
            with site.open_transaction() as transaction:
                person = transaction.snapshot.people[person.id]
                transaction.append_journal_entry("change", person.id, "photo: removed")
                if not is_last_file:
                    path.unlink()
                    return
                transaction.update_person(
                    person,
                    directory_name=None,
                    photo_count=0,
                    consent=None,
                    has_face_mismatch=False,
                )
                # A revoked person's template must still deny their face under another name.
                if not person.revoked:
                    transaction.delete_training_record(person.id)
                directory.unlink() if directory.is_symlink() else shutil.rmtree(directory)
        except OSError as error:
            raise OperationFailedError(
                f"cannot delete the photo {path}: {error.strerror}", path=path
            ) from error
        delete_person_cache(person.id)
