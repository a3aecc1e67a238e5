import cv2
import numpy as np
import pytest

from edgeface.bundle.archive import read_bundle
from edgeface.recognition.recognizer import Recognizer
from edgeface.vision.alignment import denoise_enlarged_crop
from edgeface.vision.image import read_photo


@pytest.fixture(scope="module")
def bundle(scene):
    return read_bundle(scene.bundle)


@pytest.fixture(scope="module")
def pixels(scene, orl):
    return read_photo(orl / scene.member / "6.pgm").pixels


@pytest.mark.parametrize(
    ("threshold_gap", "is_averaged"), [(-0.1, False), (-0.02, True), (0.02, True), (0.1, False)]
)
def test_only_borderline_faces_are_averaged_with_their_mirror_image(
    bundle, pixels, threshold_gap, is_averaged
):
    recognizer = Recognizer(bundle)
    pipeline = recognizer.face_pipeline
    (sample,) = pipeline.extract_samples(pixels)
    single_embedding = pipeline.compute_embedding(pipeline.crop_face(sample))
    score = recognizer.matcher(single_embedding).score
    recognizer.matcher.admission_thresholds[:] = score - threshold_gap
    embedding, match = recognizer.match_sample(sample)
    mirror_average = pipeline.average_with_mirror_image(sample, single_embedding)
    assert not np.allclose(mirror_average, single_embedding)
    assert np.array_equal(embedding, mirror_average if is_averaged else single_embedding)
    assert match.score == recognizer.matcher(embedding).score


@pytest.mark.parametrize(("scale", "is_denoised"), [(1.0, False), (0.5, True)])
def test_only_small_faces_are_denoised(bundle, pixels, scale, is_denoised):
    pipeline = Recognizer(bundle).face_pipeline
    (sample,) = pipeline.extract_samples(cv2.resize(pixels, None, fx=scale, fy=scale))
    noise = np.random.default_rng(0).integers(100, 140, (112, 112, 3), np.uint8)
    assert (denoise_enlarged_crop(noise, sample.face).std() < noise.std() / 2) == is_denoised
