"""Removes people from a trained bundle, on a door that cannot train."""

from collections.abc import Container

from msgspec.structs import replace

from edgeface.bundle.manifest import Manifest


def remove_people(manifest: Manifest, person_ids: Container[str]) -> Manifest:
    """Return `manifest` without `person_ids`, who must not be all of its enrolled people.

    The ranker and the machines were fitted to every face, so they are dropped. The remaining
    templates are matched at the gallery's own calibrated threshold.
    """
    gallery, access_list = manifest.gallery, manifest.access
    indices = [index for index, person in enumerate(manifest.people) if person.id not in person_ids]
    new_index_by_old = {old_index: new_index for new_index, old_index in enumerate(indices)}
    rows = [row for row, owner in enumerate(gallery.extra_owners) if owner in new_index_by_old]
    return replace(
        manifest,
        people=tuple(manifest.people[index] for index in indices),
        ranker=None,
        gallery=replace(
            gallery,
            templates=gallery.templates[indices],
            extra_templates=gallery.extra_templates[rows]
            if rows and gallery.extra_templates is not None
            else None,
            extra_owners=tuple(new_index_by_old[gallery.extra_owners[row]] for row in rows),
            machines=None,
        ),
        access=replace(
            access_list,
            members=tuple(entry for entry in access_list.members if entry.id not in person_ids),
        ),
    )
