"""Camera frames with lazy decoding."""

from pathlib import Path

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.common.errors import EdgefaceError
from edgeface.vision.image import WORKING_SIDE_PIXELS, ImageError, read_photo

THUMBNAIL_SIZE_PIXELS = (80, 60)


class FrameError(EdgefaceError):
    """A frame cannot be decoded."""

    code = "invalid_frame"


class Frame:
    """A lazily decoded camera frame; `content` is BGR pixels, JPEG bytes or an image path."""

    __slots__ = ("_content",)

    def __init__(self, content: Array | bytes | Path) -> None:
        self._content = content

    def get_pixels(self) -> Array:
        """Return the BGR pixels, decoding them on first use. Raises FrameError."""
        if isinstance(self._content, bytes):
            self._content = _decode_jpeg(self._content, cv2.IMREAD_COLOR)
        elif isinstance(self._content, Path):
            self._content = _read_image(self._content, WORKING_SIDE_PIXELS)
        return self._content

    def make_thumbnail(self) -> Array:
        """Return a greyscale thumbnail, using a fast reduced decode. Raises FrameError."""
        width, height = THUMBNAIL_SIZE_PIXELS
        if isinstance(self._content, bytes):
            grey = _decode_jpeg(self._content, cv2.IMREAD_REDUCED_GRAYSCALE_8)
        elif isinstance(self._content, Path):
            grey = cv2.cvtColor(_read_image(self._content, width), cv2.COLOR_BGR2GRAY)
        else:
            downsampled = cv2.resize(self._content, (2 * width, 2 * height))
            grey = cv2.cvtColor(downsampled, cv2.COLOR_BGR2GRAY)
        return cv2.resize(grey, THUMBNAIL_SIZE_PIXELS, interpolation=cv2.INTER_AREA)


def encode_jpeg(pixels: Array, quality: int = 95) -> bytes:
    """Encode `pixels` as a JPEG with `quality` from 0 to 100."""
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _read_image(path: Path, side_pixels: int) -> Array:
    try:
        return read_photo(path, side_pixels).pixels
    except ImageError as error:
        raise FrameError(f"frame file {path}: {error}", path=path) from error


def _decode_jpeg(jpeg: bytes, flags: int) -> Array:
    try:
        pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FrameError(
            f"the camera sent a frame of {len(jpeg)} bytes that is not a readable JPEG",
            size=len(jpeg),
        )
    return pixels
