"""Per-person records of the last training run: the access list entry and the face templates.

The entries are the baseline of the next access diff. Templates persist after a directory is
deleted, so a face re-enrolled under another name cannot bypass its access restrictions.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator

import msgspec
import numpy as np

from edgeface.access.access_diff import AccessListDiff, diff_access_lists
from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.bundle.manifest import Manifest
from edgeface.common.arrays import Array
from edgeface.model.stages import L2Normalization
from edgeface.storage.site import references
from edgeface.storage.site.database import SiteTransaction
from edgeface.storage.site.markers import build_marker

log = logging.getLogger(__name__)


class _TrainingRecord(msgspec.Struct):
    member: AccessListEntry
    templates: dict[str, bytes] = {}  # int8 rows by embedder id
    # The id of each door and group that `member` refers to, keyed by `build_name_key`.
    reference_ids: dict[str, str] = {}


def build_training_records(
    manifest: Manifest,
    access_list: AccessList,
    previous_records: dict[str, bytes] | None = None,
    mismatched_ids: Collection[str] = (),
) -> dict[str, bytes]:
    """Return the encoded records that differ from `previous_records`, by person id.

    People in `mismatched_ids` keep their previous templates.
    """
    templates_by_id = _group_templates_by_person(manifest)
    embedder_id, previous_records, changed_records = (
        manifest.embedder_id,
        previous_records or {},
        {},
    )
    ids_by_key = {
        references.build_name_key(kind, name): target_id
        for kind in references.REFERENCE_KINDS
        for target_id, name in references.get_names_by_id(access_list, kind).items()
    }
    for member in access_list.members:
        keys = (
            references.build_name_key(kind, name)
            for kind in references.REFERENCE_KINDS
            for name in references.iter_names(member, kind)
        )
        reference_ids = {key: ids_by_key[key] for key in keys if key in ids_by_key}
        templates = (
            _decode_record(previous_records[member.id]).templates
            if member.id in previous_records
            else {}
        )
        if member.id in templates_by_id and member.id not in mismatched_ids:
            templates[embedder_id] = templates_by_id[member.id]
        if (
            encoded_record := msgspec.json.encode(_TrainingRecord(member, templates, reference_ids))
        ) != previous_records.get(member.id):
            changed_records[member.id] = encoded_record
    return changed_records


def compute_diff_since_training(
    previous_records: dict[str, bytes], access_list: AccessList
) -> AccessListDiff:
    """Return the diff from the entries in `previous_records` to `access_list`."""
    members = tuple(
        _apply_current_names(_decode_record(encoded_record), access_list)
        for encoded_record in previous_records.values()
    )
    return diff_access_lists(msgspec.structs.replace(access_list, members=members), access_list)


def _apply_current_names(record: _TrainingRecord, access_list: AccessList) -> AccessListEntry:
    """Return the entry in `record`, with the door and group names that `access_list` has now."""

    def get_current_name(kind: references.ReferenceKind, name: str) -> str:
        target_id = record.reference_ids.get(references.build_name_key(kind, name))
        names_by_id = references.get_names_by_id(access_list, kind)
        return name if target_id is None else names_by_id.get(target_id, target_id)

    return references.ReferenceMapper(get_current_name).map_rule(record.member)


def quarantine_changed_faces(
    transaction: SiteTransaction, manifest: Manifest, threshold: float
) -> None:
    """Flag the people whose photos show a different face than at the last training run.

    Prevents another subject's photos from inheriting access rights. Templates with a cosine
    similarity below `threshold` belong to different people.
    """
    stored_templates = load_stored_templates(transaction, manifest.embedder_id)
    dimension = manifest.gallery.templates.shape[1]
    for person_id, templates in _group_templates_by_person(manifest).items():
        person = transaction.snapshot.people[person_id]
        if (previous_templates := stored_templates.get(person_id)) and (
            previous_templates != templates or person.has_face_mismatch
        ):
            is_mismatch = (
                decode_unit_vectors(previous_templates, dimension)
                @ decode_unit_vectors(templates, dimension).T
            ).max() < threshold
            transaction.update_person(person, has_face_mismatch=bool(is_mismatch))
            if is_mismatch:
                log.warning(
                    "the photos of %r show a different person than at the last training; remove "
                    "them, or if they are correct, run `edgeface people admit` with that name",
                    person.name,
                )


def quarantine_duplicate_identities(
    transaction: SiteTransaction, manifest: Manifest, threshold: float
) -> None:
    """Deny access to a revoked or restricted face that is enrolled under another name.

    Templates with a cosine similarity of at least `threshold` belong to the same person.
    """
    snapshot, stored_templates = (
        transaction.snapshot,
        load_stored_templates(transaction, manifest.embedder_id),
    )
    current_templates, people = _group_templates_by_person(manifest), snapshot.people
    templates_by_id, current_ids, dimension = (
        stored_templates | current_templates,
        list(current_templates),
        manifest.gallery.templates.shape[1],
    )

    find_matching_pairs = functools.partial(
        _iter_matching_pairs, templates_by_id, dimension, threshold
    )
    revoked_ids = [person_id for person_id in templates_by_id if people[person_id].revoked]
    revoked_id_by_duplicate = (
        {
            duplicate_id: revoked_id
            for revoked_id, duplicate_id in find_matching_pairs(revoked_ids, current_ids)
        }
        if revoked_ids
        else {}
    )
    for person in [people[person_id] for person_id in current_ids]:
        revoked_person = people.get(person.same_face_as or "")
        if revoked_person and revoked_person.revoked and revoked_person.id not in templates_by_id:
            continue  # no template of the revoked face for this embedder, so keep the flag
        if person.same_face_as != revoked_id_by_duplicate.get(person.id):
            transaction.update_person(person, same_face_as=revoked_id_by_duplicate.get(person.id))
    new_ids = [
        person_id
        for person_id in current_ids
        if not people[person_id].photo_count and people[person_id].is_authorized
    ]
    if new_ids and not snapshot.settings.roster:
        restricted_ids = [
            person_id
            for person_id in stored_templates
            if build_marker(snapshot, people[person_id]).is_restricted
        ]
        for duplicate_id, restricted_id in find_matching_pairs(new_ids, restricted_ids):
            transaction.update_person(people[duplicate_id], is_authorized=False)
            log.warning(
                "%r has the face of %r, who has access restrictions",
                people[duplicate_id].name,
                people[restricted_id].name,
            )


def record_duplicate_faces(
    transaction: SiteTransaction, manifest: Manifest, threshold: float
) -> None:
    """Set each person's `duplicate_face_ids` from the templates in `manifest`.

    Templates with a cosine similarity of at least `threshold` are duplicates.
    """
    templates_by_id = _group_templates_by_person(manifest)
    person_ids, dimension = list(templates_by_id), manifest.gallery.templates.shape[1]
    matching_ids: defaultdict[str, list[str]] = defaultdict(list)
    for person_id, other_id in _iter_matching_pairs(
        templates_by_id, dimension, threshold, person_ids, person_ids
    ):
        matching_ids[person_id].append(other_id)
    for person in list(transaction.snapshot.people.values()):
        if (duplicate_ids := tuple(sorted(matching_ids[person.id]))) != person.duplicate_face_ids:
            transaction.update_person(person, duplicate_face_ids=duplicate_ids)


def _iter_matching_pairs(
    templates_by_id: dict[str, bytes],
    dimension: int,
    threshold: float,
    probe_ids: list[str],
    reference_ids: list[str],
) -> Iterator[tuple[str, str]]:
    """Yield pairs of distinct `probe_ids` and `reference_ids` that score at least `threshold`."""
    row_owner_ids = [
        person_id
        for person_id in reference_ids
        for _ in range(len(templates_by_id[person_id]) // dimension)
    ]
    rows = decode_unit_vectors(
        b"".join(templates_by_id[person_id] for person_id in reference_ids), dimension
    )
    for probe_id in probe_ids if reference_ids else ():
        scores = (rows @ decode_unit_vectors(templates_by_id[probe_id], dimension).T).max(axis=1)
        matching_ids = {row_owner_ids[row] for row in np.flatnonzero(scores >= threshold)}
        yield from ((probe_id, reference_id) for reference_id in matching_ids - {probe_id})


def load_stored_templates(transaction: SiteTransaction, embedder_id: str) -> dict[str, bytes]:
    """Return the int8 template rows in `transaction` for `embedder_id`, by person id."""
    people = transaction.snapshot.people
    templates_by_id = {
        person_id: _decode_record(encoded_record).templates
        for person_id, encoded_record in transaction.read_training_records().items()
    }
    return {
        person_id: templates_by_id[person_id][embedder_id]
        for person_id in templates_by_id
        if person_id in people and embedder_id in templates_by_id[person_id]
    }


def decode_unit_vectors(templates: bytes, dimension: int) -> Array:
    """Return the int8 `templates` as unit rows of length `dimension`."""
    rows = np.frombuffer(templates, np.int8).reshape(-1, dimension)
    return L2Normalization()(rows) if len(rows) else rows


def _group_templates_by_person(manifest: Manifest) -> dict[str, bytes]:
    person_ids, gallery = [person.id for person in manifest.people], manifest.gallery
    templates_by_id = dict.fromkeys(person_ids, b"")
    for row, owner_index in zip(*gallery.get_all_templates(), strict=True):
        templates_by_id[person_ids[owner_index]] += row.tobytes()
    return templates_by_id


def _decode_record(encoded_record: bytes) -> _TrainingRecord:
    return msgspec.json.decode(encoded_record, type=_TrainingRecord)
