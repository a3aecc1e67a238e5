"""Fits relevance vector machines whose samples outnumber their candidate vectors."""

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.heads import KernelMachineHead, compute_squared_distances
from edgeface.train.fitting.binary_problems import BinaryProblemBatch, compute_rbf_kernels
from edgeface.train.fitting.rvm import fit_sparse_weights

_MAX_BASIS_VALUES = 2**21  # per batch of machines; bounds peak memory


def fit_rvm_head(
    candidates: BinaryProblemBatch, samples: BinaryProblemBatch, width: float
) -> KernelMachineHead:
    """Fit one machine per class to `samples`, selecting its vectors from `candidates`.

    Time is cubic in a machine's candidates but linear in its samples. Both have a group per class.
    """
    class_count, candidate_count = candidates.vector_indices.shape
    batch_size = max(1, _MAX_BASIS_VALUES // (samples.vector_indices.shape[1] * candidate_count))
    batch_solutions = []
    for start in range(0, class_count, batch_size):
        batch = slice(start, start + batch_size)
        basis = [
            _compute_basis(samples.vectors[sample_rows], candidates.vectors[candidate_rows], width)
            for sample_rows, candidate_rows in zip(
                samples.vector_indices[batch], candidates.vector_indices[batch], strict=True
            )
        ]
        batch_solutions.append(
            fit_sparse_weights(
                np.stack(basis),
                samples.signs[batch, 0].astype(np.float64),
                candidates.signs[batch, 0] != 0,
                anchored=True,
            )
        )
    solution = np.concatenate(batch_solutions)
    return candidates.build_head(solution[:, :-1], solution[:, -1], width, exact=True)


def _compute_basis(samples: Array, vectors: Array, width: float) -> Array:
    """Return the kernel values of `samples` and `vectors`, and a column of ones for the bias."""
    kernel = compute_rbf_kernels(compute_squared_distances(samples, vectors), np.array([width]))[0]
    return np.column_stack([kernel, np.ones(len(samples))])
