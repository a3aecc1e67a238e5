"""A batched solver for relevance vector machines (RVM; Tipping, 2001)."""

import numpy as np

from edgeface.common.arrays import Array

_PRUNING_THRESHOLD = 1e4  # prior precision at which a weight's standard deviation is 0.01
_PRUNED_PRECISION = 1e12
_INITIAL_PRECISION = 0.1
_INITIAL_NEWTON_STEPS = 4
_TOLERANCE, _MAX_ITERATIONS = 1e-3, 300


def solve_rvm(
    kernels: Array,
    signs: Array,
    costs: Array,
    *,
    tolerance: float = _TOLERANCE,
    max_iterations: int = _MAX_ITERATIONS,
    anchored: bool = False,
) -> tuple[Array, Array]:
    """Fit RVMs by type-II maximum likelihood. A KernelSolver that ignores `costs`.

    Each iteration takes a Newton step toward the most probable weights, computes their variances
    from the Laplace approximation, and sets each prior precision alpha to gamma / w^2. If
    `anchored`, each machine's first vector is never pruned.
    """
    shape = (len(kernels), *signs.shape)
    vector_count = shape[-1]
    labels = np.broadcast_to(signs, shape).reshape(-1, vector_count).astype(np.float64)
    basis = np.ones((*shape, vector_count + 1))  # the last basis function is the bias
    basis[..., :vector_count] = kernels[:, :, None]
    basis = basis.reshape(-1, vector_count, vector_count + 1)
    solution = fit_sparse_weights(
        basis,
        labels,
        labels != 0,
        tolerance=tolerance,
        max_iterations=max_iterations,
        anchored=anchored,
    )
    return solution[:, :vector_count].reshape(shape), solution[:, vector_count].reshape(shape[:-1])


def fit_sparse_weights(
    basis: Array,
    signs: Array,
    vector_mask: Array,
    *,
    tolerance: float = _TOLERANCE,
    max_iterations: int = _MAX_ITERATIONS,
    anchored: bool = False,
) -> Array:
    """Return each machine's weights for the columns of `basis`. See `solve_rvm`.

    `basis` has shape (machines, samples, vectors + 1), and its last column is the bias. `signs` has
    shape (machines, samples), and `vector_mask` (machines, vectors); both are 0 on padding.
    """
    sample_mask, targets = np.abs(signs), signs > 0
    precisions = np.where(
        np.pad(vector_mask, ((0, 0), (0, 1)), constant_values=1),
        _INITIAL_PRECISION,
        _PRUNED_PRECISION,
    )
    weights = np.zeros_like(precisions)
    solution: Array = np.zeros_like(precisions)
    rows, columns = np.arange(len(basis)), np.indices(weights.shape)[1]
    for iteration in range(max_iterations):
        for _ in range(_INITIAL_NEWTON_STEPS if iteration == 0 else 1):
            weights, variances = _take_newton_step(basis, targets, sample_mask, precisions, weights)
        new_precisions = np.maximum(1 - precisions * variances, 1e-12) / np.maximum(
            weights**2, 1e-24
        )
        if anchored:
            new_precisions[:, 0] = np.minimum(new_precisions[:, 0], _INITIAL_PRECISION)
        active_mask = (new_precisions < _PRUNING_THRESHOLD) & (precisions < _PRUNED_PRECISION)
        new_precisions = np.where(active_mask, np.maximum(new_precisions, 1e-8), _PRUNED_PRECISION)
        unconverged_mask = np.abs(np.log(new_precisions / precisions)).max(axis=1) > tolerance
        precisions, weights = new_precisions, weights * active_mask
        solution[rows[:, None], columns] = weights
        if not unconverged_mask.any():
            break
        # Remove converged RVMs and pruned basis functions, so that later iterations are faster.
        if unconverged_mask.mean() < 0.8 or active_mask.sum(axis=1).max() < active_mask.shape[1]:
            active_columns = np.argsort(~active_mask[unconverged_mask], axis=1, kind="stable")
            active_columns = active_columns[
                :, : max(1, active_mask[unconverged_mask].sum(axis=1).max())
            ]
            rows, targets, sample_mask = (
                rows[unconverged_mask],
                targets[unconverged_mask],
                sample_mask[unconverged_mask],
            )
            basis = np.take_along_axis(basis[unconverged_mask], active_columns[:, None], 2)
            precisions, weights, columns = (
                np.take_along_axis(values[unconverged_mask], active_columns, 1)
                for values in (precisions, weights, columns)
            )
    return solution


def solve_anchored_rvm(kernels: Array, signs: Array, costs: Array) -> tuple[Array, Array]:
    """Fit RVMs to `kernels` and `signs`, never pruning the first vector (a positive example).

    With few examples, marginal likelihood maximisation prunes all vectors, and the machine would
    then never match its person.
    """
    return solve_rvm(kernels, signs, costs, anchored=True)


def solve_rvm_approximately(kernels: Array, signs: Array, costs: Array) -> tuple[Array, Array]:
    """Run 20 anchored `solve_rvm` iterations on `kernels` and `signs`, for ranking only."""
    return solve_rvm(kernels, signs, costs, tolerance=0, max_iterations=20, anchored=True)


def _take_newton_step(
    basis: Array, targets: Array, sample_mask: Array, precisions: Array, weights: Array
) -> tuple[Array, Array]:
    probabilities = (1 + np.tanh((basis @ weights[..., None])[..., 0] / 2)) / 2
    hessian = (basis * (sample_mask * probabilities * (1 - probabilities))[..., None]).mT @ basis
    diagonal = np.arange(weights.shape[1])
    hessian[:, diagonal, diagonal] += precisions
    covariance = np.linalg.inv(hessian)
    gradient = ((sample_mask * (targets - probabilities))[:, None] @ basis)[
        :, 0
    ] - precisions * weights
    step = covariance @ gradient[..., None]
    # Damp large steps: the quadratic approximation of the logistic loss is only local, so a full
    # Newton step overshoots.
    max_logit_change = np.abs(basis @ step).max(axis=1)
    return weights + step[..., 0] / np.maximum(max_logit_change / 4, 1), covariance[
        :, diagonal, diagonal
    ]
