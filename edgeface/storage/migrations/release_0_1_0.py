"""Builds the first site snapshot from the bundles and data files of release 0.1.0."""

import os
from pathlib import Path

import msgspec

from edgeface.bundle.archive import try_read_manifest
from edgeface.bundle.manifest import Manifest, derive_legacy_person_id
from edgeface.common.errors import InvalidFileError, InvalidStateError
from edgeface.common.files import get_data_dir
from edgeface.common.photo_directory import list_subdirectories
from edgeface.protocol.client.known_doors import load_known_doors
from edgeface.storage.site.database import Site
from edgeface.storage.site.markers import hash_directory_name
from edgeface.storage.site.records import (
    AccessAttributes,
    BundleOutput,
    DoorRecord,
    ErasureRecord,
    PersonRecord,
    SiteSettings,
    SiteSnapshot,
    TrainingOptions,
)


class _LegacyTrainingOptions(msgspec.Struct):
    recipe: str
    target: str | None
    false_accept: float
    strangers: str | None
    cropped: bool
    seed: int
    roster: str | None


class _LegacyTrainingRun(msgspec.Struct):
    bundle: str
    photos: str
    options: _LegacyTrainingOptions
    release: int


def list_legacy_photo_directories() -> list[Path]:
    """Return the photo directories of 0.1.0 training runs whose bundle still exists."""
    return [
        Path(training.photos).resolve()
        for training in _load_legacy_trainings()
        if Path(training.bundle).exists()
    ]


def build_initial_snapshot(
    site: Site, bundle: Path | None, selected_roster: Path | None
) -> tuple[SiteSnapshot, Manifest | None]:
    """Return the first snapshot, and the manifest of the last 0.1.0 training run, if any.

    `bundle` may be an output of that run. `selected_roster` is the value of `train --roster`.
    """
    snapshot = SiteSnapshot(SiteSettings(os.urandom(8).hex()))
    trainings = [
        training
        for training in _load_legacy_trainings()
        if Path(training.photos).resolve() == site.photo_directory
    ]
    roster_by_bundle = {}
    for training in reversed(trainings):
        options = msgspec.structs.asdict(training.options)
        roster, impostor_directory = options.pop("roster"), options.pop("strangers")
        path = site.build_stored_path(Path(training.bundle))
        roster_by_bundle[path] = roster and site.build_stored_path(Path(roster))
        impostor_directory = impostor_directory and site.build_stored_path(Path(impostor_directory))
        snapshot.outputs[path] = BundleOutput(
            path, TrainingOptions(**options, strangers=impostor_directory), 0, training.release
        )
    _migrate_doors(site, snapshot)
    active_paths = [output.path for output in snapshot.list_active_outputs()]
    has_multiple_rosters = (
        len(active_rosters := {roster_by_bundle[path] for path in active_paths}) > 1
    )
    if has_multiple_rosters and (
        not selected_roster or site.build_stored_path(selected_roster) in active_rosters
    ):
        raise InvalidStateError(
            f"the bundles of {site.photo_directory} were trained with {len(active_rosters)} "
            "different rosters, but a site has only one. Merge them into a new file with a "
            "`doors` column, and select it with `train --roster FILE`",
            photo_directory=site.photo_directory,
        )
    bundle_paths = [*map(site.resolve_stored_path, active_paths), *([bundle] if bundle else [])]
    manifest = next(
        (
            candidate
            for candidate in map(try_read_manifest, bundle_paths)
            if candidate and _is_legacy_site_bundle(site, candidate)
        ),
        None,
    )
    roster = (
        roster_by_bundle[active_paths[0]] if active_paths and not has_multiple_rosters else None
    )
    if manifest is None:
        snapshot.settings = SiteSettings(snapshot.settings.site, roster)
        return snapshot, None
    _migrate_people(site, snapshot, manifest, roster)
    if bundle and not trainings:
        manifest_options = TrainingOptions(
            manifest.recipe, manifest.target, manifest.false_accept, None, manifest.cropped
        )
        snapshot.outputs[site.build_stored_path(bundle)] = BundleOutput(
            site.build_stored_path(bundle), manifest_options
        )
    return snapshot, manifest


def _is_legacy_site_bundle(site: Site, manifest: Manifest) -> bool:
    directory_hashes = set(map(hash_directory_name, list_subdirectories(site.photo_directory)))
    is_legacy = manifest.access.site is None
    return is_legacy and any(person.id in directory_hashes for person in manifest.people)


def _migrate_doors(site: Site, snapshot: SiteSnapshot) -> None:
    """Add to `snapshot` the doors that run the bundles of `site`, or copies of them."""
    other_site_bundles = {Path(training.bundle).resolve() for training in _load_legacy_trainings()}
    other_site_bundles -= set(map(site.resolve_stored_path, snapshot.outputs))
    for address, known_door in load_known_doors().items() if snapshot.outputs else ():
        bundle = known_door.bundle and site.build_stored_path(Path(known_door.bundle))
        if bundle not in snapshot.outputs and other_site_bundles:
            copy_path = (
                known_door.bundle
                and Path(known_door.bundle) not in other_site_bundles
                and Path(known_door.bundle)
            )
            if not (
                copy_path
                and (manifest := try_read_manifest(copy_path))
                and _is_legacy_site_bundle(site, manifest)
            ):
                continue
        snapshot.doors[address] = DoorRecord(
            address, bundle=bundle, erasures=dict(known_door.erasures)
        )
        snapshot.erasures |= {
            person_id: ErasureRecord(person_id, (person_id,)) for person_id in known_door.erasures
        }


def _migrate_people(
    site: Site, snapshot: SiteSnapshot, manifest: Manifest, roster: str | None
) -> None:
    """Add the people in `manifest` to `snapshot` unchanged, as the next diff's baseline."""
    directory_names = {
        hash_directory_name(directory): directory.name
        for directory in list_subdirectories(site.photo_directory)
    }
    photo_counts = {person.id: person.photos for person in manifest.people}
    members = [member for member in manifest.access.members if member.id not in snapshot.erasures]
    column_usage = {
        "card": any(member.card for member in members),
        "schedule": any(member.schedule for member in members),
        "expires": any(member.last_day for member in members),
    }
    roster_file_names = [
        path.name for path in site.photo_directory.iterdir() if path.name.lower() == "roster.csv"
    ]
    if any(column_usage.values()):  # these values imply a roster, even if its file is missing
        roster = roster or next(iter(roster_file_names), "roster.csv")
    columns = tuple(column for column, is_used in column_usage.items() if is_used)
    snapshot.settings = SiteSettings(snapshot.settings.site, roster, columns)
    for member in members:
        roster_attributes = (
            AccessAttributes(member.card, member.schedule, last_day=member.last_day)
            if roster
            else None
        )
        snapshot.people[member.id] = PersonRecord(
            member.id,
            member.name,
            directory_names.get(derive_legacy_person_id(member.name)),
            photo_counts[member.id],
            is_authorized=True,
            roster_attributes=roster_attributes,
        )


def _load_legacy_trainings() -> list[_LegacyTrainingRun]:
    """Return the 0.1.0 training runs, newest first."""
    trainings = []
    for path in (get_data_dir() / "trained").glob("*.json"):
        try:
            trainings.append(msgspec.json.decode(path.read_bytes(), type=_LegacyTrainingRun))
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InvalidFileError(
                f"training record {path} is corrupt ({error}); delete it", path=path
            ) from error
    return sorted(trainings, key=lambda training: -training.release)
