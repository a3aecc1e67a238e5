"""Templates of revoked people, so that enrolling under a new name or id does not restore access."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from edgeface.bundle.manifest import Manifest
from edgeface.common.arrays import Array
from edgeface.model.gallery import GalleryMatcher
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import DoorDatabase


def match_revoked_face(db: DoorDatabase, manifest: Manifest, embedding: Array) -> str | None:
    """Return the id of a revoked person, from any bundle, who matches `embedding`, or None."""
    revoked_ids = access_lists.get_revoked_ids(db)
    if not revoked_ids:
        return None
    stored_templates = db.query(
        "SELECT person, template FROM revoked_faces WHERE embedder = ?", manifest.embedder_id
    )
    return match_revoked_templates(manifest, revoked_ids, embedding, stored_templates)


def match_revoked_templates(
    manifest: Manifest,
    revoked_ids: set[str],
    embedding: Array,
    stored_templates: Iterable[tuple[str, bytes]] = (),
) -> str | None:
    """Return the id in `revoked_ids` whose template matches `embedding`, or None.

    `stored_templates` are (person id, template) pairs, in addition to those of `manifest`.
    """
    candidates = [
        *_extract_templates(manifest, revoked_ids),
        *(row for row in stored_templates if row[0] in revoked_ids),
    ]
    if not candidates:
        return None
    templates = np.array([np.frombuffer(template, np.int8) for _, template in candidates])
    gallery = manifest.gallery
    if gallery.machines is None:
        # Match against the revoked templates only: a matcher for a large gallery is slow to build.
        gallery = replace(gallery, templates=templates, extra_templates=None, extra_owners=())
    match_indices = np.flatnonzero(
        GalleryMatcher(gallery).match_templates_with_margin(embedding, templates)
    )
    return candidates[match_indices[0]][0] if len(match_indices) else None


def save_revoked_templates(db: DoorDatabase, manifest: Manifest) -> None:
    """Store revoked templates from `manifest`, delete stale ones. Call before deleting a bundle."""
    with db.open_transaction():
        revoked_ids, embedder_id = access_lists.get_revoked_ids(db), manifest.embedder_id
        for person_id, template in _extract_templates(manifest, revoked_ids):
            db.query(
                "REPLACE INTO revoked_faces VALUES (?, ?, ?)", person_id, embedder_id, template
            )
        for (person_id,) in db.query("SELECT DISTINCT person FROM revoked_faces"):
            if person_id not in revoked_ids:
                db.query("DELETE FROM revoked_faces WHERE person = ?", person_id)


def find_unmatchable_ids(db: DoorDatabase, running: Manifest, offered: Manifest) -> set[str]:
    """Return the revoked ids whose faces can be matched with `running` but not with `offered`."""

    def get_matchable_ids(manifest: Manifest) -> set[str]:
        sql = "SELECT person FROM revoked_faces WHERE embedder = ?"
        stored_ids = {person_id for (person_id,) in db.query(sql, manifest.embedder_id)}
        return stored_ids | {enrolled.id for enrolled in manifest.people}

    if running.embedder_id == offered.embedder_id:
        return set()
    return access_lists.get_revoked_ids(db) & get_matchable_ids(running) - get_matchable_ids(
        offered
    )


def _extract_templates(manifest: Manifest, person_ids: set[str]) -> list[tuple[str, bytes]]:
    return [
        (person.id, template.tobytes())
        for index, person in enumerate(manifest.people)
        if person.id in person_ids
        for template in manifest.gallery.get_person_templates(index)
    ]
