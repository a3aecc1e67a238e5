"""The SVM solvers of the estimators: ADMM ranks hyperparameters, and LIBSVM fits the model."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack
from sklearn.svm import SVC

from edgeface.common.arrays import Array
from edgeface.model.heads import KernelMachineHead, compute_squared_distances
from edgeface.train.fitting.binary_problems import BinaryProblemBatch, compute_rbf_kernels
from edgeface.train.fitting.svm import solve_svm_approximately
from edgeface.train.fitting.tuning import Hyperparameters
from edgeface.train.fitting.validation import ValidationFold, evaluate_candidates


def compute_svm_losses(
    folds: list[ValidationFold], candidates: Sequence[Hyperparameters]
) -> list[float]:
    """Return the cross-validated loss of each of `candidates`.

    Candidates with the same width share a kernel matrix and its inverse, which is most of the work.
    """
    costs_by_width = defaultdict(list)
    for candidate in candidates:
        costs_by_width[candidate.width].append(candidate.cost)
    losses = {}
    for width, costs in costs_by_width.items():
        results = evaluate_candidates(folds, _solve_for_ranking, np.array(costs), np.array([width]))
        for cost, result in zip(costs, results, strict=True):
            losses[cost, width] = result.compute_loss()
    return [losses[candidate.cost, candidate.width] for candidate in candidates]


def fit_svm_head(problems: BinaryProblemBatch, cost: float, width: float) -> KernelMachineHead:
    """Solve `problems` with LIBSVM, holding one group's kernel matrix in memory at a time.

    LIBSVM's time is about quadratic in a problem's size, and that of ADMM is cubic.
    """
    weights, biases = np.zeros(problems.signs.shape), np.zeros(problems.signs.shape[:-1])
    for group, vector_indices in enumerate(problems.vector_indices):
        # The machines of a group have the same padding.
        slots = np.flatnonzero(problems.signs[group, 0])
        vectors = problems.vectors[vector_indices[slots]]
        squared_distances = compute_squared_distances(vectors, vectors)
        kernel = compute_rbf_kernels(squared_distances, np.array([width]))[0].astype(np.float64)
        for machine, signs in enumerate(problems.signs[group]):
            svm = SVC(C=cost, kernel="precomputed").fit(kernel, signs[slots])
            weights[group, machine, slots[svm.support_]] = svm.dual_coef_[0]
            biases[group, machine] = svm.intercept_[0]
    return problems.build_head(weights, biases, width, exact=True)


def _solve_for_ranking(kernels: Array, signs: Array, costs: Array) -> tuple[Array, Array]:
    return solve_svm_approximately(kernels, signs, costs, _invert_positive_definite)


def _invert_positive_definite(matrices: Array) -> Array:
    """Invert float32 `matrices` by Cholesky factorisation. `np.linalg.inv` uses LU in float64."""
    inverses = np.empty_like(matrices)
    for index in np.ndindex(matrices.shape[:-2]):
        factor, status = lapack.spotrf(matrices[index].T)
        if status:  # rounding made the matrix indefinite
            inverses[index] = np.linalg.inv(matrices[index])
        else:
            triangle = lapack.spotri(factor, overwrite_c=True)[0]
            inverses[index] = triangle + triangle.T
            np.fill_diagonal(inverses[index], triangle.diagonal())
    return inverses
