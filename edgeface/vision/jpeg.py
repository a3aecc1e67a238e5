"""Direct JPEG decoding to BGR, which avoids Pillow's import and two copies of each image."""

import io
import math
from pathlib import Path

import simplejpeg

from edgeface.common.arrays import Array

_START_OF_IMAGE = b"\xff\xd8\xff"
_MAX_FILE_BYTES = 32 * 2**20  # the whole file is held in memory
_DOWNSCALE_FACTORS = (8, 4, 2, 1)  # the DCT scalings that libjpeg-turbo implements with SIMD
_ORIENTATION_MARKERS = (b"Exif\0\0", b"tiff:Orientation")


def try_read_jpeg(
    path: Path, working_side_pixels: int, max_pixels: int, greyscale: bool = False
) -> tuple[Array, int, int] | None:
    """Return the pixels, full-size longer side and EXIF orientation of the JPEG at `path`.

    The pixels are BGR, or 2-D with `greyscale`, and their longer side is under twice
    `working_side_pixels`. Returns None for a file that needs the general decoder: another format,
    CMYK, damaged, or larger than `max_pixels`.
    """
    try:
        with path.open("rb", buffering=0) as stream:
            if stream.read(3) != _START_OF_IMAGE or path.stat().st_size > _MAX_FILE_BYTES:
                return None
            stream.seek(0)
            content = stream.readall()
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
        longest_side = max(height, width)
        max_factor = max(min(longest_side // working_side_pixels, height, width), 1)
        factor = next(factor for factor in _DOWNSCALE_FACTORS if factor <= max_factor)
        if (
            colour_space in ("CMYK", "YCCK")
            or height * width > max_pixels
            or math.ceil(longest_side / factor) >= 2 * working_side_pixels
        ):
            return None
        pixels = simplejpeg.decode_jpeg(
            content,
            "GRAY" if greyscale else "BGR",
            min_height=math.ceil(height / factor),
            min_width=math.ceil(width / factor),
        )
        return pixels[..., 0] if greyscale else pixels, longest_side, _read_orientation(content)
    # simplejpeg raises KeyError for an unusual chroma subsampling.
    except OSError, ValueError, KeyError, SyntaxError:
        return None


def _read_orientation(content: bytes) -> int:
    """Return the orientation in the EXIF or XMP data of the JPEG `content`, or 1 (upright)."""
    if not any(marker in content for marker in _ORIENTATION_MARKERS):
        return 1
    from PIL import ExifTags
    from PIL.JpegImagePlugin import JpegImageFile

    with JpegImageFile(io.BytesIO(content)) as image:
        orientation: int = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation
