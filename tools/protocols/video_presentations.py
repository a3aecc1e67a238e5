"""Recorded bona fide presentations, screen replays and prints, with the default configuration.

Attacks play in full, at their native frame rate and at two phases of 10 fps. Requires ffmpeg.
"""

from collections import Counter

import cv2
import numpy as np

from edgeface import load
from edgeface.access.decisions import get_reason_code
from edgeface.access.recognition_events import STEP_UP_RESULTS
from edgeface.service.replay import replay
from edgeface.train.binomial_rates import BinomialRate
from edgeface.vision.frame import Frame
from edgeface.vision.recordings import read_recording
from tools.protocols.commands import list_photos_by_person, train_bundle
from tools.protocols.transcoding import apply_video_filter

STEP_UP_CODES = {get_reason_code(result) for result in STEP_UP_RESULTS}
_MAX_LISTED_CLIP_COUNT = 15


def run_protocol(data_directory, work_directory):
    """Print the unlock rate for each presentation type, in colour and, except screens, in grey."""
    recognizer = train_recognizer(data_directory, work_directory)
    print_unlock_rate("live", recognizer, list_clips(data_directory, "live"))
    for attack_type in ("screen", "print"):
        clips = list_clips(data_directory, attack_type)
        clips += [resample_to_10_fps(clip, phase) for clip in clips for phase in (0, 1)]
        print_unlock_rate(f"{attack_type}, three samplings", recognizer, clips)
    for kind in ("live", "print"):
        clips = list_clips(data_directory, kind)
        print_unlock_rate(f"{kind}, grey", recognizer, clips, is_grey=True)


def train_recognizer(data_directory, work_directory):
    """Return a recognizer that has everyone in the recordings enrolled."""
    photos_by_person = list_photos_by_person(data_directory / "visits/enrol")
    return load(train_bundle(work_directory, photos_by_person))


def list_clips(data_directory, kind):
    """Return the recordings of `kind`: "live", "screen" or "print"."""
    return sorted(data_directory.glob(f"visits/{kind}/*/*.mp4"))


def resample_to_10_fps(clip, phase):
    """Resample `clip` to 10 fps, skipping its first `phase` frames."""
    filter_graph = f"trim=start_frame={phase},setpts=PTS-STARTPTS,fps=10"
    return apply_video_filter(clip, f"phase-{phase}", filter_graph)


def read_frames(clip, is_grey):
    """Yield the timestamped frames of `clip`; if `is_grey`, as a monochrome camera would."""
    for timestamp, frame in read_recording(clip):
        if is_grey:
            grey = cv2.cvtColor(frame.get_pixels(), cv2.COLOR_BGR2GRAY)
            yield timestamp, Frame(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))
        else:
            yield timestamp, frame


def print_unlock_rate(label, recognizer, clips, is_grey=False):
    """Print the unlock rate, the time to unlock and the last denial codes for `clips`.

    Also print how many of the other clips a second factor could have completed. Each clip plays
    until its first unlock.
    """
    unlock_seconds, denial_codes, step_up_clips = {}, Counter(), []
    for clip in clips:
        codes = []
        for decision in replay(recognizer, read_frames(clip, is_grey)):
            if decision.action == "unlock":
                unlock_seconds[clip] = decision.t
                break
            codes.append(decision.code)
        else:
            denial_codes[codes[-1] if codes else "no_face"] += 1
            step_up_clips += [clip] if STEP_UP_CODES.intersection(codes) else []
    print(f"{label}, unlocked:", BinomialRate(len(unlock_seconds), len(clips)), end="; ")
    if unlock_seconds:
        median_seconds, tail_seconds = np.percentile([*unlock_seconds.values()], (50, 90))
        print(f"after {median_seconds:.2f} s, 90% by {tail_seconds:.2f} s", end="; ")
    print(f"second factor requested: {len(step_up_clips)}; denied:", dict(denial_codes))
    denied_clips = [clip for clip in clips if clip not in unlock_seconds]
    for heading, listed_clips in (
        min(("denied", denied_clips), ("unlocked", unlock_seconds), key=lambda row: len(row[1])),
        ("second factor", step_up_clips),
    ):
        if 0 < len(listed_clips) <= _MAX_LISTED_CLIP_COUNT:
            print(f"  {heading}:", *("/".join(clip.parts[-2:]) for clip in listed_clips))
