"""Bundle and training benchmarks. Runs alternate with the baseline's, to equalise CPU load."""

import itertools
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import cv2
import numpy as np
from msgspec.structs import replace

from edgeface.bench.board_simulation import simulate_boards
from edgeface.bench.door import benchmark_door_process, generate_noisy_frames
from edgeface.bench.processes import (
    EDGEFACE_COMMAND,
    EMPTY_BASELINE_MEASUREMENT,
    OpenCvBaseline,
    time_command,
)
from edgeface.bundle.archive import read_bundle
from edgeface.bundle.manifest import EMBEDDER_FILE, FLOAT_PATCH_FILE
from edgeface.bundle.precision import benchmark_embedder
from edgeface.common.arrays import Array
from edgeface.common.errors import UsageError
from edgeface.model.gallery import GalleryMatcher
from edgeface.recognition.recognizer import Recognizer
from edgeface.service.replay import replay
from edgeface.vision.frame import encode_jpeg
from edgeface.vision.recordings import read_recording
from edgeface.vision.synthetic_frames import write_clip

_MAX_PRESENTATION_FRAMES = 50
_LARGE_GALLERY_SIZE = 5000


@dataclass(frozen=True)
class BenchmarkResult:
    """A named measurement in `unit`. `peer` is the OpenCV baseline's value, if measured."""

    measure: str
    unit: str
    edgeface: float
    peer: float | None = None

    @property
    def baseline_ratio(self) -> float | None:
        """The ratio `peer / edgeface`, or None if `peer` is None."""
        return self.peer and self.peer / self.edgeface


@dataclass(frozen=True)
class BundleBenchmark:
    """Benchmarks one bundle, writing intermediate clips to `temporary_directory`."""

    bundle: Path
    recognizer: Recognizer
    baseline: OpenCvBaseline | None
    frame_count: int
    round_count: int
    temporary_directory: Path

    def run_measurements(self, recordings: Sequence[Path]) -> Iterator[BenchmarkResult]:
        """Yield results for `recordings`; a repeated metric is the median of `round_count`."""
        presentations = [_read_images(recording) for recording in recordings]
        clips = [
            self._write_clip(f"visit-{index}", presentation)
            for index, presentation in enumerate(presentations)
        ]
        unlock_times = {clip: self._replay_clip(clip)[1] for clip in clips}
        granted_clips = [clip for clip in clips if unlock_times[clip] < math.inf]
        all_images = itertools.cycle(itertools.chain(*presentations))
        face_clip = self._write_clip("faces", list(itertools.islice(all_images, self.frame_count)))
        # Flip and blur the first frame to obtain a textured scene without a detectable face.
        empty_scene_frames = generate_noisy_frames(
            [cv2.blur(cv2.flip(presentations[0][0], 0), (61, 3))]
        )
        empty_clip = write_clip(
            self.temporary_directory / "empty",
            itertools.islice(empty_scene_frames, self.frame_count),
        )
        # Time start-up on the clip with the lowest unlock latency, which the timing includes.
        fastest_presentation = presentations[clips.index(min(clips, key=unlock_times.__getitem__))]
        rounds = [
            list(
                self._run_benchmark_round(
                    round_index, face_clip, granted_clips, clips, empty_clip, fastest_presentation
                )
            )
            for round_index in range(self.round_count)
        ]
        for repeated_results in zip(*rounds, strict=True):
            edgeface_value, baseline_values = (
                median(result.edgeface for result in repeated_results),
                [result.peer or 0 for result in repeated_results],
            )
            yield BenchmarkResult(
                repeated_results[0].measure,
                repeated_results[0].unit,
                edgeface_value,
                median(baseline_values) or None,
            )
        yield from self._measure_unlock_latency(recordings)
        yield from self._measure_embedder_latency()
        person_count = len(self.recognizer.manifest.people)
        yield BenchmarkResult(
            f"bundle of {person_count} people", "KB", self.bundle.stat().st_size / 1000
        )

    def _run_benchmark_round(
        self,
        round_index: int,
        face_clip: Path,
        granted_clips: list[Path],
        clips: list[Path],
        empty_clip: Path,
        fastest_presentation: list[Array],
    ) -> Iterator[BenchmarkResult]:
        ms_per_frame_factor, run_baseline = (
            1000 / self.frame_count,
            self.baseline.measure_frames
            if self.baseline
            else lambda *_: EMPTY_BASELINE_MEASUREMENT,
        )
        seconds, _ = time_command(*EDGEFACE_COMMAND, "identify", self.bundle, face_clip, "--json")
        identify_baseline = run_baseline("identify", face_clip)
        yield BenchmarkResult(
            "identify, whole process",
            "ms a frame",
            seconds * ms_per_frame_factor,
            identify_baseline.wall_seconds * ms_per_frame_factor,
        )

        decision_label = (
            f"unlocks ({len(granted_clips)} of {len(clips)})" if granted_clips else "is denied"
        )
        yield BenchmarkResult(
            f"visit that {decision_label}", "ms of CPU", *self._time_clips(granted_clips or clips)
        )

        liveness = self.recognizer.checks_liveness
        options = () if liveness else ("--no-liveness",)
        seconds, _ = time_command(*EDGEFACE_COMMAND, "replay", self.bundle, *clips, *options)
        yield BenchmarkResult(
            "replay, whole process",
            "ms a visit",
            1000 * seconds / len(clips),
            1000 * run_baseline("identify", *clips).wall_seconds / len(clips),
        )

        seconds, idle_baseline = (
            self._replay_clip(empty_clip)[0],
            run_baseline("detect", empty_clip),
        )
        yield BenchmarkResult(
            "empty scene",
            "ms of CPU a frame",
            seconds * ms_per_frame_factor,
            1000 * idle_baseline.cpu_seconds_per_frame,
        )

        seconds, memory = benchmark_door_process(
            self.bundle,
            fastest_presentation,
            liveness,
            self.temporary_directory / f"door-{round_index}",
        )
        yield BenchmarkResult(
            "door's peak resident memory",
            "MB",
            memory.peak_resident_megabytes,
            identify_baseline.memory.peak_resident_megabytes,
        )
        yield BenchmarkResult(
            "door's anonymous memory",
            "MB",
            memory.anonymous_megabytes,
            identify_baseline.memory.anonymous_megabytes,
        )
        yield BenchmarkResult("start to first decision", "s", seconds)
        yield BenchmarkResult(
            f"matching {_LARGE_GALLERY_SIZE:,} templates",
            "ms a face",
            1000 * self._time_large_gallery_match(fastest_presentation[0]),
        )

    def _time_clips(self, clips: Sequence[Path]) -> tuple[float, float]:
        """Return the mean CPU milliseconds of one of `clips`, here and in the baseline (or 0).

        The two alternate on each clip, because a shared host's speed changes within seconds.
        """
        baseline = self.baseline
        with baseline.open_clip_timer() if baseline else nullcontext(lambda _: 0.0) as time_clip:
            time_clip(clips[0])  # initialises the baseline's networks
            durations = [(self._replay_clip(clip)[0], time_clip(clip)) for clip in clips]
        own_seconds, baseline_seconds = map(fmean, zip(*durations, strict=True))
        return 1000 * own_seconds, 1000 * baseline_seconds

    def _measure_unlock_latency(self, recordings: Sequence[Path]) -> Iterator[BenchmarkResult]:
        liveness = self.recognizer.checks_liveness
        full_speed_result, *board_results = simulate_boards(
            self.recognizer, recordings, liveness=liveness
        )
        if full_speed_result.median_seconds is None:
            return
        yield BenchmarkResult("time to unlock, median", "s", full_speed_result.median_seconds)
        # The boards' published latencies are those of an embedder network.
        for result in () if self.recognizer.manifest.texture else board_results:
            yield BenchmarkResult(
                f"{result.board} model: unlocks",
                "% of full speed",
                100 * result.relative_unlock_rate,
            )
            if result.median_seconds is not None:
                yield BenchmarkResult(
                    f"{result.board} model: time to unlock", "s", result.median_seconds
                )

    def _measure_embedder_latency(self) -> Iterator[BenchmarkResult]:
        networks = read_bundle(self.bundle).networks
        if FLOAT_PATCH_FILE in networks:
            timing = benchmark_embedder(networks[EMBEDDER_FILE], networks[FLOAT_PATCH_FILE])
            yield BenchmarkResult("embedding in int8", "ms", 1000 * timing.int8_seconds)
            yield BenchmarkResult("embedding in float", "ms", 1000 * timing.float_seconds)

    def _time_large_gallery_match(self, pixels: Array) -> float:
        """Return the median seconds to match against `_LARGE_GALLERY_SIZE` templates.

        Identify `pixels` before each match so that the CPU caches are cold.
        """
        gallery, durations_seconds = self.recognizer.manifest.gallery, []
        templates = np.resize(gallery.templates, (_LARGE_GALLERY_SIZE, gallery.templates.shape[1]))
        matcher = GalleryMatcher(replace(gallery, templates=templates, machines=None))
        for _ in range(5):
            self.recognizer.identify(pixels)
            start_time = time.perf_counter()
            matcher(matcher.templates[0])
            durations_seconds.append(time.perf_counter() - start_time)
        return median(durations_seconds)

    def _replay_clip(self, clip: Path) -> tuple[float, float]:
        """Return the CPU seconds to replay `clip`, and its first unlock time (inf if none)."""
        start_time, liveness = time.process_time(), self.recognizer.checks_liveness
        results = list(replay(self.recognizer, read_recording(clip), liveness=liveness))
        unlock_times = (result.t for result in results if result.action == "unlock")
        return time.process_time() - start_time, min(unlock_times, default=math.inf)

    def _write_clip(self, name: str, images: list[Array]) -> Path:
        return write_clip(
            self.temporary_directory / name, (encode_jpeg(pixels, 90) for pixels in images)
        )


def benchmark_training(
    photo_directory: Path, recipe: str, temporary_directory: Path
) -> Iterator[BenchmarkResult]:
    """Time full training on `photo_directory`, then incremental training of one person."""
    from edgeface.train.dataset.subjects import find_person_directories
    from edgeface.train.networks.sources import get_download_directory

    *person_directories, last_directory = find_person_directories(photo_directory).values()
    if not person_directories:
        raise UsageError(
            f"photo_directory {photo_directory} must contain at least two people, got 1",
            path=photo_directory,
        )
    symlink_directory, home_directory = temporary_directory / "photos", temporary_directory / "home"
    symlink_directory.mkdir()
    if get_download_directory().is_dir():
        shutil.copytree(get_download_directory(), home_directory / "cache/downloads")
    command = (
        *EDGEFACE_COMMAND,
        "train",
        symlink_directory,
        "-o",
        temporary_directory / "trained.edgeface",
        "--recipe",
        recipe,
    )
    for added_directories, measure in (
        (person_directories, f"train {len(person_directories)} people"),
        ([last_directory], "add one more"),
    ):
        for directory in added_directories:
            (symlink_directory / directory.name).symlink_to(directory.resolve())
        yield BenchmarkResult(measure, "s", time_command(*command, home=home_directory)[0])
    yield BenchmarkResult(
        "their bundle", "KB", (temporary_directory / "trained.edgeface").stat().st_size / 1000
    )


def _read_images(recording: Path) -> list[Array]:
    frames = itertools.islice(read_recording(recording), _MAX_PRESENTATION_FRAMES)
    return [frame.get_pixels() for _, frame in frames]
