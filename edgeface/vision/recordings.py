"""Reading of video files and frame directories as timestamped frames."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import cv2

from edgeface.common.errors import InvalidFileError, UsageError
from edgeface.common.files import is_system_file
from edgeface.vision.frame import Frame
from edgeface.vision.image import MAX_PIXELS, PHOTO_SUFFIXES, ImageError

VIDEO_SUFFIXES = {
    ".264", ".265", ".3gp", ".avi", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mkv",
    ".mov", ".mp4", ".mts", ".ts", ".webm",
}  # fmt: skip
_MAX_SAMPLED_SECONDS = 120
_MAX_DECLARED_FPS = 240  # a higher value is the container's time base


def read_recording(path: Path, fps: float = 10) -> Iterator[tuple[float, Frame]]:
    """Yield (timestamp in seconds, frame) from `path`, a video file or a directory of images.

    `fps` applies to a directory, and to a video with neither timestamps nor a valid frame rate.
    """
    if not 0 < fps <= 1000:
        raise UsageError(f"fps must be above 0 and at most 1000, got {fps}", fps=fps)
    if path.is_dir():
        return _read_directory_frames(path, fps)
    return _read_video_frames(path, fps)


def sample_video(path: Path, frame_count: int) -> Iterator[Frame]:
    """Yield up to `frame_count` frames, evenly spaced over `_MAX_SAMPLED_SECONDS` of `path`."""
    # Count the packets without decoding them: streamed formats declare no valid frame count.
    with _open_video(path, [cv2.CAP_PROP_FORMAT, -1]) as video:
        declared_fps = _get_declared_fps(video) or _MAX_DECLARED_FPS
        scan_frame_count = 0
        while (
            scan_frame_count < _MAX_SAMPLED_SECONDS * declared_fps
            and video.grab()
            and video.get(cv2.CAP_PROP_POS_MSEC) < 1000 * _MAX_SAMPLED_SECONDS
        ):
            scan_frame_count += 1
    step = -(-scan_frame_count // frame_count)
    with _open_video(path) as video:
        for index in range(scan_frame_count):
            if not video.grab():
                break
            if index % step == 0 and (retrieve_result := video.retrieve())[0]:
                yield Frame(retrieve_result[1])


def _read_directory_frames(directory: Path, fps: float) -> Iterator[tuple[float, Frame]]:
    files = [file for file in directory.iterdir() if file.suffix.lower() in PHOTO_SUFFIXES]
    files = sorted((file for file in files if not is_system_file(file)), key=make_natural_sort_key)
    if not files:
        raise InvalidFileError(f"frame directory {directory} contains no frames", path=directory)
    for index, path in enumerate(files):
        yield index / fps, Frame(path)


def make_natural_sort_key(path: Path) -> str:
    """Return a sort key for `path` that orders numbers by value, so that 10.jpg follows 9.jpg."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _read_video_frames(path: Path, fps: float) -> Iterator[tuple[float, Frame]]:
    has_frames = False
    try:
        with _open_video(path) as video:
            for timestamp in _grab_frames(video, fps):
                if (retrieve_result := video.retrieve())[0]:
                    has_frames = True
                    yield timestamp, Frame(retrieve_result[1])
    except ImageError as error:
        raise InvalidFileError(f"video file {path}: {error}", path=path) from error
    if not has_frames:
        raise InvalidFileError(f"video file {path} contains no frames", path=path)


def _grab_frames(video: cv2.VideoCapture, fallback_fps: float) -> Iterator[float]:
    """Grab each frame of `video`, and yield its time in seconds since the first frame.

    Where the stream's timestamp is missing or runs backwards, as in a raw H.264 stream or in
    concatenated files, the time advances by one frame at the declared rate or `fallback_fps`.
    """
    default_interval_seconds = 1 / (_get_declared_fps(video) or fallback_fps)
    timestamp, previous_stream_time = 0.0, None
    while video.grab():
        stream_time = video.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if previous_stream_time is not None:
            interval_seconds = stream_time - previous_stream_time
            timestamp += interval_seconds if interval_seconds > 0 else default_interval_seconds
        previous_stream_time = stream_time
        yield round(timestamp, 9)


def _get_declared_fps(video: cv2.VideoCapture) -> float | None:
    fps = video.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps <= _MAX_DECLARED_FPS else None


@contextlib.contextmanager
def _open_video(path: Path, options: list[int] | None = None) -> Iterator[cv2.VideoCapture]:
    if not path.is_file():
        raise ImageError(f"no such file: video path {path.absolute()}", path=path)
    # Pass an absolute path, so that FFmpeg cannot interpret it as a URL.
    video = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG, options or [])
    try:
        if not video.isOpened():
            raise ImageError(
                f"not a video in a known format: FFmpeg cannot open {path.name[:100]!r}", path=path
            )
        width, height = video.get(cv2.CAP_PROP_FRAME_WIDTH), video.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if width * height > MAX_PIXELS:
            raise ImageError(
                f"frames of {width:.0f}x{height:.0f} pixels are "
                f"larger than the limit of {MAX_PIXELS // 10**6} megapixels",
                limit=MAX_PIXELS,
            )
        yield video
    finally:
        video.release()
