"""Frame generators for each camera type. Each raises `HardwareError` when its source fails."""

import contextlib
import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2

from edgeface.common.arrays import Array
from edgeface.drivers.camera import FrameStream
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.drivers.mjpeg import read_jpeg_size, split_jpegs
from edgeface.drivers.stream_lag import StreamLagDetector, StreamStallDetector
from edgeface.vision import orientation
from edgeface.vision.frame import Frame, FrameError

log = logging.getLogger(__name__)
MAX_SIDE_PIXELS = 1920  # larger frames are downscaled during capture
MAX_PIXELS = 5_500_000  # larger frames' decoder buffers exceed the service's memory limit
PERMISSION_TIMEOUT_SECONDS = 40.0
OPEN_TIMEOUT_SECONDS = 10.0
READ_TIMEOUT_SECONDS = 5.0
# Decoding starts at a keyframe, which some cameras send infrequently.
KEYFRAME_TIMEOUT_SECONDS = 30.0
# OpenCV accepts FFmpeg options only through this environment variable.
_FFMPEG_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_SUB_STREAM_HINT = "use the camera's smaller sub-stream"
_MJPG_FOURCC = int.from_bytes(b"MJPG", "little")


def capture_rpicam_frames(width: int, height: int, fps: float, upside_down: bool) -> FrameStream:
    """Yield frames from a Raspberry Pi ribbon camera. `width` and `height` are in pixels."""
    from edgeface.drivers.rpicam import stream_jpegs

    stream = stream_jpegs(
        _clamp_frame_size(width, height),
        fps,
        upside_down,
        (OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
    )
    with contextlib.closing(stream):
        yield from map(Frame, stream)


def request_camera_permission(source: int | str) -> None:
    """On macOS, wait until the user permits access to the camera with index `source`.

    Call this on the main thread before a capture thread opens the camera: macOS shows its
    permission dialog only from the main thread, and every open fails until the user responds.
    """
    if sys.platform != "darwin" or not str(source).isdecimal():
        return
    deadline, has_warned = time.monotonic() + PERMISSION_TIMEOUT_SECONDS, False
    while True:
        with (
            contextlib.suppress(HardwareError),
            _open_video_capture("the camera", int(source), cv2.CAP_ANY),
        ):
            return
        if time.monotonic() > deadline:
            raise HardwareError(
                f"cannot open camera {source}; allow your terminal to use it in "
                "System Settings > Privacy & Security > Camera"
            )
        if not has_warned:
            log.warning("waiting for the camera; if macOS asks for permission, allow it")
            has_warned = True
        time.sleep(PERMISSION_TIMEOUT_SECONDS / 20)


def capture_usb_frames(device: int | str, width: int, height: int, fps: float) -> FrameStream:
    """Yield up to `fps` frames per second from the USB camera with index or path `device`."""
    is_linux, size = sys.platform == "linux", _clamp_frame_size(width, height)
    if isinstance(device, str) and not os.access(device, os.R_OK | os.W_OK):
        raise HardwareError(
            f"camera device {device} is missing, or this user is not in the video group",
            device=device,
        )
    # With MSMF hardware transforms, Windows can take minutes to open some webcams.
    os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
    with _open_video_capture(
        f"camera {device}", device, cv2.CAP_V4L2 if is_linux else cv2.CAP_ANY
    ) as video:
        # On Windows each `set` restarts the camera for seconds, so set the size only if it differs.
        if is_linux:
            video.set(cv2.CAP_PROP_FOURCC, _MJPG_FOURCC)
        if is_linux or _get_frame_size(video) != size:
            video.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            video.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        if is_linux:
            video.set(cv2.CAP_PROP_FPS, fps)
            video.set(cv2.CAP_PROP_BUFFERSIZE, 2)
            if video.get(cv2.CAP_PROP_FOURCC) == _MJPG_FOURCC:
                video.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        _validate_frame_size(
            _get_frame_size(video), "choose a `width` and `height` that the camera offers"
        )
        rate_limiter = _FrameRateLimiter(fps)
        while video.grab():
            yield _retrieve_frame(video) if rate_limiter.is_frame_due() else None
    raise HardwareError(f"camera {device} stopped sending frames", device=device)


def capture_rtsp_frames(
    url: str, fps: float, ca_file: Path | None = None, verify_certificate: bool = True
) -> FrameStream:
    """Yield up to `fps` frames per second from the RTSP stream at `url`, dropping stale ones.

    An rtsps:// camera's certificate is checked as in `camera_tls.connect_camera`.
    Errors never include `url`, whose userinfo, path or query may contain a password.
    """
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg's log would include the URL
    options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, int(1000 * OPEN_TIMEOUT_SECONDS)]
    # OpenCV's read timeout also covers the wait for a keyframe; FFmpeg's covers a silent socket.
    options += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, int(1000 * KEYFRAME_TIMEOUT_SECONDS)]
    options += [cv2.CAP_PROP_N_THREADS, 1]  # each extra decoder thread adds a frame of latency
    ffmpeg_options = {"timeout": str(int(1e6 * READ_TIMEOUT_SECONDS))}
    with contextlib.ExitStack() as stack:
        if url.startswith("rtsps://"):
            from edgeface.drivers.rtsp_tls import open_tls_endpoint  # lazy import: loads OpenSSL

            url, tls_options = stack.enter_context(
                open_tls_endpoint(url, ca_file, verify_certificate, READ_TIMEOUT_SECONDS)
            )
            ffmpeg_options |= tls_options
        with _set_ffmpeg_options(ffmpeg_options):
            video = stack.enter_context(
                _open_video_capture("the RTSP stream", url, cv2.CAP_FFMPEG, options)
            )
        _validate_frame_size(_get_frame_size(video), _SUB_STREAM_HINT)
        yield None
        open_time = time.monotonic()
        if not video.grab() and time.monotonic() - open_time >= KEYFRAME_TIMEOUT_SECONDS:
            raise HardwareError(
                f"the RTSP stream sent no keyframe for {KEYFRAME_TIMEOUT_SECONDS:g} s; "
                "shorten the camera's keyframe (I-frame) interval"
            )
        rate_limiter, lag_detector = _FrameRateLimiter(fps), StreamLagDetector(time.monotonic())
        while _grab_within_timeout(video):
            # A stream may declare its size only at a keyframe, and may change it.
            _validate_frame_size(_get_frame_size(video), _SUB_STREAM_HINT)
            is_fresh = lag_detector.is_frame_fresh(
                time.monotonic(), video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            )
            yield _retrieve_frame(video) if is_fresh and rate_limiter.is_frame_due() else None
    raise HardwareError(
        "the RTSP stream stopped: `source` in [camera] closed the connection or sent no data "
        f"for {READ_TIMEOUT_SECONDS:g} s"
    )


def capture_http_frames(
    url: str, fps: float, ca_file: Path | None = None, verify_certificate: bool = True
) -> FrameStream:
    """Yield frames from the MJPEG stream at `url`. Parameters are as in `capture_rtsp_frames`."""
    from edgeface.drivers.http_stream import stream_jpegs

    rate_limiter, stall_detector = _FrameRateLimiter(fps), StreamStallDetector()
    timeouts_seconds = (READ_TIMEOUT_SECONDS, OPEN_TIMEOUT_SECONDS)
    with contextlib.closing(
        stream_jpegs(url, ca_file, verify_certificate, timeouts_seconds)
    ) as jpegs:
        for jpeg in jpegs:
            _validate_frame_size(size := read_jpeg_size(jpeg), _SUB_STREAM_HINT)
            frame = None
            if stall_detector.is_frame_fresh(time.monotonic()) and rate_limiter.is_frame_due():
                with contextlib.suppress(FrameError):
                    is_oversized = max(size) > MAX_SIDE_PIXELS
                    frame = (
                        _downscale_to_frame(Frame(jpeg).get_pixels())
                        if is_oversized
                        else Frame(jpeg)
                    )
            yield frame


def play_recording(path: Path, fps: float) -> FrameStream:
    """Yield the frames of the recording at `path` in real time; `fps` applies to a directory."""
    from edgeface.vision.recordings import read_recording

    if not path.exists():
        # A mistyped stream URL is treated as a path; do not print it, as it may contain a password.
        source_label = "the source" if re.search(r"[@=?&]|..:", str(path)) else f"source {path}"
        raise HardwareError(
            f'{source_label}: no such file; a camera source is "ribbon", an index, /dev/..., '
            "rtsp://... or http://..."
        )
    start_time, is_video = None, path.is_file()
    for offset_seconds, frame in read_recording(path.resolve(), fps):
        start_time = start_time or time.monotonic()
        time.sleep(max(0.0, start_time + offset_seconds - time.monotonic()))
        yield _downscale_to_frame(frame.get_pixels()) if is_video else frame


def rotate_frames(frames: FrameStream, degrees: int) -> FrameStream:
    """Yield `frames` rotated by `degrees`, and None for a frame that cannot be decoded."""
    with contextlib.closing(frames):
        for frame in frames:
            try:
                yield frame and Frame(orientation.rotate_image(frame.get_pixels(), degrees))
            except FrameError:
                yield None


class _FrameRateLimiter:
    """Drops frames to limit the frame rate to `fps`."""

    def __init__(self, fps: float) -> None:
        self._interval_seconds = 1 / fps
        self._next_due_time = 0.0

    def is_frame_due(self) -> bool:
        now = time.monotonic()
        if now < self._next_due_time - self._interval_seconds / 2:
            return False
        self._next_due_time = max(self._next_due_time, now) + self._interval_seconds
        return True


@contextlib.contextmanager
def _open_video_capture(
    label: str, source: int | str, backend: int, options: list[int] | None = None
) -> Iterator[cv2.VideoCapture]:
    # OpenCV would log a warning on every retry.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    video = cv2.VideoCapture(source, backend, options or [])
    try:
        if not video.isOpened():
            raise HardwareError(f"cannot open {label}")
        yield video
    finally:
        video.release()


@contextlib.contextmanager
def _set_ffmpeg_options(options: dict[str, str]) -> Iterator[None]:
    """Append `options` to `_FFMPEG_OPTIONS_VARIABLE` for the duration of the context."""
    previous_options = os.environ.get(_FFMPEG_OPTIONS_VARIABLE)
    entries = [
        f"{name};" + re.sub(r"[\\'|;\s]", r"\\\g<0>", value) for name, value in options.items()
    ]
    # `_FFMPEG_OPTIONS_VARIABLE` overrides OpenCV's default RTSP transport (TCP), so repeat it.
    os.environ[_FFMPEG_OPTIONS_VARIABLE] = "|".join(
        [previous_options or "rtsp_flags;prefer_tcp", *entries]
    )
    try:
        yield
    finally:
        if previous_options is None:
            del os.environ[_FFMPEG_OPTIONS_VARIABLE]
        else:
            os.environ[_FFMPEG_OPTIONS_VARIABLE] = previous_options


def _grab_within_timeout(video: cv2.VideoCapture) -> bool:
    """Grab a frame from `video`; return False on failure or after `READ_TIMEOUT_SECONDS`."""
    start_time = time.monotonic()
    return video.grab() and time.monotonic() - start_time < READ_TIMEOUT_SECONDS


def _get_frame_size(video: cv2.VideoCapture) -> tuple[int, int]:
    return int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))


def _validate_frame_size(size: tuple[int, int], hint: str) -> None:
    width, height = size
    if width * height > MAX_PIXELS:
        raise HardwareError(
            f"frame size {width}x{height} exceeds {MAX_PIXELS / 1e6:g} megapixels; {hint}",
            width=width,
            height=height,
            limit=MAX_PIXELS,
        )


def _clamp_frame_size(width: int, height: int) -> tuple[int, int]:
    """Scale `width` and `height` down to `MAX_SIDE_PIXELS`, rounding scaled values down to even."""
    if (longest_side := max(width, height)) <= MAX_SIDE_PIXELS:
        return width, height
    return (
        2 * (width * MAX_SIDE_PIXELS // longest_side // 2),
        2 * (height * MAX_SIDE_PIXELS // longest_side // 2),
    )


def _downscale_to_frame(pixels: Array) -> Frame:
    height, width = pixels.shape[:2]
    size = _clamp_frame_size(width, height)
    return Frame(pixels if size == (width, height) else cv2.resize(pixels, size))


def _retrieve_frame(video: cv2.VideoCapture) -> Frame | None:
    is_retrieved, image_data = video.retrieve()
    if not is_retrieved:
        return None
    if image_data.ndim == 3:
        return _downscale_to_frame(image_data)
    jpeg = next(split_jpegs([image_data.tobytes()]), None)
    return None if jpeg is None else Frame(jpeg)
