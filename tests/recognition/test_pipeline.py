import itertools
from concurrent.futures import Future
from contextlib import closing
from unittest import mock

import cv2
import numpy as np
import pytest

import edgeface
from edgeface.access.recognition_events import RecognitionResult
from edgeface.config.file import parse_config
from edgeface.recognition.executors import ThreadedExecutor
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.service.replay import replay
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.vision.frame import Frame
from edgeface.vision.image import read_photo
from edgeface.vision.orientation import rotate_image
from edgeface.vision.recordings import read_recording
from edgeface.vision.synthetic_frames import (
    compose_portrait_frame,
    generate_jittered_frames,
    simulate_capture,
)


@pytest.fixture(scope="module")
def recognizer(scene):
    return edgeface.load(scene.bundle)


@pytest.fixture(scope="module")
def liveness_recognizer(live_scene):
    return edgeface.load(live_scene.bundle)


@pytest.fixture(scope="module")
def faces(orl):
    return [read_photo(orl / name / "6.pgm").pixels for name in (SUBJECTS[0], SUBJECTS[-1])]


def run_pipeline(recognizer, images, liveness=True):
    pipeline = RecognitionPipeline(recognizer, liveness)
    events = [
        event
        for index, image in enumerate(images)
        for event in pipeline.process_frame(Frame(image), index / 10)
    ]
    return events + pipeline.close_tracks(len(images) / 10)


def make_noisy_frames(pixels, frame_count, seed=0):
    rng = np.random.default_rng(seed)
    return [simulate_capture(pixels, rng) for _ in range(frame_count)]


def get_results(events):
    return [event.result for event in events]


def read_clip_pixels(clip):
    return [frame.get_pixels() for _, frame in read_recording(clip)]


def test_live_enrolled_face_is_granted_and_print_and_impostor_are_denied(
    liveness_recognizer, live_scene
):
    clips = live_scene.member_frames, live_scene.print_attack_frames, live_scene.impostor_frames
    decisions = [
        [
            (result.action, result.person)
            for result in replay(liveness_recognizer, read_recording(clip))
        ]
        for clip in clips
    ]
    assert decisions == [[("unlock", "s05")], [("deny", "s05")], [("deny", None)]]


@pytest.mark.parametrize(
    ("clip_name", "max_match_count", "max_pad_count"),
    [("member_frames", 2, 2), ("print_attack_frames", 2, 4), ("impostor_frames", 4, 1)],
)
def test_inference_runs_only_on_frames_that_can_change_decision(
    liveness_recognizer, live_scene, clip_name, max_match_count, max_pad_count
):
    networks = liveness_recognizer.liveness_networks
    with (
        mock.patch.object(
            liveness_recognizer, "match_sample", wraps=liveness_recognizer.match_sample
        ) as match_sample,
        mock.patch.object(networks, "create_jobs", wraps=networks.create_jobs) as create_jobs,
    ):
        run_pipeline(liveness_recognizer, read_clip_pixels(getattr(live_scene, clip_name)))
    assert 1 <= match_sample.call_count <= max_match_count
    assert 1 <= create_jobs.call_count <= max_pad_count


@pytest.mark.parametrize(
    ("clip_names", "should_unlock"),
    [
        (("impostor_frames", "member_frames"), True),
        (("impostor_frames", "print_attack_frames"), False),
        (("print_attack_frames", "impostor_frames"), False),
        (("print_attack_frames", "member_frames"), False),  # the print blocks its subject
    ],
)
def test_next_face_is_evaluated_after_inference_was_skipped(
    liveness_recognizer, live_scene, clip_names, should_unlock
):
    first_frames, next_frames = (read_clip_pixels(getattr(live_scene, name)) for name in clip_names)
    # Noise distinguishes the reversed frames from a looping camera.
    next_frames += [make_noisy_frames(pixels, 1)[0] for pixels in next_frames[::-1]]
    results = get_results(run_pipeline(liveness_recognizer, first_frames + next_frames))
    assert (RecognitionResult.LIVE in results) == should_unlock


def test_jittered_still_frame_is_rejected_as_flat(liveness_recognizer, live_scene):
    jpegs = list(
        generate_jittered_frames(
            read_clip_pixels(live_scene.member_frames)[0], np.random.default_rng(0)
        )
    )
    assert get_results(run_pipeline(liveness_recognizer, jpegs)) == [RecognitionResult.FLAT]


def test_identical_frames_are_rejected_as_frozen(liveness_recognizer, live_scene):
    assert get_results(
        run_pipeline(liveness_recognizer, read_clip_pixels(live_scene.member_frames)[:1] * 30)
    ) == [RecognitionResult.FROZEN]


def test_looping_camera_unlocks_at_most_once(liveness_recognizer, live_scene):
    results = get_results(
        run_pipeline(liveness_recognizer, read_clip_pixels(live_scene.member_frames) * 20)
    )
    assert results.count(RecognitionResult.LIVE) == 1


def test_face_is_accepted_when_each_frame_is_sent_twice(liveness_recognizer, live_scene):
    doubled_frames = [
        pixels for pixels in read_clip_pixels(live_scene.member_frames) for _ in range(2)
    ]
    assert RecognitionResult.LIVE in get_results(run_pipeline(liveness_recognizer, doubled_frames))


def test_static_subject_is_prompted_to_move_and_then_accepted(liveness_recognizer, live_scene):
    frames = read_clip_pixels(live_scene.member_frames)
    results = get_results(
        run_pipeline(liveness_recognizer, make_noisy_frames(frames[0], 25) + frames[1:])
    )
    assert results == [RecognitionResult.MOVE, RecognitionResult.LIVE]


@pytest.mark.slow
def test_impostor_movement_does_not_count_for_photo_of_enrolled_person(
    liveness_recognizer, live_scene
):
    photo, impostor = (
        read_clip_pixels(live_scene.member_frames)[0],
        read_clip_pixels(live_scene.impostor_frames),
    )
    still_frames = make_noisy_frames(photo, 12)
    interleaved = list(itertools.chain(*zip(still_frames, impostor, strict=True)))
    side_by_side = [
        np.hstack([Frame(still_frame).get_pixels(), impostor_frame])
        for still_frame, impostor_frame in zip(still_frames, impostor, strict=True)
    ]
    for images in (impostor + still_frames, still_frames + impostor, interleaved, side_by_side):
        assert RecognitionResult.LIVE not in get_results(run_pipeline(liveness_recognizer, images))


def test_two_faces_are_evaluated_in_separate_tracks(recognizer, faces):
    events = run_pipeline(
        recognizer, make_noisy_frames(compose_portrait_frame(*faces), 5), liveness=False
    )
    assert {(event.result, bool(event.person)) for event in events} == {
        (RecognitionResult.UNCHECKED, True),
        (RecognitionResult.UNKNOWN, False),
    }
    assert len({event.track_id for event in events}) == 2


@pytest.mark.parametrize(
    ("camera_settings", "expected_codes"),
    [
        ("zone = [0, 0, 0.5, 1]", ["bypassed"]),
        ("zone = [0.5, 0, 1, 1]", ["unknown"]),
        ("zone = [0, 0, 1, 0.2]", []),
        ("min_face_size = 100", ["bypassed", "unknown"]),
        ("min_face_size = 400", []),
    ],
)
def test_replay_ignores_faces_outside_configured_zone(
    recognizer, faces, camera_settings, expected_codes
):
    config = parse_config(f'door.mode = "face"\n[camera]\nsource = 0\n{camera_settings}'.encode())
    images = make_noisy_frames(compose_portrait_frame(*faces), 5)
    frames = [(index / 10, Frame(image)) for index, image in enumerate(images)]
    decisions = replay(recognizer, frames, config, liveness=False)
    assert [decision.code for decision in decisions] == expected_codes


def test_face_change_within_track_starts_new_presentation(recognizer, faces):
    member, impostor = map(compose_portrait_frame, faces)
    events = run_pipeline(
        recognizer, make_noisy_frames(member, 1) + make_noisy_frames(impostor, 5), liveness=False
    )
    assert get_results(events) == [RecognitionResult.BRIEF, RecognitionResult.UNKNOWN]


def test_distant_face_is_detected_by_high_resolution_search(recognizer, faces):
    frame = np.full((900, 1600, 3), 96, np.uint8)
    frame[300:440, 900:1015] = cv2.resize(faces[0], (115, 140))
    assert not recognizer.face_pipeline.detector.detect_coarse_faces(frame)
    assert get_results(run_pipeline(recognizer, make_noisy_frames(frame, 3), liveness=False)) == [
        RecognitionResult.UNCHECKED
    ]


def test_face_search_is_throttled_in_static_scene(recognizer, monkeypatch):
    detector_calls = []
    monkeypatch.setattr(
        recognizer.face_pipeline.detector,
        "detect_coarse_faces",
        lambda *arguments: detector_calls.append(arguments) or [],
    )
    assert not run_pipeline(recognizer, make_noisy_frames(np.full((240, 320, 3), 90, np.uint8), 60))
    assert 1 <= len(detector_calls) <= 4


@pytest.mark.parametrize(
    ("expected_result", "degrade_image"),
    [
        (RecognitionResult.DARK, lambda frame: frame // 18),
        (RecognitionResult.BLURRED, lambda frame: cv2.GaussianBlur(frame, (0, 0), 14)),
        (RecognitionResult.TOO_SMALL, lambda frame: cv2.resize(frame, None, fx=0.13, fy=0.13)),
        (RecognitionResult.CUT_OFF, lambda frame: frame[:, :330]),
    ],
)
def test_face_with_quality_defect_is_not_identified(
    recognizer, faces, expected_result, degrade_image
):
    (face,) = recognizer.identify(degrade_image(compose_portrait_frame(faces[0])))
    assert (face.person, face.reason) == (None, expected_result.value)


class ManualExecutor:
    """A `JobExecutor` that queues jobs until the test calls `run_jobs`."""

    def __init__(self):
        self.jobs = []

    def submit(self, job):
        self.jobs.append((future := Future(), job))
        return future

    def run_jobs(self):
        while self.jobs:
            future, job = self.jobs.pop()
            future.set_result(job())


def test_tracking_continues_while_inference_is_pending(liveness_recognizer, live_scene):
    executor = ManualExecutor()
    pipeline = RecognitionPipeline(liveness_recognizer, executor=executor)
    for timestamp, frame in read_recording(live_scene.member_frames):
        assert not pipeline.process_frame(frame, timestamp)
    assert len(executor.jobs) <= 9  # at most three pending samples of three jobs each
    executor.run_jobs()
    assert get_results(pipeline.collect_events(timestamp)) == [RecognitionResult.LIVE]


def test_threaded_executor_produces_same_results_as_inline(liveness_recognizer, live_scene):
    for clip, expected_result in (
        (live_scene.member_frames, "LIVE"),
        (live_scene.print_attack_frames, "PHOTO"),
    ):
        with closing(ThreadedExecutor(lambda: None)) as executor:
            pipeline = RecognitionPipeline(liveness_recognizer, executor=executor)
            events = [
                event
                for timestamp, frame in read_recording(clip)
                for event in pipeline.process_frame(frame, timestamp)
            ]
            assert get_results(events + pipeline.close_tracks(1.2)) == [
                RecognitionResult[expected_result]
            ]


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotated_camera_accepts_no_face_and_reports_corrective_rotation(
    liveness_recognizer, live_scene, degrees
):
    pipeline, frames = (
        RecognitionPipeline(liveness_recognizer),
        read_clip_pixels(live_scene.member_frames),
    )
    rotated_frames = [Frame(rotate_image(pixels, 360 - degrees)) for pixels in frames]
    events = [
        event
        for index, frame in enumerate(rotated_frames)
        for event in pipeline.process_frame(frame, index / 10)
    ]
    assert set(get_results(events + pipeline.close_tracks(1.2))) <= {RecognitionResult.NOT_UPRIGHT}
    assert pipeline.orientation_monitor.corrective_rotation_degrees == degrees
    pipeline.process_frame(Frame(frames[0]), 2)
    assert pipeline.orientation_monitor.corrective_rotation_degrees == 0
