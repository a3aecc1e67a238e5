"""Tests of `replay` on real recordings, with simulated camera types and conditions."""

import itertools
import shutil

import cv2
import numpy as np
import pytest

import edgeface
from edgeface import train_bundle
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.service.replay import replay
from edgeface.vision.frame import Frame, encode_jpeg
from edgeface.vision.recordings import read_recording
from tests.recognition.encoded_video import encode_camera_stream
from tests.recognition.synthetic_scenes import add_noise
from tests.support import require_shared_path, run_json_command

PEOPLE = (
    "grid-lrwp9a",
    "latentsync-2",
    "tutorial-2",
    "trainingdata-3",
    "cutout",
    "zalo-train1",
    "nuaa-05",
)


def read_images(name):
    return [frame.get_pixels() for _, frame in read_recording(require_shared_path(f"data/{name}"))]


def read_live_presentation(person):
    return read_images(f"visits/live/{person}/01.mp4")[:20]


@pytest.fixture(scope="module")
def approach_frames():
    return read_images("clips/face-demographics-walking-and-pause.gif")


@pytest.fixture(scope="module")
def corridor():
    """The corridor of `approach_frames`, with two people too distant for face detection."""
    return cv2.GaussianBlur(read_images("clips/face-demographics-walking.gif")[0], (0, 0), 2)


@pytest.fixture(scope="module")
def bundle(all_models, approach_frames, tmp_path_factory):
    directory = tmp_path_factory.mktemp("footage")
    for person in PEOPLE:
        shutil.copytree(
            require_shared_path(f"data/visits/enrol/{person}"), directory / "photos" / person
        )
    (directory / "photos/walker").mkdir()
    for index in (10, 20, 30):
        (directory / f"photos/walker/{index}.jpg").write_bytes(
            encode_jpeg(approach_frames[index][:, 140:255])
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEFACE_HOME", str(directory / "home"))
        patch.setenv("EDGEFACE_MODELS", str(all_models))
        train_bundle(directory / "photos", directory / "door.edgeface")
    return directory / "door.edgeface"


@pytest.fixture(scope="module")
def recognizer(bundle):
    return edgeface.load(bundle)


def add_timestamps(frames):
    return ((index / 10, Frame(pixels)) for index, pixels in enumerate(frames))


def collect_replay_codes(recognizer, frames):
    return [
        result.code if result.action == "deny" else "unlock"
        for result in replay(recognizer, frames)
    ]


def make_empty_scene_frames(scene, reference_frame):
    scene = cv2.resize(scene, reference_frame.shape[1::-1])
    return [add_noise(scene, seed) for seed in range(4)] * 5


@pytest.mark.parametrize("attack", ["screen/tutorial-2", "screen/trainingdata-3", "print/cutout"])
@pytest.mark.slow
def test_prolonged_presentation_attack_is_denied(recognizer, attack):
    results = list(
        replay(recognizer, read_recording(require_shared_path(f"data/visits/{attack}/01.mp4")))
    )
    assert {result.action for result in results} == {"deny"}
    assert any(result.person for result in results)


@pytest.mark.parametrize(
    ("attack", "options"),
    [
        ("screen/zalo-train1", "-qp 34"),
        ("print/cutout", "-qp 38"),
        ("print/cutout", "-qp 26 -vf scale=trunc(iw*3/8)*2:ih"),
    ],
)
@pytest.mark.slow
def test_compressed_presentation_attack_is_denied(recognizer, attack, options, tmp_path):
    clip = require_shared_path(f"data/visits/{attack}/01.mp4")
    stream = encode_camera_stream(clip, tmp_path / "stream.mp4", options)
    results = list(replay(recognizer, read_recording(stream)))
    assert {result.action for result in results} == {"deny"}
    assert any(result.person for result in results)


@pytest.mark.parametrize("clip", ["cutout/01.mp4", "nuaa-05/02.mp4"])
@pytest.mark.slow
def test_print_at_monochrome_camera_is_not_offered_second_factor(recognizer, clip):
    frames = (
        (timestamp, Frame(convert_to_grey(frame.get_pixels())))
        for timestamp, frame in read_recording(require_shared_path(f"data/visits/print/{clip}"))
    )
    codes = collect_replay_codes(recognizer, frames)
    assert "flat" in codes
    assert not {"unlock", "liveness_in_doubt"} & set(codes)


def convert_to_grey(pixels):
    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def apply_fisheye_mask(pixels):
    height, width = pixels.shape[:2]
    circle = cv2.circle(np.zeros_like(pixels), (width // 2, height // 2), 190, (255,) * 3, -1)
    return pixels & circle


@pytest.mark.parametrize(
    "simulate_camera",
    [
        lambda pixels: cv2.copyMakeBorder(pixels, 48, 48, 0, 0, cv2.BORDER_CONSTANT),
        apply_fisheye_mask,
        lambda pixels: add_noise(pixels, int(pixels.sum()), 0.3),
    ],
    ids=["letterbox", "fisheye", "low light"],
)
def test_enrolled_person_is_granted_access_with_degraded_camera(recognizer, simulate_camera):
    assert collect_replay_codes(
        recognizer, add_timestamps(map(simulate_camera, read_live_presentation("grid-lrwp9a")))
    ) == ["unlock"]


def test_monochrome_camera_is_reported_until_colour_returns(recognizer):
    frames = read_live_presentation("grid-lrwp9a")
    grey_frames = list(map(convert_to_grey, frames))
    assert collect_replay_codes(recognizer, add_timestamps(grey_frames)) == ["liveness_in_doubt"]
    pipeline, problems = RecognitionPipeline(recognizer), []
    for timestamp, frame in add_timestamps(grey_frames + frames):
        pipeline.process_frame(frame, timestamp)
        problems.append(pipeline.liveness_monitor.error_message)
    assert "no colour" in problems[len(grey_frames) - 1]
    assert problems[-1] is None


def test_replay_attack_is_detected_by_background_mismatch(recognizer, corridor):
    frames = read_live_presentation("latentsync-2")
    assert collect_replay_codes(recognizer, add_timestamps(frames)) == ["unlock"]
    assert collect_replay_codes(
        recognizer, add_timestamps(make_empty_scene_frames(corridor, frames[0]) + frames)
    ) == ["wrong_background"]


@pytest.mark.parametrize("gain", [1, 0.3], ids=["steady light", "light switched on"])
def test_background_cue_passes_for_approaching_subjects(
    recognizer, corridor, approach_frames, gain
):
    verdict_changes = []
    frames = itertools.chain(
        make_empty_scene_frames(add_noise(corridor, gain=gain), approach_frames[0]), approach_frames
    )
    list(replay(recognizer, add_timestamps(frames), on_verdict=verdict_changes.append))
    assert {change.verdict for change in verdict_changes if change.cue == "known scene"} == {
        "passes"
    }


def test_replay_outputs_cue_verdicts_only_with_explain_option(bundle, capsys):
    clip = require_shared_path("data/visits/print/cutout/01.mp4")
    records = run_json_command(capsys, "replay", bundle, clip, "--explain")
    last_verdicts = {
        record["cue"]: record["verdict"] for record in records if record["action"] == "cue"
    }
    assert (last_verdicts["known scene"], last_verdicts["movement"]) == ("abstains", "waits")
    other_records = [
        (record["action"], record["code"]) for record in records if record["action"] != "cue"
    ]
    assert other_records == [("prompt", "move"), ("deny", "flat")]
    assert [record["action"] for record in run_json_command(capsys, "replay", bundle, clip)] == [
        "deny"
    ]


def shift_frames(frames, offsets):
    """Shift each frame to the right by its offset in pixels, on a canvas of twice the width."""
    height, width = frames[0].shape[:2]
    return [
        cv2.warpAffine(
            pixels,
            np.float32([[1, 0, offset], [0, 1, 0]]),
            (2 * width, height),
            borderMode=cv2.BORDER_REPLICATE,
        )
        for pixels, offset in zip(frames, offsets, strict=False)
    ]


def test_member_who_walks_past_is_denied_unless_they_stop(recognizer):
    frames = read_live_presentation("grid-lrwp9a")
    offsets = list(range(0, 400, 40))  # a slow walk of about 0.5 m/s
    assert collect_replay_codes(recognizer, add_timestamps(shift_frames(frames, offsets))) == [
        "walking_past"
    ]
    stopping_frames = shift_frames(frames, offsets + offsets[-1:] * 10)
    assert collect_replay_codes(recognizer, add_timestamps(stopping_frames)) == ["unlock"]
