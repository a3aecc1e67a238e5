"""Annotated copies of photos, with bounding boxes and names."""

import contextlib
import io
import itertools
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from edgeface.common.files import make_private_dir, write_private_file
from edgeface.vision.image import DecodedPhoto

# Fallbacks for non-ASCII text: Pillow's default font has only Latin glyphs.
_UNICODE_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf")


def save_annotated_image(
    photo: DecodedPhoto,
    labels: Sequence[tuple[Sequence[int], str, bool]],
    output_directory: Path,
    stem: str,
) -> None:
    """Save `photo` with its `labels` as `stem`.jpg, adding a number if that file exists.

    Each label is (box, text, is_member); the box is in pixels of the full-size image.
    """
    image = Image.fromarray(photo.pixels[:, :, ::-1])
    draw, font_size = ImageDraw.Draw(image), max(12, max(image.size) // 40)
    for box, text, is_member in labels:
        x, y, width, height = (value / photo.scale for value in box)
        colour, font = "#15803d" if is_member else "#b91c1c", _load_font(text, font_size)
        draw.rectangle((x, y, x + width, y + height), outline=colour, width=font_size // 6)
        text_origin = (max(x, 0) + 2, max(y - 1.3 * font_size, 0))
        left, top, right, bottom = draw.textbbox(text_origin, text, font)
        draw.rectangle((left - 2, top - 2, right + 2, bottom + 2), fill=colour)
        draw.text(text_origin, text, "white", font)
    jpeg_buffer = io.BytesIO()
    image.save(jpeg_buffer, "JPEG", quality=90)
    make_private_dir(output_directory)
    for copy_number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            file_name = f"{stem}.jpg" if copy_number == 1 else f"{stem}-{copy_number}.jpg"
            write_private_file(
                output_directory / file_name, jpeg_buffer.getvalue(), overwrite=False, durable=False
            )
            break


def _load_font(text: str, font_size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for font_name in () if text.isascii() else _UNICODE_FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(font_name, font_size)
    return ImageFont.load_default(font_size)
