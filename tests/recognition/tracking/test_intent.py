"""Tests that only the nearest face unlocks, at most once per visit."""

import itertools

import cv2
import numpy as np
import pytest

import edgeface
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.recognition.tracking.visits import VisitTracker
from edgeface.service.replay import replay
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.vision.frame import Frame
from edgeface.vision.image import read_photo

FRAMES_PER_SECOND = 4
NEAR, FAR = 280, 170  # portrait heights in pixels


@pytest.fixture(scope="module")
def replay_scenes(scene, orl):
    """Return a function that replays (seconds, {portrait: height}) scenes, and lists the codes."""
    recognizer = edgeface.load(scene.bundle)
    member, stranger = (
        read_photo(orl / name / "6.pgm").pixels for name in (SUBJECTS[0], SUBJECTS[-1])
    )
    portraits = {
        "member": (member, 30),
        "dark member": (member // 14, 30),
        "stranger": (stranger, 340),
        "replacement": (stranger, 30),
    }

    def compose_frame(heights):
        pixels = np.full((480, 640, 3), 96, np.uint8)
        for name, height in heights.items():
            portrait, left = portraits[name]
            width = height * portrait.shape[1] // portrait.shape[0]
            pixels[80 : 80 + height, left : left + width] = cv2.resize(portrait, (width, height))
        return pixels

    def list_codes(*scenes):
        images = itertools.chain.from_iterable(
            [compose_frame(heights)] * int(seconds * FRAMES_PER_SECOND)
            for seconds, heights in scenes
        )
        frames = ((index / FRAMES_PER_SECOND, Frame(image)) for index, image in enumerate(images))
        return [decision.code for decision in replay(recognizer, frames, liveness=False)]

    return list_codes


@pytest.mark.parametrize(
    ("interruption", "expected_unlock_count"),
    [
        ((22, {"member": NEAR}), 1),
        ((1.5, {}), 1),
        ((5, {"dark member": NEAR}), 1),
        ((5, {}), 2),
        ((7, {"replacement": NEAR}), 2),
    ],
    ids=["stays", "briefly lost", "unidentifiable", "leaves", "replaced"],
)
def test_face_unlocks_again_only_after_leaving(replay_scenes, interruption, expected_unlock_count):
    codes = replay_scenes((1, {"member": NEAR}), interruption, (3, {"member": NEAR}))
    assert codes.count("bypassed") == expected_unlock_count


def test_visit_continues_in_a_pipeline_that_shares_its_tracker(scene):
    recognizer, visit_tracker = edgeface.load(scene.bundle), VisitTracker()
    visit_start_times = []
    for start_time in (0, 60):
        pipeline = RecognitionPipeline(recognizer, liveness=False, visit_tracker=visit_tracker)
        visit_start_times += [
            event.visit_start_time
            for index, path in enumerate(sorted(scene.member_frames.glob("*.jpg"))[:4])
            for event in pipeline.process_frame(Frame(cv2.imread(path)), start_time + index / 10)
        ]
    first_time, second_time = visit_start_times
    assert first_time == second_time < 1


@pytest.mark.parametrize(
    ("member_height", "stranger_height", "expected_code"),
    [(FAR, NEAR, "not_nearest"), (NEAR, FAR, "bypassed"), (NEAR, NEAR, "bypassed")],
)
def test_member_unlocks_unless_impostor_is_nearer(
    replay_scenes, member_height, stranger_height, expected_code
):
    codes = replay_scenes((2, {"member": member_height, "stranger": stranger_height}))
    assert sorted(codes) == [expected_code, "unknown"]


@pytest.mark.parametrize(("absent_seconds", "should_unlock"), [(1, False), (4, True)])
def test_member_unlocks_only_after_nearer_impostor_has_left(
    replay_scenes, absent_seconds, should_unlock
):
    both_faces = {"member": FAR, "stranger": NEAR}
    codes = replay_scenes((2, both_faces), (absent_seconds, {"member": FAR}), (2, both_faces))
    assert codes.count("not_nearest") == 1
    assert ("bypassed" in codes) == should_unlock
