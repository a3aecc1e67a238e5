"""Photo discovery and decoding, for common formats, colour modes and EXIF orientations."""

import contextlib
import os
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.common.errors import EdgefaceError
from edgeface.common.files import is_system_file

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage
    from PIL.ImageFile import ImageFile

PHOTO_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm",
    ".heic", ".heif", ".tif", ".tiff", ".webp",
}  # fmt: skip
MAX_PIXELS = 64_000_000
WORKING_SIDE_PIXELS = 2000
_PILLOW_FORMATS = ("JPEG", "PNG", "PPM", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FLIP_CODE_BY_ORIENTATION = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # applied after transposition

# Pillow warns about non-fatal metadata errors, and about image sizes that `read_photo` rejects.
warnings.filterwarnings("ignore", module=r"PIL\.")


class ImageError(EdgefaceError):
    """A file cannot be decoded as an image or video. Callers prefix the message with the path."""

    code = "invalid_image"


@dataclass(frozen=True, eq=False)
class DecodedPhoto:
    """The decoded pixels of a photo, and their scale relative to the original."""

    pixels: Array  # upright; BGR and downscaled according to the arguments of `read_photo`
    scale: float  # full-size pixels per element of `pixels`


def walk_files(directory: Path, _ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files under `directory` recursively, sorted by name, without system files."""
    if any(map(directory.samefile, _ancestors)):  # symlink cycle
        return
    with os.scandir(directory) as entries:
        # `DirEntry.is_file` uses the cached file type, which avoids a stat call for each file.
        sorted_entries = sorted(
            (entry.name, entry.is_file(follow_symlinks=False)) for entry in entries
        )
    for name, is_file in sorted_entries:
        if is_system_file(path := directory / name):
            continue
        if not is_file and path.is_dir():
            yield from walk_files(path, (*_ancestors, directory))
        else:
            yield path


def read_photo(
    path: Path, working_side_pixels: int = WORKING_SIDE_PIXELS, allow_greyscale: bool = False
) -> DecodedPhoto:
    """Decode the image at `path` to upright BGR pixels. Raises ImageError.

    An image whose longer side is at least twice `working_side_pixels` is downscaled during
    decoding. With `allow_greyscale`, the pixels are 2-D if that makes decoding faster.
    """
    # The decoders are imported lazily, so that a running door loads neither.
    from edgeface.vision.jpeg import try_read_jpeg

    if not path.is_file():
        raise ImageError(
            f"{'not a regular file' if path.exists() else 'no such file'}: "
            f"image path {path.name[:100]!r}"
        )
    if jpeg := try_read_jpeg(path, working_side_pixels, MAX_PIXELS, allow_greyscale):
        pixels, longest_side, orientation = jpeg
        pixels = _apply_orientation(pixels, orientation)
    else:
        pixels, longest_side = _read_with_pillow(path, working_side_pixels)
    return DecodedPhoto(pixels, longest_side / max(pixels.shape[:2]))


def _read_with_pillow(path: Path, working_side_pixels: int) -> tuple[Array, int]:
    """Return the upright BGR pixels of the image at `path`, and its full-size longer side."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    # Detect HEIF by content, because phones and messaging apps often name HEIC files .jpg.
    if "HEIF" not in Image.OPEN:
        Image.register_open("HEIF", _open_heic, lambda header: header[4:8] == b"ftyp")
    # Pillow's AVIF decoder rejects frames above half of MAX_IMAGE_PIXELS.
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS)
    size_limit_message = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with path.open("rb") as stream, Image.open(stream, formats=_PILLOW_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(
                    f"image size {image.width}x{image.height} pixels is {size_limit_message}",
                    limit=MAX_PIXELS,
                    size=image.width * image.height,
                )
            longest_side = max(image.size)
            if longest_side >= 2 * working_side_pixels:
                image.draft(None, _scale_size(image.size, working_side_pixels))
            if max(image.size) >= 2 * working_side_pixels:
                pixels = _decode_downscaled(image, stream, working_side_pixels)
            else:
                ImageOps.exif_transpose(image, in_place=True)
                pixels = _convert_to_bgr(image)
    except Image.DecompressionBombError as error:
        raise ImageError(f"image is {size_limit_message}: {error}", limit=MAX_PIXELS) from error
    except UnidentifiedImageError as error:
        raise ImageError(
            f"not an image in a known format; expected one of {', '.join(_PILLOW_FORMATS)}"
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, zlib.error) as error:
        raise ImageError(
            f"image file {path.name[:100]!r} cannot be read: "
            f"{getattr(error, 'strerror', None) or error}"
        ) from error
    return pixels, longest_side


def _decode_downscaled(image: ImageFile, stream: IO[bytes], longest_side: int) -> Array:
    """Return upright BGR pixels of `image`, downscaled to `longest_side` one strip at a time."""
    from PIL import ExifTags, Image

    from edgeface.vision.image_strips import decode_strips

    narrowed = bytearray()
    with contextlib.closing(decode_strips(image, stream)) as strips:
        for strip in strips:
            size = _scale_size(image.size, longest_side)  # loading may rotate `image`
            strip_size = (size[0], strip.height)
            narrowed += cv2.resize(
                _convert_to_bgr(strip), strip_size, interpolation=cv2.INTER_AREA
            ).data
    rows = np.frombuffer(narrowed, np.uint8).reshape(-1, size[0], 3)
    pixels = cv2.resize(rows, size, interpolation=cv2.INTER_AREA)
    # The PNG plugin's own `getexif` would decode the whole image.
    return _apply_orientation(pixels, Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))


def _apply_orientation(pixels: Array, orientation: int) -> Array:
    """Return `pixels` upright, given their EXIF `orientation`. An invalid value is ignored."""
    if orientation in _TRANSPOSED_ORIENTATIONS:
        pixels = cv2.transpose(pixels)
    flip_code = _FLIP_CODE_BY_ORIENTATION.get(orientation)
    return pixels if flip_code is None else cv2.flip(pixels, flip_code)


def _scale_size(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    return max(1, size[0] * longest_side // max(size)), max(1, size[1] * longest_side // max(size))


def _convert_to_bgr(image: PillowImage) -> Array:
    from PIL import Image

    if image.mode.startswith("I"):  # 16-bit greyscale, which convert() would clip
        grey: Array = (np.asarray(image) >> 8).astype(np.uint8)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    # Pillow stores four bytes per pixel, so exporting RGBX needs no conversion.
    padded = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
    return cv2.cvtColor(padded.reshape(image.height, image.width, 4), cv2.COLOR_RGBA2BGR)


def _open_heic(stream: IO[bytes], name: str | bytes) -> ImageFile:
    """Open `stream` as a HEIC file, importing `pillow_heif` lazily to reduce memory use."""
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError as error:
        raise ImageError(
            f"cannot import {error.name}; HEIC needs the [heic] extra: pip install '.[heic]'"
        ) from error
    image: ImageFile = HeifImageFile(stream, name)  # type: ignore[no-untyped-call]
    return image
