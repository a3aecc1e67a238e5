"""Print and screen attacks against the default configuration, with bona fide presentations."""

from collections import Counter

import numpy as np

from edgeface.train.binomial_rates import BinomialRate
from edgeface.vision.image import read_photo, walk_files
from edgeface.vision.recordings import read_recording
from edgeface.vision.synthetic_frames import generate_jittered_frames, simulate_capture, write_clip
from tools.protocols.commands import list_photos_by_person, run_edgeface, train_bundle

CLIPS_PER_PHOTO = 8


def run_protocol(data_directory, work_directory):
    """Print the unlock rates for the NUAA and MSU data sets."""
    clips = {
        person.name: list_subdirectories(person)
        for person in list_subdirectories(data_directory / "nuaa/live")
    }
    bundle = train_bundle(work_directory, list_photos_by_person(data_directory / "nuaa/live"))
    print_unlock_rate(
        "NUAA prints", replay_clips(bundle, sorted(data_directory.glob("nuaa/print/*/*")))
    )

    live_results = []
    for fold in range(max(map(len, clips.values()))):
        enrolled = {
            name: person_clips[fold % len(person_clips)] for name, person_clips in clips.items()
        }
        bundle = train_bundle(
            work_directory, {name: list(walk_files(clip)) for name, clip in enrolled.items()}
        )
        probe_clips = [
            clip
            for name, person_clips in clips.items()
            if fold < len(person_clips)
            for clip in person_clips
            if clip != enrolled[name]
        ]
        live_results += replay_clips(bundle, probe_clips)
    print_unlock_rate("NUAA live, enrolled from another clip", live_results, recognised_only=False)

    head_turn_clip = data_directory / "clips/head-pose-face-detection-female.gif"
    *_, (_, last_frame) = read_recording(head_turn_clip)
    rng = np.random.default_rng(1)
    photos = list(
        write_clip(
            work_directory / "turning", [simulate_capture(last_frame.get_pixels(), rng)]
        ).iterdir()
    )
    print_unlock_rate(
        "A head turning",
        replay_clips(train_bundle(work_directory, {"turning": photos}), [head_turn_clip]),
        False,
    )

    bundle = train_bundle(
        work_directory, {photo.stem: [photo] for photo in walk_files(data_directory / "msu/live")}
    )
    for attack_type, warp_pixels in (
        ("print", 0),
        ("tablet", 0),
        ("phone", 0),
        ("print", 2),
        ("print", 5),
    ):
        attack_clips = [
            write_clip(
                work_directory / f"{attack_type}-{warp_pixels}-{photo.stem}-{repetition}",
                generate_jittered_frames(pixels, rng, warp_pixels=warp_pixels),
            )
            for photo in walk_files(data_directory / "msu" / attack_type)
            for pixels in [read_photo(photo).pixels]
            for repetition in range(CLIPS_PER_PHOTO)
        ]
        print_unlock_rate(
            f"MSU {attack_type}, " + (f"bent by {warp_pixels} px" if warp_pixels else "shaken"),
            replay_clips(bundle, attack_clips),
        )
    long_clips = [
        write_clip(
            work_directory / f"long-{photo.stem}",
            generate_jittered_frames(read_photo(photo).pixels, rng, frame_count=200),
        )
        for photo in walk_files(data_directory / "msu/print")
    ]
    print_unlock_rate("MSU print, shaken for 20 s", replay_clips(bundle, long_clips))


def list_subdirectories(directory):
    """Return the subdirectories of `directory`, sorted by name."""
    return sorted(path for path in directory.iterdir() if path.is_dir())


def replay_clips(bundle, clips):
    """Return the list of decisions for each clip."""
    decisions = run_edgeface("replay", bundle, *clips, "--json")
    return [
        [decision for decision in decisions if decision["source"] == str(clip)] for clip in clips
    ]


def print_unlock_rate(label, presentations, recognised_only=True):
    """Print the unlock rate and denial reasons; by default, only for recognised faces."""
    if recognised_only:
        presentations = [
            presentation
            for presentation in presentations
            if any(decision["person"] for decision in presentation)
        ]
    denied = [
        presentation
        for presentation in presentations
        if all(decision["action"] == "deny" for decision in presentation)
    ]
    reasons = Counter(decision["reason"] for presentation in denied for decision in presentation)
    print(
        f"{label}, unlocked:",
        BinomialRate(len(presentations) - len(denied), len(presentations)),
        dict(reasons),
    )
