"""A batched SVM solver using the alternating direction method of multipliers (ADMM).

Sequential minimal optimisation (SMO) updates one pair of multipliers at a time, which is slow in
numpy. ADMM alternates a matrix product with clipping, so it vectorises over all people and all
hyperparameter candidates.
"""

from collections.abc import Callable

import numpy as np

from edgeface.common.arrays import Array

type MatrixInverter = Callable[[Array], Array]
_RELAXATION = 1.7
_CONVERGENCE_CHECK_ITERATIONS = 10


def solve_svm(
    kernels: Array,
    signs: Array,
    costs: Array,
    *,
    tolerance: float = 1e-4,
    max_iterations: int = 3000,
    invert: MatrixInverter = np.linalg.inv,
) -> tuple[Array, Array]:
    """Minimise w'Kw / 2 - `signs`'w for K in `kernels`; sum(w) = 0, 0 <= signs * w <= `costs`.

    If `kernels` has one candidate, all `costs` share it and its inverse.
    """
    vector_count = kernels.shape[-1]
    # The ADMM penalty is proportional to the mean eigenvalue of the centred kernel.
    penalty = np.maximum(1 - kernels.mean(axis=(-2, -1), keepdims=True), 1e-4) / 2
    inverse = invert(kernels + penalty * np.eye(vector_count, dtype=kernels.dtype))
    row_sums = inverse.sum(axis=-1, keepdims=True)
    bias_operator = row_sums / row_sums.sum(axis=-2, keepdims=True)
    weight_operator = inverse - bias_operator * row_sums.mT
    constant_term = _RELAXATION * signs @ weight_operator
    update_matrix = _RELAXATION * penalty * weight_operator
    signed_costs = costs.astype(kernels.dtype)[:, None, None, None] * signs
    lower_bounds, upper_bounds = np.minimum(signed_costs, 0), np.maximum(signed_costs, 0)
    state, weights = np.zeros((2, *signed_costs.shape), constant_term.dtype)
    for iteration in range(1, max_iterations + 1):
        update = (2 * weights - state) @ update_matrix
        update += constant_term
        update -= _RELAXATION * weights
        state += update
        np.minimum(np.maximum(state, lower_bounds, out=weights), upper_bounds, out=weights)
        if (
            iteration % _CONVERGENCE_CHECK_ITERATIONS == 0
            and np.abs(update * penalty).max() < tolerance
        ):
            break
    right_hand_side = signs + penalty * (2 * weights - state)
    # Clipping leaves sum(w) slightly non-zero; correct the bias for the resulting shift.
    shift = (right_hand_side @ weight_operator - weights) @ kernels.mean(axis=-1, keepdims=True)
    return weights, (right_hand_side @ bias_operator + shift)[..., 0]


def solve_svm_approximately(
    kernels: Array, signs: Array, costs: Array, invert: MatrixInverter = np.linalg.inv
) -> tuple[Array, Array]:
    """Run 20 ADMM iterations on `kernels`, `signs` and `costs`, to rank hyperparameters.

    The fixed iteration count keeps each candidate's result independent of the other candidates.
    """
    return solve_svm(kernels, signs, costs, tolerance=0, max_iterations=20, invert=invert)


def compute_dual_objective(kernels: Array, signs: Array, weights: Array) -> Array:
    """Return each classifier's SVM dual objective at `weights`, given `kernels` and `signs`."""
    return np.asarray(np.vecdot(weights, signs - weights @ kernels / 2))
