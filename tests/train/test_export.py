import json
import shutil

import msgspec
import numpy as np
import onnx
import onnxruntime
import pytest

import edgeface
from edgeface.bundle.archive import pack_bundle, parse_bundle, read_bundle
from edgeface.cli.main import main
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.train.embedder_validation import create_face_extractor
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.export.model_arrays import UNREACHABLE_THRESHOLD
from edgeface.train.export.onnx_graph import build_onnx_model
from edgeface.train.fitting.tuning import Hyperparameters
from edgeface.train.gallery_fitting import GalleryProblem
from edgeface.train.population_statistics import load_population_statistics
from edgeface.vision.image import read_photo
from tests.support import REPOSITORY_ROOT

METADATA_KEYS = {"names", "thresholds", "margin", "requires_second_factor", "input_shape"}


@pytest.mark.slow
# A door may run `deep` in int8, and the export is its float variant.
@pytest.mark.parametrize(("fixture_name", "tolerance"), [("lean_scene", 1e-3), ("scene", 0.05)])
def test_onnx_scores_match_the_device(request, orl, tmp_path, fixture_name, tolerance):
    bundle, path = request.getfixturevalue(fixture_name).bundle, tmp_path / "model.onnx"
    assert main(["export", str(bundle), "-o", str(path)]) == 0
    model, recognizer = onnx.load(path), edgeface.load(bundle)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata.keys() == METADATA_KEYS
    session = onnxruntime.InferenceSession(path)
    for subject, expected_names in ((SUBJECTS[0], [SUBJECTS[0]]), (SUBJECTS[-1], [])):
        sample = recognizer.face_pipeline.extract_samples(
            read_photo(orl / subject / "1.pgm").pixels
        )[0]
        crop = recognizer.face_pipeline.crop_face(sample)
        (scores,) = session.run(["scores"], {"pixels": crop[None]})[0]
        embedding = recognizer.face_pipeline.compute_embedding(crop)
        expected = [recognizer.matcher(embedding, index).score for index in range(len(scores))]
        assert scores == pytest.approx(expected, abs=tolerance)
        assert (
            np.array(metadata["names"])[scores >= metadata["thresholds"]].tolist() == expected_names
        )


@pytest.mark.parametrize("head_name", ["RVM", "GA matcher", "nearest neighbour"])
def test_onnx_scores_match_every_type_of_machine(lean_scene, orl, head_name):
    bundle, extractor = read_bundle(lean_scene.bundle), create_face_extractor("lean")
    faces = [
        [
            extractor.extract_from_file(orl / subject / f"{number}.pgm").faces_by_image[0][0]
            for number in (1, 2, 3, 4)
        ]
        for subject in SUBJECTS[:6]
    ]
    enrolment = EnrolmentSet([rows[: 1 + index % 3] for index, rows in enumerate(faces)])
    problem = GalleryProblem(enrolment, load_population_statistics(deep=False), 0.001)
    gallery = problem.calibrate_machines(Hyperparameters(head_name, impostor_count=32), 0).gallery
    manifest = msgspec.structs.replace(bundle.manifest, gallery=gallery)
    stored_bundle = parse_bundle(pack_bundle(manifest, {}, lean_scene.key))
    session = onnxruntime.InferenceSession(build_onnx_model(stored_bundle))
    for *_, face in faces:
        (scores,) = session.run(["scores"], {"pixels": face.grey_crop[None]})
        assert scores == pytest.approx(
            gallery.machines.compute_scores(face.embedding[None]), abs=2e-3
        )


def test_npz_holds_the_model_and_no_access_list(lean_scene, tmp_path):
    assert main(["export", str(lean_scene.bundle), "-o", str(tmp_path / "model.npz")]) == 0
    with np.load(tmp_path / "model.npz") as arrays:
        assert set(arrays) - METADATA_KEYS == {
            *("vectors", "width", "terms", "weights", "bias"),
            *("filters", "grid_shape", "selected_indices", "projection", "projection_offset"),
        }
        assert set(arrays["names"]) == set(SUBJECTS[:6])


def test_unknown_suffix_and_old_embedder_are_rejected(tmp_path, capsys):
    bundle = str(REPOSITORY_ROOT / "tests/bundle/format-1-lean.edgeface")
    assert main(["export", bundle, "-o", str(tmp_path / "model.txt")]) == 2
    assert main(["export", bundle, "-o", str(tmp_path / "model.onnx")]) == 1
    assert "train again" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_person_revoked_after_training_cannot_reach_threshold(orl, tmp_path):
    bundle, path = tmp_path / "door.edgeface", tmp_path / "model.npz"
    for subject in SUBJECTS[:2]:
        (tmp_path / "photos" / subject).mkdir(parents=True)
        shutil.copy(orl / subject / "1.pgm", tmp_path / "photos" / subject)
    edgeface.train_bundle(tmp_path / "photos", bundle, recipe="lean", search="none")
    assert main(["revoke", SUBJECTS[0]]) == 0
    assert main(["export", str(bundle), "-o", str(path)]) == 0
    with np.load(path) as arrays:
        thresholds = dict(zip(arrays["names"], arrays["thresholds"], strict=True))
    assert thresholds[SUBJECTS[0]] == UNREACHABLE_THRESHOLD
    assert thresholds[SUBJECTS[1]] < 1
