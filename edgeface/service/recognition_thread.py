"""The recognition thread, which isolates inputs, commands and relocks from inference latency."""

import contextlib
import copy
import gc
import math
import threading
import time
from collections.abc import Iterable

import cv2

from edgeface.access.recognition_events import RecognitionEvent
from edgeface.common.errors import InvalidStateError
from edgeface.config.schema import Config
from edgeface.drivers.camera import SIGNAL_TIMEOUT_SECONDS, Camera
from edgeface.recognition.executors import ThreadedExecutor
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.recognition.tracking.detection_zone import DetectionZone
from edgeface.recognition.tracking.visits import VisitTracker
from edgeface.service import allocator, hardware
from edgeface.service.bundle_source import BundleSource
from edgeface.service.messages import (
    BundleChangedMessage,
    BundleFacts,
    CameraCode,
    MessageQueue,
    RecognitionMessage,
)
from edgeface.vision.frame import Frame, FrameError, encode_jpeg

HANG_TIMEOUT_SECONDS = 90.0  # exceeds the expected bundle load time on a Pi Zero 2 W
_POLL_SECONDS = 0.2
_JOIN_TIMEOUT_SECONDS = 2.0
_HEAP_TRIM_INTERVAL_SECONDS = 60.0
_PREVIEW_MAX_SIDE_PIXELS = 640
_BoundingBox = tuple[float, float, float, float]


class RecognitionThread:
    """Runs the recognition pipeline on camera frames, and queues its events for the event loop.

    With a scan button, or `scan` in [mqtt], faces are evaluated only after `start_scan`.
    """

    def __init__(
        self,
        config: Config,
        bundle_source: BundleSource,
        message_queue: MessageQueue,
        *,
        liveness: bool,
        stop_at_end: bool,
    ) -> None:
        self._config = config
        self._bundle_source = bundle_source
        self._message_queue = message_queue
        self._liveness = liveness
        self._stop_at_end = stop_at_end
        self._camera: Camera | None = None
        self._pipeline: RecognitionPipeline | None = None
        # Shared by successive pipelines, so that a bundle switch does not unlock the door again for
        # a face that is still in view.
        self._visit_tracker = VisitTracker()
        self._bundle_problem: str | None = None
        self._frame_problem: str | None = None
        self._live_view: tuple[float, Frame, list[_BoundingBox]] | None = None
        self._last_processed_time: float | None = None
        self._last_iteration_time = self._last_trim_time = time.monotonic()
        self._wake_event = threading.Event()
        self._executor = ThreadedExecutor(self._wake_event.set)
        self._is_closing = False
        requires_scan = config.gpio.scan_button is not None or (config.mqtt and config.mqtt.scan)
        self._scan_until = -math.inf if requires_scan else math.inf  # monotonic seconds
        self._scan_start_event = threading.Event()
        self.frame_count = 0
        self.has_ended = False
        self._thread = threading.Thread(
            target=self._run_recognition_loop, name="recognition", daemon=True
        )
        self._thread.start()

    @property
    def is_ready(self) -> bool:
        """Whether the first bundle load was attempted and the camera driver has started."""
        return self._camera is not None

    @property
    def problems_by_component(self) -> dict[str, str | None]:
        """The error messages of the "bundle" and "liveness" components; None for no error."""
        pipeline = self._pipeline
        return {
            "bundle": self._bundle_problem,
            "liveness": pipeline.liveness_monitor.error_message if pipeline else None,
        }

    def get_camera_fault(self) -> tuple[CameraCode, str] | tuple[None, None]:
        """Return (code, message) for the current camera fault, or (None, None)."""
        if self._camera is None:
            return "starting", "the camera is starting"
        if message := self._camera.error_message or self._frame_problem:
            return "no_frames", message
        pipeline, camera_config = self._pipeline, self._config.camera
        if (
            pipeline
            and camera_config
            and (degrees := pipeline.orientation_monitor.corrective_rotation_degrees)
        ):
            return "rotated", (
                f"faces are {'upside down' if degrees == 180 else 'sideways'} in the camera's "
                f"image; set rotate = {(camera_config.rotate + degrees) % 360} under [camera]"
            )
        return None, None

    @property
    def fatal_error(self) -> str | None:
        """The message of a fault that requires a process restart (a hung thread), or None."""
        is_alive = self._thread.is_alive()
        if self.has_ended:
            return self._camera.last_error if self._camera else None
        if not is_alive or time.monotonic() - self._last_iteration_time > HANG_TIMEOUT_SECONDS:
            return "the recognition thread has crashed or is unresponsive"
        return (
            "the camera driver is unresponsive" if self._camera and self._camera.is_hung else None
        )

    def start_scan(self, press_time: float) -> None:
        """Open the scan window at the monotonic `press_time`, and re-evaluate the tracked faces."""
        self._scan_start_event.set()
        self._scan_until = max(self._scan_until, press_time + self._config.gpio.scan_seconds)

    def get_snapshot(self, *, draw_boxes: bool) -> bytes:
        """Return the latest frame as a JPEG, from any thread.

        With `draw_boxes`, the frame is downscaled and its faces are outlined. Raises
        `InvalidStateError` if no frame was received within `SIGNAL_TIMEOUT_SECONDS`.
        """
        live_view = self._live_view
        if live_view is None or time.monotonic() - live_view[0] > SIGNAL_TIMEOUT_SECONDS:
            raise InvalidStateError(
                self.get_camera_fault()[1]
                or f"no recent frame from the camera in the last {SIGNAL_TIMEOUT_SECONDS:g} s"
            )
        return (
            _encode_preview(live_view[1], live_view[2])
            if draw_boxes
            else encode_jpeg(live_view[1].get_pixels())
        )

    def close(self) -> None:
        """Stop the recognition thread, and join it with a timeout of `_JOIN_TIMEOUT_SECONDS`."""
        self._is_closing = True
        self._wake_event.set()
        self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _run_recognition_loop(self) -> None:
        # Open the camera first, so that it starts or connects while the bundle loads.
        camera = hardware.open_camera(
            self._config, self._wake_event.set, stop_at_end=self._stop_at_end
        )
        try:
            self._reload_bundle_if_needed()
            self._camera = camera
            while not self._is_closing and not camera.has_ended:
                self._wake_event.wait(_POLL_SECONDS)
                self._wake_event.clear()
                self._last_iteration_time = time.monotonic()
                if timed_frame := camera.pop_frame():
                    self._process_frame(*timed_frame)
                    self._wake_event.set()  # more frames may be queued
                else:
                    self._collect_events()
                camera.set_backlog_enabled(
                    bool(
                        self._pipeline
                        and self._pipeline.has_undecided_tracks(self._last_iteration_time)
                    )
                )
                if (
                    self._last_processed_time
                    and self._last_iteration_time - self._last_processed_time
                    > SIGNAL_TIMEOUT_SECONDS
                ):
                    self._close_tracks()
                self._reload_bundle_if_needed()
                self._trim_heap_if_idle()
            self._close_tracks()
            self.has_ended = True
        finally:
            camera.close()
            self._executor.close()

    def _reload_bundle_if_needed(self) -> None:
        try:
            if not self._bundle_source.needs_reload():
                return
            # Release the previous networks first, so that at most one bundle is in memory.
            self._close_tracks()
            self._pipeline = None
            gc.collect()
            allocator.trim_heap()
            recognizer = self._bundle_source.load_recognizer()
        except Exception as error:  # on any bundle error, keep running with the door locked
            self._pipeline, self._bundle_problem = None, str(error) or repr(error)
            self._message_queue.put(BundleChangedMessage(None))
            return
        manifest = recognizer.manifest
        summary = BundleFacts(
            manifest.release, manifest.recipe, len(manifest.people), recognizer.checks_liveness
        )
        camera = self._config.camera
        zone = DetectionZone(camera.zone, camera.min_face_size) if camera else None
        self._pipeline = RecognitionPipeline(
            recognizer, self._liveness, self._executor, zone, self._visit_tracker
        )
        self._bundle_problem = None
        self._message_queue.put(BundleChangedMessage(summary, manifest=manifest))
        allocator.trim_heap()

    def _trim_heap_if_idle(self) -> None:
        """Trim the heap every `_HEAP_TRIM_INTERVAL_SECONDS` while no face is tracked."""
        is_idle = not (self._live_view and self._live_view[2])
        if (
            is_idle
            and self._last_iteration_time > self._last_trim_time + _HEAP_TRIM_INTERVAL_SECONDS
        ):
            self._last_trim_time = self._last_iteration_time
            allocator.trim_heap()

    def _process_frame(self, capture_time: float, frame: Frame) -> None:
        self.frame_count += 1
        boxes: list[_BoundingBox] = []
        # Copy `frame` for the live view before it is decoded: the JPEG uses a tenth of the memory
        # of the decoded pixels.
        encoded_frame = copy.copy(frame)
        if self._pipeline and (
            capture_time <= self._scan_until or self._bundle_source.is_pending_confirmation
        ):
            try:
                if self._scan_start_event.is_set():
                    self._scan_start_event.clear()
                    self._pipeline.restart_visits(capture_time)
                events = self._pipeline.process_frame(frame, capture_time)
                self._last_processed_time, self._bundle_problem = capture_time, None
                self._enqueue_events(events, frame)
                boxes = list(self._pipeline.get_face_boxes())
                self._bundle_source.record_success()
            except FrameError as error:
                self._frame_problem = f"cannot decode the camera frame: {error}"
                return
            except Exception as error:
                self._record_failure(error)
        elif self._pipeline:
            with contextlib.suppress(FrameError):
                self._pipeline.update_background(frame, capture_time)
        self._live_view, self._frame_problem = (capture_time, encoded_frame, boxes), None

    def _collect_events(self) -> None:
        """Queue the events from inference that completed between two frames."""
        if self._pipeline and self._last_processed_time is not None:
            try:
                frame = copy.copy(self._live_view[1]) if self._live_view else None
                self._enqueue_events(
                    self._pipeline.collect_events(self._last_processed_time), frame
                )
            except Exception as error:
                self._record_failure(error)

    def _close_tracks(self) -> None:
        if self._pipeline and self._last_processed_time is not None:
            try:
                self._enqueue_events(self._pipeline.close_tracks(self._last_processed_time), None)
            except Exception as error:
                self._record_failure(error)
        self._last_processed_time = None

    def _record_failure(self, error: Exception) -> None:
        self._bundle_problem = f"the bundle failed to process a camera frame: {error!r}"
        self._bundle_source.record_failure(self._bundle_problem)

    def _enqueue_events(self, events: Iterable[RecognitionEvent], frame: Frame | None) -> None:
        for event in events:
            # Outside the scan window, frames are processed only to confirm a pending bundle.
            if event.time_seconds > self._scan_until:
                continue
            snapshot = _encode_preview(frame, []) if frame and self._config.log.pictures else None
            self._message_queue.put(RecognitionMessage(event, snapshot))


def _encode_preview(frame: Frame, boxes: list[_BoundingBox]) -> bytes:
    pixels = frame.get_pixels()
    scale = min(1.0, _PREVIEW_MAX_SIDE_PIXELS / max(pixels.shape[:2]))
    preview = cv2.resize(pixels, None, fx=scale, fy=scale)
    for box in boxes:
        x, y, width, height = (round(scale * coordinate) for coordinate in box)
        cv2.rectangle(preview, (x, y), (x + width, y + height), (80, 220, 80), 2)
    return encode_jpeg(preview, 70)
