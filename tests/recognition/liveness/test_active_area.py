import cv2
import numpy as np
import pytest

from edgeface.recognition.liveness.active_area import ActiveImageArea
from edgeface.vision.frame import Frame
from tests.recognition.synthetic_scenes import draw_background, draw_subject

SAMPLE = draw_subject(draw_background(0))


def add_border(active_region, level=0):
    pixels = np.full_like(SAMPLE.pixels, level)
    pixels[active_region] = SAMPLE.pixels[active_region]
    return pixels


def make_circle_mask(radius):
    rows, columns = np.mgrid[-240:240, -320:320]
    return np.hypot(rows, columns) < radius


def crop_last_frame(*frames):
    area = ActiveImageArea()
    for pixels in frames:
        area.update_from_thumbnail(Frame(pixels).make_thumbnail())
    return area.crop_border(frames[-1], SAMPLE.face)


@pytest.mark.parametrize("level", [0, 16])
@pytest.mark.parametrize(
    "active_region",
    [np.s_[60:-60], np.s_[:, 185:-185], make_circle_mask(240), make_circle_mask(340)],
    ids=["letterbox", "pillarbox", "circular fisheye", "cropped fisheye"],
)
def test_camera_border_is_cropped(active_region, level):
    pixels, face = crop_last_frame(add_border(active_region, level))
    assert pixels.min() > 20
    assert pixels.size > 0.55 * SAMPLE.pixels[active_region].size
    x, y = face.landmarks[0].astype(int)
    assert pixels[y, x].tolist() == [30, 30, 30]  # the translated landmark is still on the pupil


def test_letterbox_with_clock_overlay_is_cropped():
    pixels = add_border(np.s_[60:-60])
    cv2.putText(pixels, "2027-01-04 12:00", (5, 25), 0, 0.8, (255, 255, 255), 2)
    assert crop_last_frame(pixels)[0].min() > 20


@pytest.mark.parametrize(
    "frames",
    [
        [add_border(np.s_[60:-60, 150:-150])],
        [add_border(np.s_[:, 200:])],
        [add_border(np.s_[:, 270:-270])],
        [SAMPLE.pixels, add_border(np.s_[60:-60])],
        [SAMPLE.pixels // 12],
    ],
    ids=[
        "four-sided border",
        "asymmetric border",
        "small active area",
        "previously lit",
        "low light",
    ],
)
def test_dark_region_that_may_be_screen_bezel_is_not_cropped(frames):
    assert crop_last_frame(*frames)[0].shape == SAMPLE.pixels.shape
