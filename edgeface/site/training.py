"""Trains a site: imports its directories and roster, fits a model, and writes the bundle."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.bundle.archive import MAGIC, parse_bundle
from edgeface.bundle.manifest import Manifest
from edgeface.common.errors import (
    InvalidFileError,
    InvalidStateError,
    LimitExceededError,
    MissingResourceError,
    UsageError,
)
from edgeface.common.files import write_private_file
from edgeface.common.photo_directory import list_top_level_files
from edgeface.common.sizes import parse_size
from edgeface.site import file_erasure, training_history
from edgeface.site.bundles import compute_photo_digest, get_report_path
from edgeface.site.membership_entry import RejectedRow, format_rejected_rows
from edgeface.site.roster import DEFAULT_LIST_FORMAT
from edgeface.site.site_discovery import open_site, register_site
from edgeface.site.source_import import TABLE_SUFFIXES, RosterChoice, refresh_site
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.site import access_list_builder
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import BundleOutput, ListFormat, SiteSnapshot, TrainingOptions
from edgeface.train.dataset.selection import SkippedFile
from edgeface.train.dataset.subjects import validate_person_count
from edgeface.train.report.html_report import check_report_path
from edgeface.train.trainer import (
    SizeBudget,
    TrainedModel,
    build_search_settings,
    fit_model,
    validate_training_options,
)

StrPath = str | os.PathLike[str]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """The files that a training run wrote, and its warnings and access changes."""

    bundle: Path
    manifest: Manifest
    size: int  # bundle size in bytes
    report: Path
    left_out: list[SkippedFile]
    warnings: list[str]
    changes: AccessListDiff  # access changes since the previous training run
    shut_out: dict[str, str]  # denial reason by name, for non-revoked people with photos
    rejected_rows: list[RejectedRow]  # rejected roster rows, also described in `warnings`


def train_bundle(
    photos: StrPath,
    output: StrPath,
    *,
    recipe: str = "deep",
    target: str | None = None,
    false_accept: float | None = None,
    strangers: StrPath | Literal[False] | None = None,
    cropped: bool = False,
    seed: int = 0,
    max_size: int | str | None = None,
    search: str = "default",
    search_budget: int | None = None,
    roster: StrPath | Literal[False] | None = None,
    list_format: ListFormat = DEFAULT_LIST_FORMAT,
    listed: bool = True,
    new_site: bool = False,
) -> TrainingResult:
    """Train on `photos`, one directory per person, and write the bundle and its report.

    `roster`, `strangers`, `list_format` and a `false_accept` rate stricter than 0.001 persist
    across runs; False clears `roster` or `strangers`. Unless `listed` is set, other commands need
    `--photos` to find the site. `max_size` limits the bundle file, in bytes or as in "40KB".
    `search_budget` is the number of evaluations per search; None is each search's default.
    """
    roster_choice = roster if roster is None or roster is False else Path(roster)
    site = open_site(
        Path(photos),
        get_command_actor(),
        should_register=False,
        bundle=Path(output),
        roster=roster_choice,
        new_site=new_site,
    )
    path = site.build_stored_path(Path(output))
    options = TrainingOptions(
        recipe,
        target,
        cropped=cropped,
        seed=seed,
        max_size=None if max_size is None else parse_size(str(max_size)),
        search=search,
        search_budget=search_budget,
    )
    options = inherit_security_options(site, path, options, false_accept, strangers)
    if roster_choice:
        _reject_second_roster(site, path, roster_choice)
    result = train_site(site, BundleOutput(path, options), roster_choice, list_format)
    if listed:
        register_site(site)
    return result


def _reject_second_roster(site: Site, stored_bundle_path: str, roster: Path) -> None:
    """Raise InvalidStateError if `roster` would replace the roster of another bundle of `site`."""
    snapshot = site.read_snapshot()
    current_roster, newest_paths = (
        snapshot.settings.roster,
        [output.path for output in snapshot.list_outputs_newest_first()[:1]],
    )
    is_second_roster = (
        current_roster
        and current_roster != site.build_stored_path(roster)
        and site.resolve_stored_path(current_roster).exists()
    )
    if is_second_roster and newest_paths and newest_paths != [stored_bundle_path]:
        raise InvalidStateError(
            "a site has one roster for all its doors, currently "
            f"{site.resolve_stored_path(current_roster or '')}, got {roster}. Merge the two with a "
            "`doors` column; or, to switch rosters, move the current file first",
            roster=roster,
        )


def inherit_security_options(
    site: Site,
    stored_path: str,
    options: TrainingOptions,
    false_accept: float | None = None,
    strangers: StrPath | Literal[False] | None = None,
) -> TrainingOptions:
    """Return `options` with `false_accept` and `strangers` set, inheriting those that are None.

    Omitting an option never weakens security. A new bundle inherits from the site's other bundles.
    """
    snapshot = site.read_snapshot()
    outputs = (
        [snapshot.outputs[stored_path]]
        if stored_path in snapshot.outputs
        else snapshot.list_outputs_newest_first()
    )
    previous_options = [output.options for output in outputs]
    if false_accept is None:
        false_accept = min(candidate.false_accept for candidate in (options, *previous_options))
        if false_accept < options.false_accept:
            log.info("the false-accept rate stays at %g", false_accept)
    if strangers is None:
        impostor_directory = next(
            (candidate.strangers for candidate in previous_options if candidate.strangers), None
        )
    else:
        impostor_directory = None if strangers is False else site.build_stored_path(Path(strangers))
    return replace(options, false_accept=false_accept, strangers=impostor_directory)


def train_site(
    site: Site,
    output: BundleOutput,
    roster: RosterChoice = None,
    list_format: ListFormat = DEFAULT_LIST_FORMAT,
) -> TrainingResult:
    """Train `output`. Its access list includes the changes made while the model was fitted."""
    bundle_path = site.resolve_stored_path(output.path)
    validate_training_request(site, output)
    with site.acquire_work_lock():
        while True:
            rejected_rows = refresh_site(site, roster, list_format).rejected_rows
            photo_digest = compute_photo_digest(site, snapshot := site.read_snapshot())
            trained_model = _fit_site_model(site, snapshot, output.options)
            with site.open_transaction() as transaction:
                # Retry if a person was erased during fitting, so that the bundle excludes them.
                if all(
                    person.id in transaction.snapshot.people
                    for person in trained_model.manifest.people
                ):
                    _record_training(transaction, output, trained_model)
                    break
        snapshot, access_list = (
            transaction.snapshot,
            access_list_builder.build_access_list(transaction.snapshot),
        )
        content = trained_model.build_bundle(access_list, _collect_consent_dates(snapshot))
        if (max_size := output.options.max_size) and len(content) > max_size:
            raise LimitExceededError(
                f"the access list grew during training, so the bundle has {len(content):,} bytes "
                f"and the limit is {max_size:,}; train again",
                limit=max_size,
                size=len(content),
            )
        # Validate the bundle as a door would, before writing any file.
        bundle = parse_bundle(content)
        warnings = trained_model.collect_warnings(bundle)
        report_html = trained_model.render_report(bundle, warnings)
        write_private_file(bundle_path, content)
        write_private_file(get_report_path(bundle_path), report_html)
        with site.open_transaction() as transaction:
            previous_records = transaction.read_training_records()
            mismatched_ids = {
                person.id for person in snapshot.people.values() if person.has_face_mismatch
            }
            training_records = training_history.build_training_records(
                trained_model.reference_manifest, access_list, previous_records, mismatched_ids
            )
            transaction.write_training_records(
                {
                    person_id: training_record
                    for person_id, training_record in training_records.items()
                    if person_id in transaction.snapshot.people
                }
            )
            transaction.snapshot.outputs[output.path] = replace(
                output,
                revision_number=access_list.number,
                release=bundle.manifest.release,
                photo_digest=photo_digest,
            )
        # Finish interrupted erasures. An erasure started during this run deletes files once the
        # work lock is released.
        for erasure in snapshot.erasures.values():
            if erasure.pending_name:
                warnings += file_erasure.remove_person_files(site, erasure.id).failures
    if rejected_rows:
        warnings += format_rejected_rows(rejected_rows).splitlines()
    changes = training_history.compute_diff_since_training(previous_records, access_list)
    return TrainingResult(
        bundle_path,
        bundle.manifest,
        bundle.size_bytes,
        get_report_path(bundle_path),
        trained_model.skipped_files,
        warnings,
        changes,
        _collect_denial_reasons(snapshot),
        rejected_rows,
    )


def validate_training_request(site: Site, output: BundleOutput) -> None:
    """Validate the options and paths of `output` before training starts."""
    path, options = site.resolve_stored_path(output.path), output.options
    validate_training_options(options.recipe, options.target, options.false_accept, options.seed)
    build_search_settings(options.search, options.search_budget, options.seed)
    if path.is_dir() or path.suffix.lower() == ".html":
        raise UsageError(
            f"invalid bundle path {path}; give a file name such as door.edgeface", path=path
        )
    if path.exists() and not _is_bundle_or_empty(path):
        raise InvalidFileError(
            f"output path {path} exists and is not a bundle, so it is not overwritten", path=path
        )
    check_report_path(get_report_path(path))
    if options.strangers and not site.resolve_stored_path(options.strangers).is_dir():
        raise MissingResourceError(
            f"the impostor photo path {site.resolve_stored_path(options.strangers)} is not a "
            "directory; specify one with `train --strangers DIR`, or use `--no-strangers`",
            path=options.strangers,
        )


def _fit_site_model(site: Site, snapshot: SiteSnapshot, options: TrainingOptions) -> TrainedModel:
    """Fit a model for `site` to the people in `snapshot`, using `options`.

    Revoked and unlisted people are included, to be recognised and denied.
    """
    people = sorted(snapshot.people.values(), key=lambda person: person.name)
    if names := [person.name for person in people if person.is_awaiting_photos]:
        raise InvalidStateError(
            f"only the doors have the faces of {', '.join(names[:20])}, which a new bundle would "
            "lose. Restore their photos, enrol or revoke them, or run "
            "`edgeface recover DOOR --drop-missing-faces`",
            names=names,
        )
    directories = {
        person.name: site.photo_directory / person.directory_name
        for person in people
        if person.directory_name
    }
    validate_person_count(site.photo_directory, len(directories))
    top_level_files = list_top_level_files(site.photo_directory)
    size_budget = None
    if options.max_size:
        access_list = access_list_builder.build_access_list(snapshot)
        size_budget = SizeBudget(options.max_size, access_list, _collect_consent_dates(snapshot))
    return fit_model(
        directories,
        {person.name: person.id for person in people},
        recipe=options.recipe,
        target=options.target,
        false_accept_rate=options.false_accept,
        impostor_directory=site.resolve_stored_path(options.strangers)
        if options.strangers
        else None,
        cropped=options.cropped,
        settings=build_search_settings(options.search, options.search_budget, options.seed),
        size_budget=size_budget,
        unassigned_files=[
            path for path in top_level_files if path.suffix.lower() not in TABLE_SUFFIXES
        ],
    )


def _record_training(
    transaction: SiteTransaction, output: BundleOutput, trained_model: TrainedModel
) -> None:
    """Record `output` before its bundle is written, so that a concurrent erasure includes it."""
    snapshot, manifest = transaction.snapshot, trained_model.reference_manifest
    same_person_threshold = max(
        trained_model.reference_population.same_person_threshold, manifest.gallery.threshold
    )
    training_history.quarantine_changed_faces(
        transaction, manifest, manifest.gallery.same_face_threshold
    )
    training_history.quarantine_duplicate_identities(transaction, manifest, same_person_threshold)
    strict_threshold = trained_model.reference_population.strict_same_person_threshold
    training_history.record_duplicate_faces(
        transaction, manifest, max(same_person_threshold, strict_threshold)
    )
    for person in manifest.people:
        transaction.update_person(snapshot.people[person.id], photo_count=person.photos)
    previous_output = snapshot.outputs.get(output.path, BundleOutput(output.path))
    snapshot.outputs[output.path] = replace(
        previous_output, options=output.options, photo_digest=None
    )
    transaction.append_journal_entry("train", detail=output.options.recipe)
    transaction.save_snapshot(force_revision=True)


def _collect_consent_dates(snapshot: SiteSnapshot) -> dict[str, str]:
    return {
        person.id: person.consent.isoformat()
        for person in snapshot.people.values()
        if person.consent
    }


def _collect_denial_reasons(snapshot: SiteSnapshot) -> dict[str, str]:
    people = [
        person
        for person in snapshot.people.values()
        if person.directory_name and not person.revoked
    ]
    return {
        person.name: reason for person in people if (reason := snapshot.get_denial_reason(person))
    }


def _is_bundle_or_empty(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(MAGIC)) in (MAGIC, b"")
