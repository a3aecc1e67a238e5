"""Publishes a site's directories and roster to its doors: the access list first, then a bundle."""

from dataclasses import dataclass, field

from edgeface.access.access_diff import AccessListDiff
from edgeface.common.errors import EdgefaceError
from edgeface.protocol.client.deploy import DoorSyncResult
from edgeface.site import doors, file_erasure
from edgeface.site.bundles import list_stale_outputs
from edgeface.site.membership_entry import format_rejected_rows
from edgeface.site.source_import import refresh_site
from edgeface.storage.site.database import Site


@dataclass
class PublishResult:
    """The result of `publish_site`."""

    changes: AccessListDiff | None = None  # imported from the directories and the roster
    warnings: list[str] = field(default_factory=list)
    # Import, row and training errors. The access list is sent to the doors regardless.
    error_message: str | None = None
    door_results: list[DoorSyncResult] = field(default_factory=list)


def publish_site(site: Site, *, replace: bool = False, train: bool = True) -> PublishResult:
    """Import the directories and roster, retrain stale bundles if `train`, and update the doors.

    `replace` overwrites a door's access list even if its revision history has diverged.
    """
    result = PublishResult()
    try:
        import_result = refresh_site(site)
        result.changes = import_result.changes
        if import_result.rejected_rows:
            result.error_message = format_rejected_rows(import_result.rejected_rows)
        if train:
            if list_stale_outputs(site):
                doors.push_access_list(site)
            result.warnings = train_stale_bundles(site)
    except (EdgefaceError, OSError) as error:
        result.error_message = str(error)
    result.error_message = result.error_message or site.describe_write_conflict()
    result.door_results = doors.update_doors(site, replace=replace)
    return result


def finish_pending_erasures(site: Site) -> list[str]:
    """Remove the files left by interrupted erasures at `site`, and return the failures."""
    warnings = []
    if pending_ids := [
        erasure.id for erasure in site.read_snapshot().erasures.values() if erasure.pending_name
    ]:
        with site.acquire_work_lock():
            warnings += [
                failure
                for person_id in pending_ids
                for failure in file_erasure.remove_person_files(site, person_id).failures
            ]
    return warnings


def train_stale_bundles(site: Site) -> list[str]:
    """Finish interrupted erasures at `site`, retrain its stale bundles, and return the warnings."""
    warnings = finish_pending_erasures(site)
    for output in list_stale_outputs(site):
        from edgeface.site.training import train_site

        warnings += train_site(site, output).warnings
    return warnings
