import shutil

import cv2
import numpy as np
import pytest

import edgeface
from edgeface.common.errors import EdgefaceError
from edgeface.site import guided_capture
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.train.dataset.selection import select_faces
from edgeface.train.dataset.subjects import extract_all_subjects, find_person_directories
from edgeface.train.embedder_validation import create_face_extractor
from edgeface.train.population_statistics import load_population_statistics
from edgeface.vision.image import read_photo
from edgeface.vision.synthetic_frames import compose_portrait_frame
from tests.support import require_shared_path

ADA, POSTER = SUBJECTS[0], SUBJECTS[-1]


@pytest.fixture
def person_directory(tmp_path, warm_home):
    (person_directory := tmp_path / "photos/Ada").mkdir(parents=True)
    return person_directory


def train_and_load(person_directory, **options):
    bundle = person_directory.parent.with_suffix(".edgeface")
    return edgeface.train_bundle(person_directory.parent, bundle, **options), edgeface.load(bundle)


def compose_with_poster(orl, subject, number, scale):
    frame = compose_portrait_frame(read_photo(orl / subject / f"{number}.pgm").pixels)
    poster = cv2.resize(read_photo(orl / POSTER / "1.pgm").pixels, None, fx=scale, fy=scale)
    frame[20 : 20 + len(poster), 20 : 20 + poster.shape[1]] = poster
    return frame


def identify_subject_and_poster(recognizer, orl):
    return [recognizer.identify(orl / subject / "4.pgm")[0].person for subject in (ADA, POSTER)]


@pytest.mark.slow
def test_two_identical_photos_are_enrolled(person_directory, orl):
    for name in ("photo.pgm", "photo copy.pgm"):
        shutil.copy(orl / ADA / "1.pgm", person_directory / name)
    training, recognizer = train_and_load(person_directory)
    assert not training.left_out
    assert identify_subject_and_poster(recognizer, orl) == ["Ada", None]


@pytest.mark.slow
def test_background_bystander_is_not_enrolled(person_directory):
    shutil.copytree(require_shared_path("data/bystander"), person_directory, dirs_exist_ok=True)
    training, recognizer = train_and_load(person_directory)
    assert not training.left_out
    for path in person_directory.glob("*.jpg"):
        foreground_face, *background_faces = sorted(
            recognizer.identify(path), key=lambda face: -face.box[2]
        )
        assert foreground_face.person == "Ada"
        assert not any(face.person for face in background_faces)


@pytest.mark.parametrize(("photo_count", "scale"), [(1, 0.9), (3, 0.9), (3, 1.5)])
@pytest.mark.slow
def test_background_poster_is_not_enrolled(person_directory, orl, photo_count, scale):
    for number in range(1, photo_count + 1):
        cv2.imwrite(
            str(person_directory / f"{number}.png"), compose_with_poster(orl, ADA, number, scale)
        )
    training, recognizer = train_and_load(person_directory)
    assert not training.left_out
    assert identify_subject_and_poster(recognizer, orl) == ["Ada", None]


def test_poster_is_not_enrolled_when_subject_is_blurred(person_directory, orl):
    for number in (1, 2, 3):
        frame = compose_with_poster(orl, ADA, number, 0.9)
        if number == 3:
            frame[:, 190:] = cv2.GaussianBlur(frame[:, 190:], (0, 0), 14)
        cv2.imwrite(str(person_directory / f"{number}.png"), frame)
    training, recognizer = train_and_load(person_directory)
    assert [skipped_file.file.name for skipped_file in training.left_out] == ["3.png"]
    assert identify_subject_and_poster(recognizer, orl) == ["Ada", None]


@pytest.mark.slow
def test_recurring_background_face_is_enrolled_when_foreground_faces_vary(person_directory, orl):
    for number, subject in enumerate(SUBJECTS[:3]):
        cv2.imwrite(
            str(person_directory / f"{number}.png"), compose_with_poster(orl, subject, 1, 1.5)
        )
    assert identify_subject_and_poster(train_and_load(person_directory)[1], orl) == [None, "Ada"]


def test_two_equally_prominent_faces_are_rejected_as_ambiguous(person_directory, orl):
    for number in (1, 2, 3):
        pair = (read_photo(orl / subject / f"{number}.pgm").pixels for subject in (ADA, POSTER))
        cv2.imwrite(str(person_directory / f"{number}.png"), compose_portrait_frame(*pair))
    with pytest.raises(EdgefaceError, match="several faces"):
        train_and_load(person_directory)


@pytest.mark.slow
def test_texture_embedder_skips_no_correctly_labelled_photo(tmp_path):
    for path in require_shared_path("data/orl").glob("s*/[1-5].pgm"):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, tmp_path / path.parent.name)
    subjects = extract_all_subjects(
        find_person_directories(tmp_path), create_face_extractor("frog-svm", cropped=True)
    )
    selections = select_faces(subjects, load_population_statistics(deep=False))
    assert [
        skipped_file for selection in selections for skipped_file in selection.skipped_files
    ] == []


def test_guided_capture_retains_subject_and_masks_poster(orl, warm_home):
    extractor = create_face_extractor("deep")
    selector = guided_capture.EnrolmentFrameSelector(
        extractor, load_population_statistics(deep=True).same_face_threshold
    )
    frames = [compose_with_poster(orl, ADA, number, 1.2) for number in (1, 2, 3, 4)]
    assert len(extractor.extract_from_image(frames[0])) == 2
    for jpeg in guided_capture.capture_from_frames(selector, frames):
        (face,) = extractor.extract_from_image(
            cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        )
        assert face.box[0] > 150


@pytest.mark.slow
def test_dominant_subject_mask_separates_two_people_on_same_webcam(warm_home):
    extractor, threshold = (
        create_face_extractor("deep"),
        load_population_statistics(deep=True).same_face_threshold,
    )

    def extract_embeddings(clip):
        faces_by_image = (
            extractor.extract_from_file(path).faces_by_image[0]
            for path in sorted(clip.iterdir())[::2]
        )
        return np.array(
            [
                max(faces, key=lambda face: face.box[2]).mirror_averaged_embedding
                for faces in faces_by_image
            ]
        )

    embeddings_by_clip = {
        clip: extract_embeddings(clip) for clip in require_shared_path("data/nuaa/live").glob("*/*")
    }
    for clip, subject_embeddings in embeddings_by_clip.items():
        assert guided_capture.compute_dominant_subject_mask(subject_embeddings, threshold).all()
        for other_embeddings in (
            frames for path, frames in embeddings_by_clip.items() if path.parent != clip.parent
        ):
            for count in (1, len(other_embeddings)):
                subject_mask = guided_capture.compute_dominant_subject_mask(
                    np.vstack([subject_embeddings, other_embeddings[:count]]), threshold
                )
                assert (
                    subject_mask[: len(subject_embeddings)].any()
                    != subject_mask[len(subject_embeddings) :].any()
                )


@pytest.mark.slow
def test_underexposed_face_is_identified_but_not_enrolled(person_directory, orl):
    bright = compose_portrait_frame(read_photo(orl / ADA / "1.pgm").pixels)
    cv2.imwrite(str(person_directory / "bright.png"), bright)
    cv2.imwrite(str(person_directory / "dim.png"), bright // 11)
    training, recognizer = train_and_load(person_directory)
    assert [
        (skipped_file.file.name, skipped_file.reason) for skipped_file in training.left_out
    ] == [("dim.png", "too dark")]
    assert recognizer.identify(person_directory / "dim.png")[0].person == "Ada"
