"""Fit the eye regressors and the texture embedder of the recipes that have no network.

    python -m tools.derive_texture DATA [-o DIRECTORY]
    python -m tools.derive_population DATA --recipe lean    # then regenerate the statistics

docs/accuracy.md describes the layout of DATA. The output contains filters and projections, and no
individual's data. The trainer reads DIRECTORY if EDGEFACE_STATISTICS is set to it.
"""

import argparse
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgeface.bundle.codec import compute_encoded_size
from edgeface.model.pipeline import extract_features
from edgeface.model.stages import DctTransform, IlluminationNormalization, L2Normalization
from edgeface.model.texture import TextureModel
from edgeface.train.fitting.coefficient_selection import quantize_coarsely
from edgeface.train.fitting.embedder import STATISTICS_NAME, PretrainedTextureEmbedder
from edgeface.train.fitting.projections import compute_class_means
from edgeface.train.fitting.validation import compute_within_class_indices
from edgeface.train.statistics import get_statistics_path, save_statistics
from edgeface.vision.alignment import (
    GREY_EYE_LANDMARKS,
    estimate_similarity_transform,
    transform_points,
)
from tools.texture_regression import (
    EmbeddingRegression,
    add_ridge,
    degrade_faces,
    fit_textons,
)
from tools.texture_samples import (
    CONTEXT_EYE_LANDMARKS,
    load_labelled_samples,
    load_training_samples,
)

COEFFICIENT_COUNTS, SHIPPED_COEFFICIENT_COUNT = (64, 128, 256, 512, 1024, 1536), 1024
ENROLMENT_PHOTO_COUNTS = {"lfw/members": 3, "caltech": 5, "orl": 5, "yale": 5, "nuaa/live": 5}
FALSE_MATCH_RATE = 1e-3
EYE_FEATURE_STAGES = (IlluminationNormalization(), DctTransform(12, 10))
EYE_JITTER_PIXELS = (2.5, 1.2)  # standard deviation per step, in context-crop pixels


def fit_eye_regressors(samples, rng):
    """Fit cascaded ridge regressions from crop features to YuNet's eye landmarks."""
    samples = samples.select_rows(np.tile(np.arange(len(samples.labels)), 2))
    eyes, eye_steps = samples.detected_eyes, []
    for jitter in EYE_JITTER_PIXELS:
        eyes = eyes + rng.normal(0, jitter, eyes.shape)
        faces = samples.crop_faces(eyes)
        faces[1::2] = degrade_faces(faces[1::2], rng)
        features = extract_features(EYE_FEATURE_STAGES, faces)
        offsets = np.array(
            [
                transform_points(
                    CONTEXT_EYE_LANDMARKS,
                    estimate_similarity_transform(eye_pair, GREY_EYE_LANDMARKS),
                )
                for eye_pair in eyes
            ]
        )
        offsets = (offsets - GREY_EYE_LANDMARKS).reshape(-1, 4).clip(-8, 8)
        centred = features - features.mean(axis=0)
        matrix = np.linalg.solve(add_ridge(centred.T @ centred, 0.3), centred.T @ offsets)
        affine = quantize_coarsely(matrix, features.mean(axis=0), 31)
        affine = replace(affine, offset=affine.offset + offsets.mean(axis=0, dtype=np.float32))
        eye_steps.append((*EYE_FEATURE_STAGES, affine))
        eyes = samples.refine_eyes(eyes, eye_steps[-1])
    return tuple(eye_steps)


def fit_texture_stages(data_directory):
    """Return the eye regressors, the texton stage and the data for `EmbeddingRegression`."""
    rng, samples = np.random.default_rng(0), load_training_samples(data_directory)
    eye_steps = fit_eye_regressors(samples.select_detected(), rng)
    degraded_faces = degrade_faces(
        samples.crop_faces(CONTEXT_EYE_LANDMARKS + rng.normal(0, 1.2, samples.detected_eyes.shape)),
        rng,
    )
    faces = samples.align_faces(eye_steps)
    return eye_steps, fit_textons(faces, rng), (faces, degraded_faces, samples.embeddings)


class EmbedderEvaluator:
    """Evaluates embedders on held-out people, aligned as at a door."""

    def __init__(self, data_directory, eye_steps, textons):
        self._datasets = []
        for name, photo_count in ENROLMENT_PHOTO_COUNTS.items():
            samples = load_labelled_samples(data_directory / name).select_detected()
            labels = np.unique(samples.labels, return_inverse=True)[1]
            features = np.concatenate(
                [textons(face[None]) for face in samples.align_faces(eye_steps)]
            )
            self._datasets.append(
                (features, labels, compute_within_class_indices(labels) < photo_count)
            )

    def compute_true_match_rates(self, embedder):
        """Return each data set's true match rate at `FALSE_MATCH_RATE`."""
        match_rates = []
        for features, labels, is_enrolled in self._datasets:
            embeddings = L2Normalization()(extract_features(embedder[1:], features))
            scores = (
                embeddings
                @ L2Normalization()(
                    compute_class_means(embeddings[is_enrolled], labels[is_enrolled])
                ).T
            )
            is_mated = labels[:, None] == np.arange(scores.shape[1])
            threshold = np.quantile(scores[~is_mated], 1 - FALSE_MATCH_RATE)
            match_rates.append(np.mean(scores[is_mated][~is_enrolled] > threshold))
        return np.array(match_rates)


def main():
    """Evaluate an embedder for each coefficient count, and save the shipped one."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=get_statistics_path("network").parent)
    args = parser.parse_args()
    eye_steps, textons, examples = fit_texture_stages(args.data)
    regression = EmbeddingRegression((textons,), *examples)
    evaluator, embedders, pareto_front = EmbedderEvaluator(args.data, eye_steps, textons), {}, {}
    for coefficient_count in COEFFICIENT_COUNTS:
        embedders[coefficient_count] = regression.build_embedder(
            regression.select_coefficients(coefficient_count)
        )
        match_rates = evaluator.compute_true_match_rates(embedders[coefficient_count])
        pareto_front[coefficient_count] = (
            compute_encoded_size(embedders[coefficient_count]),
            round(float(match_rates.mean()), 4),
        )
        print(
            coefficient_count,
            "coefficients:",
            pareto_front[coefficient_count],
            dict(zip(ENROLMENT_PHOTO_COUNTS, match_rates.round(3).tolist(), strict=True)),
        )
    texture = TextureModel(eye_steps, embedders[SHIPPED_COEFFICIENT_COUNT])
    args.output.mkdir(parents=True, exist_ok=True)
    pretrained_embedder = PretrainedTextureEmbedder(
        texture, list(pareto_front.values()), pareto_front[SHIPPED_COEFFICIENT_COUNT]
    )
    save_statistics(args.output / f"{STATISTICS_NAME}.zip", pretrained_embedder)


if __name__ == "__main__":
    main()
