"""edgeface enrol: add a person from photos, a video or a camera."""

import argparse
import contextlib
import time
from collections.abc import Generator
from pathlib import Path

from msgspec.structs import replace

from edgeface.cli.common import prompts
from edgeface.cli.common.door_results import print_door_results
from edgeface.cli.common.output import print_stderr, print_text
from edgeface.cli.common.scope import add_photos_argument
from edgeface.cli.common.site import parse_names_argument
from edgeface.common.arrays import Array
from edgeface.common.errors import EdgefaceError, OperationFailedError, UsageError
from edgeface.common.photo_directory import ConsentRecord, list_person_directories
from edgeface.config.camera import CameraConfig
from edgeface.config.schema import Config
from edgeface.drivers.capture import request_camera_permission
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.protocol.client.connection import validate_address
from edgeface.protocol.client.door_camera import stream_frames
from edgeface.service import hardware
from edgeface.site import doors, enrolment, people, training
from edgeface.site.bundles import list_outputs_to_train
from edgeface.site.directory_import import import_person_directories
from edgeface.site.image_evaluation import EnrolmentImageEvaluator
from edgeface.site.site_discovery import (
    get_default_photo_directory,
    open_site,
    select_photo_directory,
)
from edgeface.site.source_import import load_roster_file
from edgeface.site.unused_credentials import describe_unused_credentials
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import BundleOutput

_FIRST_FRAME_TIMEOUT_SECONDS = 40.0  # camera initialisation is slow on Windows
_FRAME_TIMEOUT_SECONDS = 12.0
_MAX_LISTED_NAMES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface enrol` to `parser`."""
    parser.usage = "%(prog)s NAME (SOURCE ... | --camera [CAMERA] | --at DOOR) [options]"
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "sources", nargs="*", type=Path, metavar="SOURCE", help="photos, directories or videos"
    )
    camera_group = parser.add_mutually_exclusive_group()
    camera_group.add_argument(
        "--camera",
        nargs="?",
        const="0",
        help="use a local camera: an index, a device path, a stream URL or 'ribbon'",
    )
    camera_group.add_argument("--at", metavar="DOOR", help="use the camera of a running door")
    parser.add_argument(
        "--consent", action="store_true", help="confirm that the person has consented"
    )
    parser.add_argument("--consent-note", metavar="TEXT", help="record how consent was given")
    parser.add_argument(
        "--groups",
        type=parse_names_argument,
        metavar="A,B",
        help="assign the person to these groups",
    )
    parser.add_argument(
        "--allow-duplicate-face",
        action="store_true",
        help="enrol a face that matches another member, such as an identical twin. "
        + enrolment.DUPLICATE_FACE_CONSEQUENCE,
    )
    add_photos_argument(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="BUNDLE", help="default: the most recent bundle"
    )
    parser.add_argument("--recipe", metavar="NAME", help="default: the previous recipe, or deep")
    parser.add_argument("--target", metavar="PROFILE", help="default: the previous target")
    follow_up_group = parser.add_mutually_exclusive_group()
    follow_up_group.add_argument(
        "--no-train", action="store_true", help="add the images without training"
    )
    follow_up_group.add_argument(
        "--deploy", nargs="*", metavar="DOOR", help="deploy to the site's doors and to these"
    )


def run_command(args: argparse.Namespace) -> int:
    """Enrol `args.name`, then train and deploy per `args`. Return 1 on a door or roster error."""
    if not args.sources and args.camera is None and args.at is None:
        raise UsageError(
            "an image source is required: SOURCE (photos or a video), --camera or --at DOOR"
        )
    site = open_site(
        select_photo_directory(args.photos, create=True), get_command_actor(), bundle=args.output
    )
    person_directory, outputs = (
        enrolment.resolve_person_directory(site, args.name),
        _resolve_outputs(site, args),
    )
    addresses = _resolve_door_addresses(site, args.deploy)
    if args.photos is None:
        _confirm_other_people(site, person_directory.name, is_deploying=bool(addresses))
    consent = _obtain_consent(site, person_directory, args)
    if not args.no_train:
        _validate_site_import(site, person_directory.name)
    evaluator = EnrolmentImageEvaluator(outputs[0].options)
    images = evaluator.load_images(args.sources)
    if args.camera is not None or args.at:
        with contextlib.closing(
            stream_frames(args.at) if args.at else _stream_local_camera(args.camera)
        ) as frames:
            images += evaluator.capture_images(frames)
    edit = None if args.groups is None else people.PersonEdit(groups=args.groups)
    try:
        result = enrolment.enrol_person(
            site,
            args.name,
            images,
            consent,
            edit,
            evaluator,
            allow_duplicate_face=args.allow_duplicate_face,
        )
    except enrolment.DuplicateFaceError as error:
        if error.member.revoked:
            raise
        hint = (
            "\nFor an identical twin, add --allow-duplicate-face. "
            + enrolment.DUPLICATE_FACE_CONSEQUENCE
        )
        raise enrolment.DuplicateFaceError(error.member, person_directory.name, hint) from None
    for origin, reason in result.skipped_images:
        print_stderr(f"skipped {origin!r}: {reason}")
    image_count, name = result.added_count, result.person.name
    print_text(
        f"{name}: {image_count} new image{'' if image_count == 1 else 's'} in {person_directory}"
    )
    # Train the oldest bundle first, to preserve the order by training time.
    training_results = [
        _train_output(site, output) for output in reversed(outputs) if not args.no_train
    ]
    snapshot = site.read_snapshot()
    if denial_reason := snapshot.get_denial_reason(people.find_person(snapshot, result.person.id)):
        print_text(f"ACCESS DENIED for {name}: {denial_reason}")
    for warning in describe_unused_credentials(snapshot, snapshot.people[result.person.id]):
        print_stderr(f"warning: {warning}")
    if not addresses and not args.no_train:
        bundle_path = site.resolve_stored_path(outputs[0].path)
        print_text(f"not deployed yet; run: edgeface deploy {bundle_path} [DOOR...]")
    doors.cancel_deletions(site, args.deploy or ())
    exit_status = print_door_results(doors.update_doors(site, addresses))
    return 1 if any(trained.rejected_rows for trained in training_results) else exit_status


def _train_output(site: Site, output: BundleOutput) -> training.TrainingResult:
    try:
        training_result = training.train_site(site, output)
    except EdgefaceError as error:
        raise OperationFailedError(
            f"{error}\nThe images are saved: fix this error, then train", bundle=output.path
        ) from error
    for warning in training_result.warnings:
        print_stderr(f"warning: {warning}")
    names = [person.name for person in training_result.manifest.people]
    print_text(f"trained {training_result.bundle} on {_format_names(names)}")
    # `changes` includes other people's changes in the photo directory, which are deployed too.
    for line in training_result.changes.format_lines():
        print_text(line)
    return training_result


def _validate_site_import(site: Site, name: str) -> None:
    """Dry-run the import of `site` for person `name`, to raise errors before camera capture."""
    load_roster_file(site, site.read_snapshot().settings)
    with site.open_transaction(dry_run=True) as transaction:
        if not transaction.snapshot.find_person_by_name(name):
            people.add_person_in_transaction(transaction, name)
        import_person_directories(transaction, site.photo_directory)


def _resolve_outputs(site: Site, args: argparse.Namespace) -> list[BundleOutput]:
    """Return the validated bundle outputs of `site`, newest first, with `args` options applied."""
    snapshot = site.read_snapshot()
    outputs = list_outputs_to_train(site, snapshot)
    if args.output:
        stored_path = site.build_stored_path(args.output)
        inherited_options = training.inherit_security_options(site, stored_path, outputs[0].options)
        outputs = [snapshot.outputs.get(stored_path, BundleOutput(stored_path, inherited_options))]
    option_overrides = {key: value for key in ("recipe", "target") if (value := getattr(args, key))}
    if option_overrides and len(outputs) > 1:
        raise UsageError(
            f"{len(outputs)} bundles are in use; select the one to change with -o "
            f"to apply --{' and --'.join(option_overrides)}"
        )
    outputs = [
        replace(output, options=replace(output.options, **option_overrides)) for output in outputs
    ]
    for output in outputs:
        training.validate_training_request(site, output)
    return outputs


def _resolve_door_addresses(site: Site, requested_addresses: list[str] | None) -> list[str]:
    """Return the addresses to deploy to; none if `requested_addresses` (--deploy) is None."""
    if requested_addresses is None:
        return []
    if not (
        addresses := [*map(validate_address, requested_addresses), *site.read_snapshot().doors]
    ):
        raise UsageError(
            f"the site at {site.photo_directory} has no doors yet; "
            "specify one, as in --deploy pi@door"
        )
    return addresses


def _confirm_other_people(site: Site, name: str, *, is_deploying: bool) -> None:
    """Ask before the first deploy of a `site` that was selected implicitly, and may be a test.

    Raise UsageError unless the admin confirms access for the people other than `name`.
    """
    snapshot, directory = site.read_snapshot(), site.photo_directory
    if directory in (Path.cwd().resolve(), get_default_photo_directory().resolve()) or any(
        door.revision_number for door in snapshot.doors.values() if not door.is_deleted
    ):
        return
    names = {path.name for path in list_person_directories(directory)}
    names |= {person.name for person in snapshot.people.values()}
    if not (other_names := sorted(names - {name})):
        return
    description = f"{directory} has never been deployed, and also has {_format_names(other_names)}"
    if not is_deploying:
        print_stderr(f"warning: {description}; --photos DIR selects another site")
    elif not prompts.prompt_confirmation(f"{description}. May they enter too?"):
        raise UsageError(
            f"{description}. If they may enter too, add --photos {directory}; otherwise start a "
            "new site with --photos NEW_DIR",
            photo_directory=directory,
        )


def _format_names(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MAX_LISTED_NAMES else f"{len(names)} people"


def _obtain_consent(site: Site, person_directory: Path, args: argparse.Namespace) -> ConsentRecord:
    """Return the consent recorded in `person_directory`, or obtain and return a new record."""
    if (
        existing_consent := enrolment.read_given_consent(person_directory)
    ) and not args.consent_note:
        return existing_consent
    question = (
        f"Has {person_directory.name!r} agreed to their face being stored "
        "and used to open the door?"
    )
    if not (args.consent or args.consent_note or prompts.prompt_confirmation(question)):
        raise UsageError(
            f"enrolment requires consent; once {person_directory.name!r} has agreed, add --consent"
        )
    return enrolment.create_consent(site, args.consent_note)


def _stream_local_camera(source: str) -> Generator[Array]:
    """Yield images from the local camera `source` until it ends; raise on failure or timeout."""
    try:
        camera_config = CameraConfig(source=source)
    except ValueError as error:
        raise UsageError(f"invalid --camera: {error}") from None
    if camera_config.source_type == "usb":
        request_camera_permission(camera_config.source)
    with contextlib.closing(
        hardware.open_camera(Config(camera=camera_config), stop_at_end=True)
    ) as camera:
        deadline = time.monotonic() + _FIRST_FRAME_TIMEOUT_SECONDS
        while not camera.has_ended and time.monotonic() < deadline:
            if frame := camera.read_latest_frame():
                yield frame.get_pixels()
                deadline = time.monotonic() + _FRAME_TIMEOUT_SECONDS
            time.sleep(0.02)
        if camera.last_error or not camera.has_ended:
            raise HardwareError(
                f"no frames from the camera: {camera.last_error or 'timed out'}; "
                f"if a door is using this {camera_config.source_type} camera, use --at local"
            )
