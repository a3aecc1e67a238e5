"""Leave-one-source-out selection of the three main liveness thresholds. Requires ffmpeg.

Each threshold is searched with the other two at their defaults. It is set midway between the
loosest value that stops every attack, plus a margin of one step, and the strictest value that
loses no further live presentation. Each clip is then replayed with the thresholds that were set
without its source (visits/sources.csv).
"""

import bisect
import csv
import functools
import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from edgeface.recognition.liveness import appearance, cue_factory, movement
from edgeface.service.replay import replay
from edgeface.train.binomial_rates import BinomialRate
from tools.protocols.transcoding import encode_camera_streams
from tools.protocols.video_presentations import STEP_UP_CODES, read_frames, train_recognizer

ATTACK_RATE_NAMES = ("qp38", "128k")


class LimitSearch(NamedTuple):
    """The candidate values of one threshold, from loose to strict, and the clips that set it."""

    values: list[float]
    attack_type: str
    is_grey: bool


# A replay always moves, so only appearance stops it. A print may fool the networks, and in grey
# only distinct movement keeps it from a second factor.
SEARCHES = {
    "live_log_odds": LimitSearch([step / 4 for step in range(-2, 11)], "screen", False),
    "min_subtle_residual": LimitSearch([step / 100 for step in range(27, 46, 2)], "print", False),
    "min_distinct_ratio": LimitSearch([step / 20 for step in range(22, 41)], "print", True),
}


class Trial(NamedTuple):
    """One clip to replay."""

    path: Path
    kind: str  # "live", "screen" or "print"
    source: str
    is_grey: bool


def run_protocol(data_directory, work_directory):
    """Print the thresholds that all sources give, and the held-out rates."""
    recognizer = train_recognizer(data_directory, work_directory)
    trials = list(iter_trials(data_directory / "visits"))
    evaluate_trial = functools.cache(functools.partial(is_accepted, recognizer))
    stop_indices = {
        name: {
            trial: find_stop_index(evaluate_trial, trial, name)
            for trial in trials
            if trial.kind in ("live", search.attack_type) and trial.is_grey == search.is_grey
        }
        for name, search in SEARCHES.items()
    }
    print("all sources:", dict(select_limits(stop_indices, None)))
    limits_by_source = {trial.source: select_limits(stop_indices, trial.source) for trial in trials}
    for name in SEARCHES:
        values = [dict(limits)[name] for limits in limits_by_source.values()]
        print(f"{name}, {len(values)} folds: {min(values)} to {max(values)}")
    for kind, is_grey in dict.fromkeys((trial.kind, trial.is_grey) for trial in trials):
        outcomes = {
            trial.path: evaluate_trial(trial, limits_by_source[trial.source])
            for trial in trials
            if (trial.kind, trial.is_grey) == (kind, is_grey)
        }
        print(
            f"held out, {kind}, {'grey, second factor requested' if is_grey else 'unlocked'}:",
            BinomialRate(sum(outcomes.values()), len(outcomes)),
            "; errors:",
            ["/".join(path.parts[-2:]) for path in outcomes if outcomes[path] != (kind == "live")],
        )


def iter_trials(video_directory):
    """Yield the live clips as recorded, and the attacks as recorded and at `ATTACK_RATE_NAMES`."""
    with (video_directory / "sources.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        kind = row["kind"]
        for clip in sorted(video_directory.glob(f"{kind}/{row['person']}/*.mp4")):
            rate_names = () if kind == "live" else ATTACK_RATE_NAMES
            streams = encode_camera_streams(clip, ["colour"], rate_names)
            for path in (clip, *streams.values()):
                for is_grey in (False,) if kind == "screen" else (False, True):
                    yield Trial(path, kind, row["source"], is_grey)


def is_accepted(recognizer, trial, limits):
    """Return whether `trial` unlocks or, if grey, reaches a second factor.

    `limits` holds (name, value) pairs that replace default thresholds.
    """
    change_limits = dict(limits)
    appearance_thresholds = appearance.DEFAULT_THRESHOLDS
    if "live_log_odds" in change_limits:
        appearance_thresholds = replace(
            appearance_thresholds, live_log_odds=change_limits.pop("live_log_odds")
        )
    movement_thresholds = replace(
        movement.DEFAULT_THRESHOLDS,
        change=replace(movement.DEFAULT_THRESHOLDS.change, **change_limits),
    )
    frames = read_frames(trial.path, trial.is_grey)
    accepted_codes = STEP_UP_CODES if trial.is_grey else {"live"}
    with (
        mock.patch.multiple(
            cue_factory,
            AppearanceCue=functools.partial(
                appearance.AppearanceCue, thresholds=appearance_thresholds
            ),
            MovementCue=functools.partial(movement.MovementCue, thresholds=movement_thresholds),
        ),
        closing(replay(recognizer, frames)) as decisions,
    ):
        return any(decision.code in accepted_codes for decision in decisions)


def find_stop_index(evaluate_trial, trial, name):
    """Return the index of the loosest value of threshold `name` that stops `trial`."""
    values = SEARCHES[name].values

    def is_stopped(value):
        return not evaluate_trial(trial, ((name, value),))

    # One replay settles most trials.
    if trial.kind == "live" and not is_stopped(values[-1]):
        return len(values)
    if trial.kind != "live" and is_stopped(values[0]):
        return 0
    return bisect.bisect_left(values, True, key=is_stopped)


def select_limits(stop_indices, excluded_source):
    """Return a (name, value) pair for each threshold, set without `excluded_source`."""
    limits = []
    for name, indices_by_trial in stop_indices.items():
        values, attack_indices, live_indices = SEARCHES[name].values, [], []
        for trial, index in indices_by_trial.items():
            if trial.source != excluded_source:
                (live_indices if trial.kind == "live" else attack_indices).append(index)
        loosest_index = min(max(attack_indices) + 1, len(values) - 1)
        stricter_indices = [index for index in live_indices if index > loosest_index]
        strictest_index = min(stricter_indices, default=loosest_index + 1) - 1
        limits.append((name, values[math.ceil((loosest_index + strictest_index) / 2)]))
    return tuple(limits)
