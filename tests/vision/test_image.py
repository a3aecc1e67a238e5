import io
import struct
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFile

from edgeface.vision import image_strips, jpeg
from edgeface.vision.image import ImageError, read_photo, walk_files

EXIF_ORIENTATION_TAG = 0x0112


@pytest.fixture
def image():
    """Return a smooth gradient image that differs in every corner and channel."""
    y, x = np.mgrid[:96, :128]
    return Image.fromarray(np.dstack([2 * x, 2 * y, 250 - x - y]).astype(np.uint8))


def compute_mean_error(path, image):
    return np.abs(read_photo(path).pixels[:, :, ::-1].astype(int) - image.convert("RGB")).mean()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpeg", "CMYK"),
        ("a.png", "RGBA"),
        ("a.png", "LA"),
        ("a.webp", "RGB"),
        ("a.gif", "P"),
        ("a.pgm", "L"),
        ("a.bmp", "RGB"),
        ("a.tiff", "CMYK"),
        ("José 李.png", "RGB"),
    ],
)
def test_each_format_decodes_to_same_pixels(tmp_path, image, name, mode):
    image = image.convert(mode)
    image.save(tmp_path / name, quality=95) if "j" in name.lower() else image.save(tmp_path / name)
    assert compute_mean_error(tmp_path / name, image) < 3


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tiff"])
def test_16_bit_image_is_scaled_not_clipped(tmp_path, image, name):
    grey = image.convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / name)
    assert compute_mean_error(tmp_path / name, grey) == 0


@pytest.mark.parametrize(("orientation", "degrees"), [(3, 180), (6, 90), (8, 270)])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_rotation_is_applied(tmp_path, image, name, orientation, degrees):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = orientation
    image.rotate(degrees, expand=True).save(tmp_path / name, exif=exif)
    assert compute_mean_error(tmp_path / name, image) < 3


def test_format_is_detected_from_content_not_extension(tmp_path, image):
    image.save(tmp_path / "a.jpg", "PNG")
    assert compute_mean_error(tmp_path / "a.jpg", image) == 0


def test_transparent_pixels_are_composited_on_white(tmp_path, image):
    image.putalpha(0)
    image.save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png").pixels == 255).all()


def test_heic_decodes_with_extra_and_error_names_missing_extra(tmp_path, image, monkeypatch):
    pillow_heif.from_pillow(image).save(tmp_path / "IMG_1.HEIC", quality=95)
    assert compute_mean_error(tmp_path / "IMG_1.HEIC", image) < 3
    (tmp_path / "IMG_1.jpg").hardlink_to(tmp_path / "IMG_1.HEIC")
    assert compute_mean_error(tmp_path / "IMG_1.jpg", image) < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"\[heic\]"):
        read_photo(tmp_path / "IMG_1.HEIC")


def test_50_megapixel_photo_is_downscaled(tmp_path):
    Image.new("L", (8160, 6120), 90).save(tmp_path / "a.jpg")
    photo = read_photo(tmp_path / "a.jpg")
    assert max(photo.pixels.shape) < 2100
    assert photo.pixels.shape[1] * photo.scale == pytest.approx(8160)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 11000, 60000])
def test_oversized_image_is_rejected_from_header(tmp_path, side):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG")
    content = bytearray(buffer.getvalue())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ImageError, match="64 megapixels"):
        read_photo(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.gif"])
def test_truncated_file_raises_image_error(tmp_path, image, name):
    image.save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    for length in (0, 20, len(content) // 2):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(ImageError):
            read_photo(tmp_path / name)


def test_walk_files_skips_system_files_and_symlink_cycles(tmp_path):
    (tmp_path / "day").mkdir()
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "a.jpg", "day/b.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "day/up").symlink_to(tmp_path)
    assert [path.name for path in walk_files(tmp_path)] == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("orientation", [1, 5])
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.png", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "I;16")),
        *(
            (f"a.{suffix}", "RGB")
            for suffix in ("bmp", "ppm", "tiff", "webp", "gif", "avif", "heic")
        ),
        ("a.tiff", "CMYK"),
        ("a.webp", "RGBA"),
        ("a.heic", "RGBA"),
    ],
)
def test_decoding_in_strips_equals_downscaling_the_whole_image(
    tmp_path, monkeypatch, name, mode, orientation
):
    monkeypatch.setattr(image_strips, "_STRIP_PIXELS", 1000)
    samples = np.random.default_rng(0).integers(0, 60, (98, 131, 4)).cumsum(0) // 16
    image = Image.fromarray(samples.astype(np.uint8))
    image = (
        Image.fromarray((samples[..., 0] * 250).astype(np.uint16))
        if mode == "I;16"
        else image.convert(mode)
    )
    exif, path = Image.Exif(), tmp_path / name
    exif[EXIF_ORIENTATION_TAG] = orientation
    (pillow_heif.from_pillow(image) if "heic" in name else image).save(path, exif=exif.tobytes())
    full_size, downscaled = read_photo(path).pixels, read_photo(path, 50).pixels
    assert downscaled.shape[:2] == ((50, 37) if len(full_size) == 131 else (37, 50))
    expected = cv2.resize(full_size, downscaled.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(downscaled.astype(int) - expected).max() <= 1


def test_streamed_16_bit_png_applies_exif_that_follows_the_image_data(tmp_path, image):
    content = cv2.imencode(".png", np.asarray(image).astype(np.uint16) * 256 + 99)[1].tobytes()
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    chunk = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(content[:-12] + chunk + content[-12:])
    expected = np.asarray(image.rotate(270, expand=True).reduce(2), int)
    assert np.abs(read_photo(tmp_path / "a.png", 64).pixels - expected).max() <= 1


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.ppm"])
def test_streamed_format_is_never_loaded_whole_and_truncation_is_detected(
    tmp_path, image, monkeypatch, name
):
    image.save(path := tmp_path / name)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("full-size decode"))
    assert read_photo(path, 32).scale == 4
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(ImageError):
        read_photo(path, 32)


def assert_jpeg_decoders_agree(path, monkeypatch, working_side_pixels):
    actual = read_photo(path, working_side_pixels)
    monkeypatch.setattr(jpeg, "try_read_jpeg", lambda *_: None)
    expected = read_photo(path, working_side_pixels)
    assert actual.scale == expected.scale
    np.testing.assert_array_equal(actual.pixels, expected.pixels)


@pytest.mark.parametrize("working_side_pixels", [2000, 60, 30, 15])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("L", {}),
        ("RGB", {"subsampling": "4:4:4"}),
        ("RGB", {"subsampling": "4:2:2"}),
        ("RGB", {"progressive": True}),
        ("RGB", {"keep_rgb": True}),
        ("RGB", {"xmp": b'<x tiff:Orientation="6"/>'}),
    ],
)
def test_direct_jpeg_decoding_equals_pillow(
    tmp_path, image, monkeypatch, mode, options, working_side_pixels
):
    image.crop((0, 0, 125, 91)).convert(mode).save(path := tmp_path / "a.jpg", **options)
    assert jpeg.try_read_jpeg(path, working_side_pixels, 10**6)
    assert_jpeg_decoders_agree(path, monkeypatch, working_side_pixels)


@pytest.mark.parametrize("orientation", range(10))
def test_direct_jpeg_decoding_applies_each_orientation(tmp_path, image, monkeypatch, orientation):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = orientation
    image.save(tmp_path / "a.jpg", exif=exif)
    assert_jpeg_decoders_agree(tmp_path / "a.jpg", monkeypatch, 2000)


def test_jpeg_with_recoverable_damage_decodes_silently(tmp_path, image, capfd):
    image.save(path := tmp_path / "a.jpg", quality=95)
    path.write_bytes(path.read_bytes()[:-2] + bytes(20) + b"\xff\xd9")
    assert compute_mean_error(path, image) < 3
    assert capfd.readouterr().err == ""


def test_oversized_jpeg_is_rejected_from_header(tmp_path, image):
    image.save(path := tmp_path / "a.jpg")
    original_size, false_size = struct.pack(">HH", 96, 128), struct.pack(">HH", 9000, 9000)
    path.write_bytes(path.read_bytes().replace(original_size, false_size, 1))
    with pytest.raises(ImageError, match="64 megapixels"):
        read_photo(path)
