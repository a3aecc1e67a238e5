import cv2
import numpy as np
import pytest

import edgeface
from edgeface.access.recognition_events import RecognitionResult
from edgeface.service.replay import replay
from edgeface.train.dataset.demo_photos import SUBJECTS, copy_for_enrolment
from edgeface.vision.frame import Frame
from edgeface.vision.image import read_photo
from edgeface.vision.orientation import rotate_image
from edgeface.vision.synthetic_frames import compose_portrait_frame
from tests.support import require_shared_path


@pytest.fixture(scope="module")
def recognizer(scene):
    return edgeface.load(scene.bundle)


def compose_frame(orl, subject, image_number=6):
    return compose_portrait_frame(read_photo(orl / subject / f"{image_number}.pgm").pixels)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotated_face_is_rejected_and_corrective_rotation_is_estimated(recognizer, orl, degrees):
    for subject in SUBJECTS[:6]:
        pixels = rotate_image(compose_frame(orl, subject), degrees)
        reasons = {face.reason for face in recognizer.identify(pixels)}
        assert reasons <= {RecognitionResult.NOT_UPRIGHT} if degrees else reasons == {None}
        assert recognizer.estimate_corrective_rotation(pixels) == -degrees % 360


def test_corrective_rotation_is_zero_without_faces(recognizer):
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    assert recognizer.estimate_corrective_rotation(cv2.resize(noise, (640, 480))) == 0


@pytest.mark.parametrize(("recipe", "cropped"), [("deep", False), ("deep", True), ("lean", False)])
@pytest.mark.slow
def test_rotated_photos_are_enrolled_upright(orl, tmp_path, warm_home, recipe, cropped):
    photo_directory, rotations = copy_for_enrolment(orl, tmp_path / "photos", 4), (180, 90, 270)
    for subject, degrees in zip(SUBJECTS, rotations, strict=False):
        for path in (photo_directory / subject).iterdir():
            pixels = read_photo(path).pixels
            pixels = rotate_image(pixels if cropped else compose_portrait_frame(pixels), degrees)
            cv2.imwrite(str(path), pixels[..., 0])
    edgeface.train_bundle(
        photo_directory, tmp_path / "door.edgeface", recipe=recipe, cropped=cropped
    )
    recognizer = edgeface.load(tmp_path / "door.edgeface")

    def identify_names(subject, degrees):
        pixels = read_photo(orl / subject / "3.pgm").pixels
        pixels = rotate_image(pixels if cropped else compose_portrait_frame(pixels), degrees)
        return {face.person for face in recognizer.identify(pixels)} - {None}

    assert [identify_names(subject, 0) for subject in SUBJECTS[:3]] == [
        {name} for name in SUBJECTS[:3]
    ]
    assert not any(
        identify_names(subject, degrees) for subject in SUBJECTS[4:8] for degrees in rotations
    )


def test_upside_down_camera_denies_all_impostors(tmp_path, warm_home):
    member_clip, *impostor_clips = (
        min(person.iterdir()) for person in sorted(require_shared_path("data/nuaa/live").iterdir())
    )

    def read_rotated_frames(clip):
        return [rotate_image(read_photo(path).pixels, 180) for path in sorted(clip.iterdir())]

    (person_directory := tmp_path / "photos/Ada").mkdir(parents=True)
    for image_number, pixels in enumerate(read_rotated_frames(member_clip)[:4]):
        cv2.imwrite(str(person_directory / f"{image_number}.jpg"), pixels)
    edgeface.train_bundle(person_directory.parent, tmp_path / "door.edgeface")
    recognizer = edgeface.load(tmp_path / "door.edgeface")
    assert recognizer.identify(member_clip / "11.jpg")[0].person == "Ada"
    results = [
        result
        for clip in impostor_clips
        for result in replay(
            recognizer,
            ((index / 10, Frame(pixels)) for index, pixels in enumerate(read_rotated_frames(clip))),
            liveness=False,
        )
    ]
    assert {(result.action, result.reason) for result in results} == {
        ("deny", RecognitionResult.NOT_UPRIGHT)
    }
