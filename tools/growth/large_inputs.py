"""Measures single inputs near their limits: an access list, a workbook and large photos."""

from collections.abc import Iterator
from pathlib import Path

import openpyxl
import pillow_heif
from PIL import Image

from edgeface.vision.image import MAX_PIXELS
from tools.growth.measurement import ResourceUsage, measure_command, read_usage
from tools.growth.synthetic_site import SiteSize, build_site

_LIMIT_MEGAPIXELS = MAX_PIXELS // 10**6
# (file suffix, megapixels, Pillow's save options). Pillow decodes the last three formats whole.
_IMAGE_FORMATS = (
    ("jpg", 50, {}),
    ("png", 50, {"compress_level": 1}),
    ("heic", 12, {"enc_params": {"preset": "ultrafast"}}),
    ("webp", _LIMIT_MEGAPIXELS, {"method": 0}),
    ("tiff", _LIMIT_MEGAPIXELS, {"compression": "tiff_lzw"}),
    ("avif", _LIMIT_MEGAPIXELS, {"speed": 10}),
)
_WORKBOOK_ROW_COUNT = 120_000


def measure_large_site(
    directory: Path, cache_directory: Path
) -> Iterator[tuple[str, ResourceUsage]]:
    """Yield the usage of commands at 10,000 members, and of the door that receives them."""
    build_site(directory, SiteSize(10_000, 500, 100, door_count=2, face_count=0), [])
    measure_command("revoke", "Mémber 4")  # sends the first access list
    yield "revoke at 10,000 members, with two doors", measure_command("revoke", "Mémber 5")
    yield "the same revoke, on one door", read_usage(directory / "door1" / "usage")
    yield "group list at 10,000 members and 500 groups", measure_command("group", "list")
    if not (path := cache_directory / "members.xlsx").exists():
        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet()
        sheet.append(["name", "card", "groups"])
        for index in range(_WORKBOOK_ROW_COUNT):
            sheet.append([f"Person {index}", index + 1, "Group 0"])
        workbook.save(path)
    yield (
        f"people import, rejecting {_WORKBOOK_ROW_COUNT:,} workbook rows",
        measure_command("people", "import", path, expected_error="at most 20000 people"),
    )


def measure_large_photos(
    bundle: Path, photo: Path, cache_directory: Path
) -> Iterator[tuple[str, ResourceUsage]]:
    """Yield the usage of `identify` with `bundle`, on `photo` and on enlargements of it."""
    pillow_heif.register_heif_opener()
    yield "identify, the original photo", measure_command("identify", bundle, photo)
    for suffix, megapixels, options in _IMAGE_FORMATS:
        if not (path := cache_directory / f"{photo.stem}-{megapixels}.{suffix}").exists():
            with Image.open(photo) as image:
                scale = (megapixels * 10**6 / image.width / image.height) ** 0.5
                size = int(scale * image.width), int(scale * image.height)
                image.resize(size, Image.Resampling.BILINEAR).save(path, **options)
        yield (
            f"identify, {megapixels}-megapixel {suffix}",
            measure_command("identify", bundle, path),
        )
