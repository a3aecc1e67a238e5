import re
import shutil
import stat

import cv2
import numpy as np
import pytest

import edgeface
from edgeface.access.recognition_events import RecognitionResult
from edgeface.bundle import codec
from edgeface.bundle.archive import read_bundle
from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.site.training import train_bundle
from edgeface.train.dataset.demo_photos import SUBJECTS, copy_for_enrolment
from edgeface.train.dataset.faces import FaceExtractor
from edgeface.train.networks.optimized_networks import MIN_COSINE_AGREEMENT
from edgeface.vision.image import read_photo
from edgeface.vision.synthetic_frames import compose_portrait_frame

ADA, BEN, CY, IMPOSTOR = *SUBJECTS[:3], SUBJECTS[-1]


@pytest.fixture
def photo_directory(orl, tmp_path, warm_home):
    return copy_for_enrolment(orl, tmp_path / "photos", 3)


@pytest.fixture
def run_training(photo_directory, tmp_path):
    return lambda **options: train_bundle(photo_directory, tmp_path / "door.edgeface", **options)


@pytest.fixture
def identify_person(tmp_path):
    return lambda path: edgeface.load(tmp_path / "door.edgeface").identify(path)[0].person


def get_skip_reasons(training):
    return {skipped_file.file.name: skipped_file.reason for skipped_file in training.left_out}


def clear_directory(directory):
    shutil.rmtree(directory)
    directory.mkdir()


def write_group_photo(path, large_face_path, small_face_path):
    frame = compose_portrait_frame(
        read_photo(large_face_path).pixels, np.zeros((112, 92, 3), np.uint8)
    )
    frame[130:354, 390:574] = cv2.resize(read_photo(small_face_path).pixels, (184, 224))
    cv2.imwrite(str(path), frame)


@pytest.mark.parametrize("recipe", ["deep", "lean"])
@pytest.mark.slow
def test_training_is_deterministic_with_and_without_cache(run_training, tmp_path, home, recipe):
    def train_and_encode():
        manifest = run_training(recipe=recipe, seed=3).manifest
        networks = read_bundle(tmp_path / "door.edgeface").networks
        return codec.encode_value((manifest.people, manifest.gallery, manifest.ranker)), networks

    uncached, cached = train_and_encode(), train_and_encode()
    shutil.rmtree(home / "cache")
    assert uncached == cached == train_and_encode()


def test_written_files_are_accessible_only_to_owner(run_training, tmp_path, home):
    training = run_training()
    for path in (tmp_path / "door.edgeface", training.report, *home.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


@pytest.mark.slow
def test_adding_person_extracts_only_new_photos(run_training, photo_directory, orl, monkeypatch):
    before, extracted_paths, extract_from_file = (
        run_training().manifest,
        [],
        FaceExtractor.extract_from_file,
    )
    monkeypatch.setattr(
        FaceExtractor,
        "extract_from_file",
        lambda self, path: extracted_paths.append(path) or extract_from_file(self, path),
    )
    shutil.copytree(orl / IMPOSTOR, photo_directory / "a newcomer")
    (photo_directory / ADA / "1.pgm").rename(photo_directory / ADA / "renamed.pgm")
    after = run_training().manifest
    assert {path.parent.name for path in extracted_paths} == {"a newcomer"}
    assert set(before.people) < set(after.people)
    assert after.access.number > before.access.number


def test_single_person_with_single_photo_is_enrolled(
    run_training, photo_directory, orl, identify_person
):
    shutil.rmtree(photo_directory)
    (photo_directory / "Zoe\u0308 李").mkdir(parents=True)
    shutil.copy(orl / ADA / "1.pgm", photo_directory / "Zoe\u0308 李/ME.PGM")
    run_training()
    assert identify_person(orl / ADA / "3.pgm") == "Zoë 李"
    assert identify_person(orl / IMPOSTOR / "1.pgm") is None


@pytest.mark.slow
def test_face_exceeding_int8_range_still_meets_min_cosine_agreement(
    run_training, photo_directory, orl, identify_person
):
    shutil.rmtree(photo_directory)
    shutil.copytree(orl / "s26", photo_directory / "s26")
    agreement = re.search(r"cosine ([\d.]+) to the original", run_training().report.read_text())
    assert float(agreement[1]) >= MIN_COSINE_AGREEMENT
    assert identify_person(orl / "s26/1.pgm") == "s26"


@pytest.mark.slow
def test_person_is_enrolled_from_short_video(run_training, photo_directory, orl, identify_person):
    clear_directory(photo_directory / ADA)
    video = cv2.VideoWriter(
        str(photo_directory / ADA / "clip.MP4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (640, 480)
    )
    for number in range(1, 6):
        video.write(compose_portrait_frame(read_photo(orl / ADA / f"{number}.pgm").pixels))
    video.release()
    assert not run_training().left_out
    assert identify_person(orl / ADA / "7.pgm") == ADA


@pytest.mark.slow
def test_every_skipped_file_has_a_reason(run_training, photo_directory, orl):
    cv2.imwrite(str(photo_directory / ADA / "wall.png"), np.full((200, 200), 128, np.uint8))
    (photo_directory / ADA / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    (photo_directory / ADA / "notes.txt").write_text("hello")
    shutil.copy(orl / BEN / "8.pgm", photo_directory / ADA / "misfiled.pgm")
    shutil.copy(orl / BEN / "8.pgm", photo_directory / "loose.pgm")
    for system_file_name in (".DS_Store", "._1.pgm", "Thumbs.db"):
        (photo_directory / ADA / system_file_name).write_bytes(b"\0")
    training = run_training()
    skip_reasons = get_skip_reasons(training)
    assert set(skip_reasons) == {"wall.png", "broken.jpg", "notes.txt", "misfiled.pgm", "loose.pgm"}
    assert skip_reasons["wall.png"] == "no face found"
    assert "does not match" in skip_reasons["misfiled.pgm"] or BEN in skip_reasons["misfiled.pgm"]
    assert {person.photos for person in training.manifest.people} == {5}
    assert "misfiled.pgm" in training.report.read_text()


@pytest.mark.slow
def test_recurring_face_is_selected_over_largest_in_group_photos(
    run_training, photo_directory, orl, identify_person
):
    clear_directory(photo_directory / ADA)
    for number, other_subject in enumerate(SUBJECTS[-3:], 1):
        write_group_photo(
            photo_directory / ADA / f"{number}.png",
            orl / other_subject / "1.pgm",
            orl / ADA / f"{number}.pgm",
        )
    assert not run_training().left_out
    assert identify_person(orl / ADA / "7.pgm") == ADA
    assert [identify_person(orl / other_subject / "1.pgm") for other_subject in SUBJECTS[-3:]] == [
        None
    ] * 3


@pytest.mark.slow
def test_single_group_photo_fails_and_preserves_existing_bundle(
    run_training, photo_directory, orl, tmp_path
):
    run_training()
    before = (tmp_path / "door.edgeface").read_bytes()
    clear_directory(photo_directory / ADA)
    write_group_photo(
        photo_directory / ADA / "party.png", orl / IMPOSTOR / "1.pgm", orl / ADA / "1.pgm"
    )
    with pytest.raises(EdgefaceError, match=rf"(?s){ADA} has no usable photo.*several faces"):
        run_training()
    assert (tmp_path / "door.edgeface").read_bytes() == before


def test_duplicate_enrolment_causes_warning_and_ambiguous_match(
    run_training, photo_directory, orl, tmp_path
):
    (photo_directory / "again").mkdir()
    for number in (6, 7, 8):
        shutil.copy(orl / ADA / f"{number}.pgm", photo_directory / "again")
    assert any("one person under two names" in warning for warning in run_training().warnings)
    faces = [
        edgeface.load(tmp_path / "door.edgeface").identify(orl / ADA / f"{number}.pgm")[0]
        for number in (9, 10)
    ]
    assert {(face.person, face.reason) for face in faces} == {(None, RecognitionResult.AMBIGUOUS)}


@pytest.mark.slow
def test_lower_false_accept_rate_raises_threshold(run_training):
    thresholds = [
        run_training(false_accept=rate).manifest.gallery.threshold for rate in (0.01, 1e-3, 1e-5)
    ]
    assert thresholds == sorted(set(thresholds))


def test_enrolled_person_in_impostor_directory_is_skipped(run_training, orl, tmp_path):
    shutil.copytree(orl / IMPOSTOR, tmp_path / "strangers")
    shutil.copy(orl / ADA / "1.pgm", tmp_path / "strangers/member.pgm")
    assert get_skip_reasons(run_training(strangers=tmp_path / "strangers")) == {
        "member.pgm": f"not an impostor: matches {ADA}"
    }


def test_report_escapes_names(run_training, photo_directory):
    (photo_directory / ADA).rename(photo_directory / "<script>alert(1)<")
    (photo_directory / "<script>alert(1)<" / "$x^$.txt").touch()
    page = run_training().report.read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    assert 'src="http' not in page and 'href="http' not in page


@pytest.mark.parametrize("name", ["door.edgeface", "door.html"])
def test_unrelated_file_at_output_path_is_not_overwritten(run_training, tmp_path, name):
    (tmp_path / name).write_text("my thesis")
    with pytest.raises(EdgefaceError, match="overwrit"):
        run_training()
    assert (tmp_path / name).read_text() == "my thesis"


@pytest.mark.parametrize(
    "options",
    [{"false_accept": 0}, {"false_accept": float("nan")}, {"recipe": "x"}, {"target": "pi9"}],
)
def test_invalid_options_raise_usage_error(run_training, options):
    with pytest.raises(UsageError):
        run_training(**options)
