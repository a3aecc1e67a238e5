"""Face detection, alignment and embedding, shared by training, `identify` and the door."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2

from edgeface.bundle.manifest import DETECTOR_FILE, EMBEDDER_FILE
from edgeface.common.arrays import Array
from edgeface.model.pipeline import extract_features
from edgeface.model.stages import L2Normalization
from edgeface.model.texture import TextureModel
from edgeface.vision.alignment import (
    align_colour_face,
    align_grey_face,
    convert_to_grey,
    denoise_enlarged_crop,
    make_full_image_face,
    offset_eye_landmarks,
)
from edgeface.vision.cascade import HaarCascadeDetector
from edgeface.vision.detection import FaceDetection, FaceDetector
from edgeface.vision.network import OnnxNetwork
from edgeface.vision.quality import FaceQuality, assess_quality
from edgeface.vision.yunet import YuNetDetector


@dataclass(frozen=True, slots=True, eq=False)
class AlignedSample:
    """A detected face with its source image, aligned greyscale crop and quality."""

    pixels: Array
    face: FaceDetection
    grey_crop: Array
    quality: FaceQuality


class FacePipeline:
    """Converts images to face embeddings.

    Uses a Haar cascade and the `texture` model if one is given, and otherwise the ONNX `networks`.
    """

    def __init__(self, networks: Mapping[str, bytes], texture: TextureModel | None) -> None:
        self._texture = texture
        self._embedder = texture or OnnxNetwork(networks[EMBEDDER_FILE])
        self.detector: FaceDetector = (
            HaarCascadeDetector() if texture else YuNetDetector(networks[DETECTOR_FILE])
        )

    def extract_samples(self, pixels: Array, cropped: bool = False) -> list[AlignedSample]:
        """Return a sample for each face in `pixels`.

        If `cropped`, return exactly one sample, which is the whole image if no face is detected.
        """
        faces = self._detect_faces(pixels, cropped, refine_all=True)
        return [self.extract_sample(pixels, face) for face in faces]

    def extract_probe_samples(
        self, images: Sequence[Array], cropped: bool = False
    ) -> list[list[AlignedSample]]:
        """Return the samples of each of `images`, for matching but not for enrolment.

        It is faster than `extract_samples`, and its alignment differs slightly.
        """
        if self._texture:
            images = list(map(convert_to_grey, images))
        faces_by_image = [
            self._detect_faces(pixels, cropped, refine_all=False) for pixels in images
        ]
        return [
            [self.extract_sample(pixels, face) for face in faces]
            for pixels, faces in zip(images, faces_by_image, strict=True)
        ]

    def _detect_faces(
        self, pixels: Array, cropped: bool, *, refine_all: bool
    ) -> list[FaceDetection]:
        faces = self.detector.detect_faces(pixels, refine_all)
        if not cropped:
            return faces
        full_image_face = make_full_image_face(pixels)
        large_faces = [face for face in faces if face.size > full_image_face.size / 3]
        return large_faces[:1] or [full_image_face]

    def extract_sample(self, pixels: Array, face: FaceDetection) -> AlignedSample:
        """Align `face` in `pixels`, refine its eyes with any texture model, and assess quality."""
        grey_crop = align_grey_face(pixels, face)
        for stages in self._texture.eye_regressors if self._texture else ():
            face = offset_eye_landmarks(
                face, extract_features(stages, grey_crop[None]).reshape(2, 2)
            )
            grey_crop = align_grey_face(pixels, face)
        return AlignedSample(pixels, face, grey_crop, assess_quality(face, grey_crop, pixels.shape))

    def crop_face(self, sample: AlignedSample) -> Array:
        """Return the aligned crop of `sample` that `compute_embedding` takes as input."""
        return sample.grey_crop if self._texture else align_colour_face(sample.pixels, sample.face)

    def compute_embedding(self, crop: Array) -> Array:
        """Return the L2-normalised embedding of `crop`."""
        if isinstance(self._embedder, TextureModel):
            batch = extract_features(self._embedder.embedder, crop[None])
        else:
            batch = self._embedder(crop[None])[0]
        embedding: Array = L2Normalization()(batch)[0]
        return embedding

    def average_with_mirror_image(self, sample: AlignedSample, embedding: Array) -> Array:
        """Return the normalised mean of `sample`'s `embedding` and that of its mirrored crop."""
        crop = self.crop_face(sample)
        if not self._texture:
            crop = denoise_enlarged_crop(crop, sample.face)
        total = embedding + self.compute_embedding(cv2.flip(crop, 1))
        mean_embedding: Array = L2Normalization()(total[None])[0]
        return mean_embedding
