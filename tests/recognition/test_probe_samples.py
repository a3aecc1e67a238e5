import cv2
import numpy as np
import pytest

import edgeface
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.vision.image import read_photo
from edgeface.vision.orientation import rotate_image


def compose_frame(path, scale=2.2):
    """Return a tinted 640x480 frame with the portrait at `path` enlarged by `scale`."""
    portrait = cv2.resize(read_photo(path).pixels, None, fx=scale, fy=scale)
    frame = np.full((480, 640, 3), 60, np.uint8)
    frame[40 : 40 + len(portrait), 200 : 200 + portrait.shape[1]] = portrait
    return cv2.multiply(frame, (0.8, 0.9, 1, 0))


@pytest.mark.parametrize("scenario_fixture", ["scene", "lean_scene"])
def test_unrefined_probe_matches_refined_sample(request, orl, monkeypatch, scenario_fixture):
    pipeline = edgeface.load(request.getfixturevalue(scenario_fixture).bundle).face_pipeline
    refine_detection, refined_faces = pipeline.detector.refine_detection, []

    def record_refinement(pixels, face):
        refined_faces.append(face)
        return refine_detection(pixels, face)

    monkeypatch.setattr(pipeline.detector, "refine_detection", record_refinement)
    cosines = []
    for subject in SUBJECTS[:8]:
        frame = compose_frame(orl / subject / "1.pgm")
        refined_faces.clear()
        ((probe,),) = pipeline.extract_probe_samples([frame])
        if not refined_faces:
            (sample,) = pipeline.extract_samples(frame)
            assert refined_faces
            embeddings = map(pipeline.compute_embedding, map(pipeline.crop_face, (probe, sample)))
            cosines.append(np.dot(*embeddings))
    assert len(cosines) >= 3
    assert np.mean(cosines) > 0.93


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotated_probe_is_never_treated_as_upright(scene, orl, degrees):
    recognizer = edgeface.load(scene.bundle)
    frames = (rotate_image(compose_frame(orl / name / "1.pgm"), degrees) for name in SUBJECTS[:8])
    reasons = {face.reason for frame in frames for face in recognizer.identify(frame)}
    assert reasons == {"face sideways or upside down"}
