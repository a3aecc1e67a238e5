"""libsvm, through scikit-learn: the reference optimum for the SFLA solvers."""

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.fitting.fit_result import DualSolution
from edgeface.train.fitting.svm import compute_dual_objective


def solve_libsvm(kernels: Array, signs: Array, costs: Array) -> tuple[Array, Array]:
    """Solve each problem in `kernels`, `signs` and `costs` with libsvm. A KernelSolver."""
    from sklearn.svm import SVC

    weights = np.zeros((len(kernels), *signs.shape))
    biases = np.zeros(weights.shape[:-1])
    for candidate, group, machine in np.ndindex(biases.shape):
        rows = np.flatnonzero(signs[group, machine])
        svm = SVC(C=costs[candidate], kernel="precomputed", tol=1e-5)
        svm.fit(kernels[candidate, group][np.ix_(rows, rows)], signs[group, machine, rows])
        weights[candidate, group, machine, rows[svm.support_]] = svm.dual_coef_[0]
        biases[candidate, group, machine] = svm.intercept_[0]
    return weights, biases


def compute_optimality_gaps(solution: DualSolution) -> Array:
    """Return each problem's relative gap between the objectives of `solution` and of libsvm."""
    optimal_weights = solve_libsvm(
        solution.kernels[None], solution.signs, np.array([solution.cost])
    )[0][0]
    optimum = compute_dual_objective(solution.kernels, solution.signs, optimal_weights)
    objective = compute_dual_objective(solution.kernels, solution.signs, solution.weights)
    return np.asarray(1 - objective / optimum)[:, 0]
