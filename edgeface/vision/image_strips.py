"""Decoding of a large image as horizontal strips, so that no full-size copy is made.

PNG, BMP and PNM files are streamed. The other formats' decoders produce the whole image.
"""

import struct
import threading
import zlib
from collections.abc import Generator, Iterator
from typing import IO

import cv2
import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from edgeface.common.arrays import Array

_STRIP_PIXELS = 500_000
_READ_BYTES = 2**16
_PNG_MODE_BY_COLOUR_TYPE = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}
_PNG_HEADER_OFFSET = 24  # file offset of the bit depth field in the IHDR chunk
_full_decode_lock = threading.Lock()  # limits parallel decoding to one full-size image in memory


def decode_strips(image: ImageFile, stream: IO[bytes]) -> Generator[Image.Image]:
    """Yield the rows of `image`, which was opened from `stream`, in strips from top to bottom.

    Afterwards, `Image.Image.getexif(image)` has the orientation that remains to be applied.
    """
    row_count = max(1, _STRIP_PIXELS // image.width)
    if image.format == "PNG" and (png_layout := _read_png_layout(image, stream)):
        yield from _decode_png_strips(image, stream, row_count, *png_layout)
    elif image.format in ("BMP", "PPM") and image.mode == "RGB" and image.tile[0][0] == "raw":
        yield from _decode_raw_strips(image, stream, row_count)
    elif image.format == "JPEG":  # `Image.draft` has already downscaled the JPEG
        yield from _crop_strips(image, row_count)
    else:
        with _full_decode_lock:
            if image.format == "HEIF" and image.mode in ("RGB", "RGBA"):
                yield from _split_array(_decode_heif(stream), row_count)
            elif image.format == "WEBP" and not getattr(image, "is_animated", False):
                yield from _split_array(_decode_webp(stream), row_count)
            else:
                yield from _crop_strips(image, row_count)


def _decode_heif(stream: IO[bytes]) -> Array:
    """Return a view of libheif's RGB(A) buffer, which Pillow's plugin would copy."""
    from pillow_heif import open_heif

    stream.seek(0)
    heif_file = open_heif(stream, remove_stride=False)
    content = heif_file.data  # decoding may change `heif_file.size`
    (width, height), channel_count = heif_file.size, len(heif_file.mode)
    strides = (heif_file.stride, channel_count, 1)
    return np.ndarray((height, width, channel_count), np.uint8, content, strides=strides)


def _decode_webp(stream: IO[bytes]) -> Array:
    """Decode `stream` to RGB(A) pixels with OpenCV; Pillow would make three full-size copies."""
    stream.seek(0)
    pixels = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError(
            f"invalid WebP image data: OpenCV cannot decode the {stream.tell()}-byte stream"
        )
    conversion = cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
    for row in pixels:  # a whole-image conversion would copy the image
        row[:] = cv2.cvtColor(row[None], conversion)[0]
    return pixels


def _split_array(pixels: Array, row_count: int) -> Iterator[Image.Image]:
    for top in range(0, len(pixels), row_count):
        yield Image.fromarray(pixels[top : top + row_count].copy())


def _crop_strips(image: ImageFile, row_count: int) -> Iterator[Image.Image]:
    image.load()  # rotates a TIFF, and may thus change `image.size`
    for top in range(0, image.height, row_count):
        yield image.crop((0, top, image.width, min(top + row_count, image.height)))
    image.im = Image.new(image.mode, (1, 1)).im  # `close` would also discard the metadata


def _decode_raw_strips(
    image: ImageFile, stream: IO[bytes], row_count: int
) -> Iterator[Image.Image]:
    _, _, offset, arguments = image.tile[0]
    if not isinstance(arguments, tuple):  # a PNM tile specifies only the raw mode
        arguments = (arguments, 3 * image.width, 1)
    raw_mode, stride, direction = arguments
    for top in range(0, image.height, row_count):
        size = (image.width, min(row_count, image.height - top))
        stream.seek(offset + stride * (top if direction > 0 else image.height - top - size[1]))
        content = stream.read(stride * size[1])
        yield Image.frombytes("RGB", size, content, "raw", raw_mode, stride, direction)


def _read_png_layout(image: ImageFile, stream: IO[bytes]) -> tuple[str, int] | None:
    """Return the 8-bit mode and the bytes per sample of a PNG that can be streamed, else None."""
    stream.seek(_PNG_HEADER_OFFSET)
    bit_depth, colour_type, _, _, is_interlaced = stream.read(5)
    mode = _PNG_MODE_BY_COLOUR_TYPE.get(colour_type)
    if not mode or is_interlaced or bit_depth < 8 or "transparency" in image.info:
        return None
    return mode, bit_depth // 8


def _decode_png_strips(
    image: ImageFile, stream: IO[bytes], row_count: int, mode: str, sample_bytes: int
) -> Iterator[Image.Image]:
    row_bytes = 1 + image.width * len(mode) * sample_bytes  # the filter type, then the samples
    chunks, decompressor = _read_png_data(image, stream), zlib.decompressobj()
    previous_row = bytes(image.width * len(mode))
    for top in range(0, image.height, row_count):
        height, content = min(row_count, image.height - top), bytearray()
        while (missing_bytes := height * row_bytes - len(content)) > 0:
            compressed = decompressor.unconsumed_tail or next(chunks, b"")
            content += (decompressed := decompressor.decompress(compressed, missing_bytes))
            if not decompressed and (not compressed or decompressor.eof):
                raise EOFError(f"image file is truncated: PNG data ends before row {top + height}")
        rows = np.frombuffer(content, np.uint8).reshape(height, row_bytes)
        # Filters work on bytes, so the high bytes of 16-bit samples form an 8-bit image. They refer
        # to the row above, so Pillow's decoder gets `previous_row` first, with filter type 0.
        filtered = (
            b"\0" + previous_row + np.hstack([rows[:, :1], rows[:, 1::sample_bytes]]).tobytes()
        )
        size = (image.width, height + 1)
        strip = Image.frombytes(mode, size, zlib.compress(filtered, 0), "zip", mode)
        previous_row = strip.crop((0, height, *size)).tobytes()
        yield strip.crop((0, 1, *size))
    for _ in chunks:  # an eXIf chunk may follow the image data
        pass


def _read_png_data(image: ImageFile, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of the IDAT chunks in `stream`, and store an eXIf chunk in `image.info`."""
    position = 8
    while stream.seek(position) and len(header := stream.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", header)
        position += 12 + length
        if chunk_type == b"IEND":
            return
        if chunk_type == b"eXIf":
            image.info["exif"] = stream.read(min(length, _READ_BYTES))
        elif chunk_type == b"IDAT":
            for offset in range(0, length, _READ_BYTES):
                yield stream.read(min(_READ_BYTES, length - offset))
