"""The check, for `doctor` and `setup`, that a camera's video is not too compressed for liveness."""

import time
from contextlib import closing
from pathlib import Path

from edgeface.common.arrays import Array
from edgeface.config.schema import Config
from edgeface.drivers.camera import Camera
from edgeface.recognition.liveness.compression import (
    COMPRESSED_REASON,
    SEVERE_COMPRESSION_LEVEL,
    estimate_stream_compression,
)
from edgeface.service import hardware
from edgeface.vision.frame import FrameError

# An encoder drops faint noise at any bit rate, so a static scene can raise the estimate.
_WARNING = f"{COMPRESSED_REASON} (if nobody was in view, check again with a face at the camera)"
_FRAME_COUNT = 12
_TIMEOUT_SECONDS = 8.0
_POLL_INTERVAL_SECONDS = 0.005  # shorter than a frame, so that the frames are successive


def is_encoded_stream(config: Config) -> bool:
    """Return whether the camera in `config` is a network stream or a video file."""
    camera = config.camera
    return camera is not None and (
        camera.source_type in ("rtsp", "http")
        or (camera.source_type == "recording" and Path(str(camera.source)).is_file())
    )


def probe_stream_compression(config: Config) -> str | None:
    """Connect to the stream in `config`, and return the result of `get_compression_warning`.

    Returns None for any other kind of camera, which a running service holds exclusively.
    """
    if not is_encoded_stream(config):
        return None
    with closing(hardware.open_camera(config)) as camera:
        return get_compression_warning(camera)


def get_compression_warning(camera: Camera) -> str | None:
    """Return a warning if the next frames of `camera` are too compressed; None if none arrive."""
    frames: list[Array] = []
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while len(frames) < _FRAME_COUNT and time.monotonic() < deadline and not camera.last_error:
        if frame := camera.read_latest_frame():
            try:
                frames.append(frame.get_pixels())
            except FrameError:
                continue
        else:
            time.sleep(_POLL_INTERVAL_SECONDS)
    is_severe = estimate_stream_compression(frames) >= SEVERE_COMPRESSION_LEVEL
    return _WARNING if is_severe else None
