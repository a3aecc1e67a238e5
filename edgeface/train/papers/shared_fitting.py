"""Fitting functions shared by several published methods."""

from collections.abc import Sequence

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.heads import NearestNeighborHead, QuantizedVectors
from edgeface.model.pipeline import ScoringModel, Stage, extract_features
from edgeface.train.fitting.binary_problems import KernelSolver, build_one_vs_one
from edgeface.train.fitting.projections import fit_pca

PCA_COMPONENT_COUNT = 40
SVM_COST = 10.0


def append_pca_stage(
    stages: Sequence[Stage], faces: Array, component_count: int
) -> tuple[Stage, ...]:
    """Return `stages` plus a PCA to `component_count` dimensions, fitted to `faces`."""
    return (*stages, fit_pca(extract_features(stages, faces), component_count))


def fit_one_vs_one(
    stages: tuple[Stage, ...], faces: Array, labels: Array, solver: KernelSolver
) -> ScoringModel:
    """Fit one-vs-one RBF machines to `faces` and `labels`; width = mean squared face distance."""
    features = extract_features(stages, faces)
    width = 2 * float(features.var(axis=0).sum())
    return ScoringModel(
        stages, build_one_vs_one(features, labels).fit_head(solver, SVM_COST, width, exact=True)
    )


def group_vectors_by_person(vectors: Array, labels: Array) -> tuple[QuantizedVectors, Array]:
    """Return `vectors` sorted by label, and the number of vectors per label."""
    order = np.argsort(labels, kind="stable")
    return QuantizedVectors.from_unquantized_rows(vectors[order]), np.bincount(labels).astype(
        np.uint16
    )


def fit_nearest_neighbor(stages: tuple[Stage, ...], faces: Array, labels: Array) -> ScoringModel:
    """Fit a nearest-neighbour model on the features that `stages` extract from `faces`."""
    return ScoringModel(
        stages,
        NearestNeighborHead(*group_vectors_by_person(extract_features(stages, faces), labels)),
    )
