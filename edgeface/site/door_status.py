"""Whether a door has the site's current access list and bundle."""

from edgeface.storage.site.records import DoorRecord, SiteSnapshot


def has_newest_bundle(snapshot: SiteSnapshot, door: DoorRecord) -> bool:
    """Return whether `door` runs the latest release of its assigned bundle, if it has one."""
    output = snapshot.get_output_for_door(door)
    return door.is_deleted or output is None or output.release in (None, door.release)


def was_rolled_back(snapshot: SiteSnapshot, door: DoorRecord) -> bool:
    """Return whether `door` rolled back its assigned bundle. Only `deploy_bundle` resends it."""
    output = snapshot.get_output_for_door(door)
    return bool(
        output
        and door.release
        and door.rejected_release
        and door.rejected_release == output.release
    )


def is_up_to_date(snapshot: SiteSnapshot, door: DoorRecord) -> bool:
    """Return whether `door` has the current access list and the newest bundle."""
    return door.revision_number >= snapshot.revision_number and has_newest_bundle(snapshot, door)
