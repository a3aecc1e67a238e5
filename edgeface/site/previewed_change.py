"""Previews a site change, and commits it only if the site is unmodified (optimistic locking)."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from edgeface.site.people import ConflictError
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import SiteSnapshot

# (revision id, door names by id). Doors are included because a new door extends `doors="all"`.
type _SiteVersion = tuple[str, dict[str, str]]


class SiteChangedError(ConflictError):
    """The site's access rights or doors changed after a preview."""


@dataclass(frozen=True)
class PreviewedChange[Result]:
    """The `result` that `apply_change` returned for a copy of the site at `version`."""

    apply_change: Callable[[Site], Result]
    result: Result
    version: _SiteVersion

    def is_current(self, snapshot: SiteSnapshot) -> bool:
        """Return whether `snapshot` has the access rights and doors that were previewed."""
        return _get_version(snapshot) == self.version

    def commit(self, site: Site) -> Result:
        """Apply the change to `site`. Raise SiteChangedError if the preview is out of date.

        Each transaction of `apply_change` checks `version` under the write lock.
        """
        return self.apply_change(
            _VersionCheckedSite(
                site.photo_directory, site.state_dir, site.actor, versions=[self.version]
            )
        )


def compute_preview[Result](
    site: Site, snapshot: SiteSnapshot, apply_change: Callable[[Site], Result]
) -> PreviewedChange[Result]:
    """Run `apply_change` on an in-memory copy of `site`, with the constraints of `preview_change`.

    `snapshot` is an earlier `site.read_snapshot()`, and determines the preview's `version`.
    """
    with site.open_preview() as preview_site:
        return PreviewedChange(apply_change, apply_change(preview_site), _get_version(snapshot))


@dataclass(frozen=True)
class _VersionCheckedSite(Site):
    """A site whose transactions require version `versions[-1]`, and append the version saved."""

    versions: list[_SiteVersion] = field(default_factory=list)

    @contextlib.contextmanager
    def open_transaction(self, *, dry_run: bool = False) -> Iterator[SiteTransaction]:
        with super().open_transaction(dry_run=dry_run) as transaction:
            if (version := _get_version(transaction.snapshot)) != self.versions[-1]:
                raise SiteChangedError(
                    f"the site changed after the preview: "
                    f"expected revision {self.versions[-1][0]}, got {version[0]}"
                )
            yield transaction
        if not dry_run:
            self.versions.append(_get_version(transaction.snapshot))


def _get_version(snapshot: SiteSnapshot) -> _SiteVersion:
    return snapshot.history[0], dict(snapshot.door_names)
