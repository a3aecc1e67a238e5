"""Simulation of unlock latency and unlock rate on a Raspberry Pi, without the hardware.

The door's `RecognitionPipeline` and `FrameBuffer` process recordings against a simulated clock.
Each step is executed, and its CPU time is multiplied by the factor that scales an embedding to the
board's published latency. The result is therefore insensitive to other load on the host.

The model assumes that all steps slow down equally, that the camera sends JPEG, and that the four
cores (one for tracking, three for inference) do not contend for cache or memory, or throttle.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from edgeface.access.recognition_events import RecognitionEvent, RecognitionResult
from edgeface.drivers.frame_buffer import FrameBuffer
from edgeface.recognition.executors import MAX_INFERENCE_THREADS, JobFuture
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.recognition.recognizer import Recognizer
from edgeface.vision.alignment import make_full_image_face
from edgeface.vision.frame import Frame, encode_jpeg
from edgeface.vision.recordings import read_recording

# Single-core latency: ncnn's published figures for an int8 MobileNet of SFace's size.
EMBEDDING_SECONDS = {"full speed": 0.0, "Pi 4": 0.085, "Pi Zero 2 W": 0.287}
_JPEG_QUALITY = 90
_TIMED_EMBEDDING_COUNT = 15


class BoardSimulationResult(NamedTuple):
    """The simulated unlock statistics of one board."""

    board: str
    unlock_count: int
    presentation_count: int
    median_seconds: float | None  # seconds from recording start to unlock; None if no unlock
    relative_unlock_rate: float  # `unlock_count` divided by that of the "full speed" board


def simulate_boards(
    recognizer: Recognizer, clips: Sequence[Path], *, liveness: bool = True
) -> list[BoardSimulationResult]:
    """Simulate `recognizer` on `clips` for each board; `liveness` enables PAD.

    The first result is "full speed", which has zero step latency.
    """
    # Warm up the networks, as a door does before the first presentation.
    recognizer.run_self_test(liveness)
    latencies_by_board: dict[str, list[float]] = {board: [] for board in EMBEDDING_SECONDS}
    for clip in clips:
        # Remeasure `host_seconds` for each clip: CPU throughput varies on a shared host.
        host_seconds = _measure_embedding_seconds(recognizer)
        jpegs = _JpegRecording(clip)
        for board, board_seconds in EMBEDDING_SECONDS.items():
            latency_seconds = simulate_unlock_latency(
                recognizer, iter(jpegs), board_seconds / host_seconds, liveness
            )
            latencies_by_board[board] += [] if latency_seconds is None else [latency_seconds]
    full_speed_unlock_count = max(len(latencies_by_board["full speed"]), 1)
    return [
        BoardSimulationResult(
            board,
            len(latencies),
            len(clips),
            median(latencies) if latencies else None,
            len(latencies) / full_speed_unlock_count,
        )
        for board, latencies in latencies_by_board.items()
    ]


def simulate_unlock_latency(
    recognizer: Recognizer,
    frames: Iterator[tuple[float, bytes]],
    slowdown_factor: float,
    liveness: bool,
) -> float | None:
    """Return the simulated seconds until a face is accepted, or None without an acceptance.

    Reproduces the recognition thread's loop, with each step `slowdown_factor` times as slow.
    """
    board, buffer = _SimulatedBoard(slowdown_factor), FrameBuffer()
    pipeline = RecognitionPipeline(recognizer, liveness, board)
    next_frame, timestamp = next(frames, None), 0.0
    while next_frame or buffer or board.get_next_completion_time() < math.inf:
        if not buffer:
            board.now = max(
                board.now,
                min(next_frame[0] if next_frame else math.inf, board.get_next_completion_time()),
            )
        while next_frame and next_frame[0] <= board.now:
            buffer.push_frame(next_frame[0], Frame(next_frame[1]))
            next_frame = next(frames, None)
        board.resume_clock()
        if buffered_frame := buffer.pop_frame(board.now):
            timestamp, frame = buffered_frame
            events = pipeline.process_frame(frame, timestamp)
        else:
            events = pipeline.collect_events(timestamp)
        board.pause_clock()
        buffer.backlog_enabled = pipeline.has_undecided_tracks(timestamp)
        if any(map(_is_acceptance, events)):
            return board.now
    return None


def _is_acceptance(event: RecognitionEvent) -> bool:
    return event.result in (RecognitionResult.LIVE, RecognitionResult.UNCHECKED)


class _SimulatedBoard:
    """The simulated clock of the tracking core, and a `JobExecutor` for the inference cores."""

    def __init__(self, slowdown_factor: float) -> None:
        self._slowdown_factor = slowdown_factor
        self.now = self._resume_cpu_time = 0.0
        self._core_idle_times = [0.0] * MAX_INFERENCE_THREADS
        # Completion times of the jobs whose results the pipeline has not yet collected.
        self._completion_times: list[float] = []

    def resume_clock(self) -> None:
        """Start measuring CPU time, and discard the `_completion_times` up to `now`."""
        self._completion_times = [
            ready_time for ready_time in self._completion_times if ready_time > self.now
        ]
        self._resume_cpu_time = time.thread_time()

    def pause_clock(self) -> None:
        """Advance `now` by the scaled CPU time since the clock was resumed."""
        self.now = self.get_time()

    def get_time(self) -> float:
        """Return the simulated time in seconds, while the clock is running."""
        return self.now + self._slowdown_factor * (time.thread_time() - self._resume_cpu_time)

    def get_next_completion_time(self) -> float:
        """Return the completion time of the next job, or inf if none is pending."""
        return min(self._completion_times, default=math.inf)

    def submit[Result](self, job: Callable[[], Result]) -> JobFuture[Result]:
        self.pause_clock()
        start_time, value = time.thread_time(), job()
        self._resume_cpu_time = time.thread_time()
        core_index = int(np.argmin(self._core_idle_times))
        ready_time = max(self.now, self._core_idle_times[core_index]) + self._slowdown_factor * (
            self._resume_cpu_time - start_time
        )
        self._core_idle_times[core_index] = ready_time
        self._completion_times.append(ready_time)
        return _SimulatedFuture(self, ready_time, value)


@dataclass(frozen=True)
class _SimulatedFuture[Result]:
    """A `JobFuture` that is done once the simulated clock reaches `ready_time`."""

    board: _SimulatedBoard
    ready_time: float
    value: Result

    def done(self) -> bool:
        return self.board.get_time() >= self.ready_time

    def result(self) -> Result:
        return self.value


class _JpegRecording:
    """The frames of a recording as JPEGs, encoded lazily and cached."""

    def __init__(self, clip: Path) -> None:
        self._frames = read_recording(clip)
        self._encoded_frames: list[tuple[float, bytes]] = []

    def __iter__(self) -> Iterator[tuple[float, bytes]]:
        yield from self._encoded_frames
        for timestamp, frame in self._frames:
            self._encoded_frames.append((timestamp, encode_jpeg(frame.get_pixels(), _JPEG_QUALITY)))
            yield self._encoded_frames[-1]


def _measure_embedding_seconds(recognizer: Recognizer) -> float:
    face_pipeline = recognizer.face_pipeline
    pixels = np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)
    crop, durations_seconds = (
        face_pipeline.crop_face(face_pipeline.extract_sample(pixels, make_full_image_face(pixels))),
        [],
    )
    start_time = time.thread_time()
    for _ in range(_TIMED_EMBEDDING_COUNT):
        face_pipeline.compute_embedding(crop)
        durations_seconds.append(time.thread_time() - start_time)
        start_time += durations_seconds[-1]
    # With a low-resolution CPU clock, as on Windows, most `durations_seconds` are zero.
    return median(durations_seconds) or max(sum(durations_seconds), 1e-3) / len(durations_seconds)
