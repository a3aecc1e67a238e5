"""Enrolment from rotated photos without EXIF orientation, probed with equally rotated impostors."""

import cv2

from edgeface.train.binomial_rates import BinomialRate
from edgeface.vision.image import read_photo, walk_files
from edgeface.vision.orientation import rotate_image
from tools.protocols.commands import (
    compute_rate,
    identify_photos,
    list_photos_by_person,
    run_edgeface,
    train_bundle,
)

ROTATION_DEGREES = (90, 180, 270)
MEMBER_COUNT, IMPOSTOR_COUNT, LFW_IMAGE_CENTRE = 12, 200, (125, 125)


def write_rotated_copies(paths, degrees, output_directory):
    """Write copies of `paths` rotated by `degrees`, and return their paths."""
    output_directory.mkdir(parents=True)
    output_paths = [output_directory / f"{index:04}.png" for index in range(len(paths))]
    for path, output_path in zip(paths, output_paths, strict=True):
        cv2.imwrite(str(output_path), rotate_image(read_photo(path).pixels, degrees))
    return output_paths


def run_protocol(context):
    """Evaluate rotated photos and a rotated camera at each angle."""
    for degrees in ROTATION_DEGREES:
        work_directory = context.work_directory / f"turned-{degrees}"
        evaluate_rotated_photos(context, degrees, work_directory / "photos")
        evaluate_rotated_camera(context, degrees, work_directory / "camera")


def evaluate_rotated_photos(context, degrees, work_directory):
    """Print the accept rates of rotated impostors and of upright members."""
    people = dict(
        list(list_photos_by_person(context.data_directory / "lfw/members").items())[:MEMBER_COUNT]
    )
    enrolled = {
        name: write_rotated_copies(paths[:3], degrees, work_directory / name)
        for name, paths in people.items()
    }
    bundle = train_bundle(work_directory, enrolled, "--recipe", context.recipe)
    impostor_paths = list(walk_files(context.data_directory / "lfw/strangers"))[-IMPOSTOR_COUNT:]
    impostor_faces = identify_photos(
        bundle,
        write_rotated_copies(impostor_paths, degrees, work_directory / "strangers"),
        LFW_IMAGE_CENTRE,
    )
    member_faces = identify_photos(
        bundle, [paths[3] for paths in people.values()], LFW_IMAGE_CENTRE
    )
    true_accepts = [face["person"] == name for name, face in zip(people, member_faces, strict=True)]
    print(
        f"photos at {degrees}, strangers accepted:",
        compute_rate([bool(face["person"]) for face in impostor_faces]),
    )
    print(f"photos at {degrees}, upright members accepted:", compute_rate(true_accepts), flush=True)


def evaluate_rotated_camera(context, degrees, work_directory):
    """Print the impostor unlock rate without liveness, enrolling every second person alone."""
    clips = {
        clip: write_rotated_copies(
            list(walk_files(clip)), degrees, work_directory / clip.parent.name / clip.name
        )
        for clip in sorted((context.data_directory / "nuaa/live").glob("*/*"))
    }
    unlock_count = presentation_count = 0
    for member in list({clip.parent: clip for clip in clips}.values())[::2]:
        bundle = train_bundle(
            work_directory, {"member": clips[member][:5]}, "--recipe", context.recipe
        )
        impostor_clips = [
            paths[0].parent for clip, paths in clips.items() if clip.parent != member.parent
        ]
        decisions = run_edgeface("replay", bundle, *impostor_clips, "--no-liveness", "--json")
        unlock_count += len(
            {decision["source"] for decision in decisions if decision["action"] == "unlock"}
        )
        presentation_count += len(impostor_clips)
    print(
        f"camera at {degrees}, impostor presentations that unlock:",
        BinomialRate(unlock_count, presentation_count),
        flush=True,
    )
