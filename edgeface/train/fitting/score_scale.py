"""Maps the decision values of kernel machines to cosines with equal impostor probability."""

import numpy as np
from msgspec.structs import replace

from edgeface.common.arrays import Array
from edgeface.model.heads import KernelMachineHead
from edgeface.model.machines import CalibratedMachines, MachineType

_COSINES = np.linspace(-0.5, 1.5, 21)
_MIN_STEP = 1e-6  # keeps a row of decision values strictly increasing


class CosineScale:
    """Quantile mapping between each machine's decision value and the cosine to its template.

    Impostors are modelled as normal, with `mean` and `covariance`. A cosine that lies z standard
    deviations above the impostors' mean corresponds to the decision value of the impostor who lies
    z standard deviations out in the direction that raises it most (the first-order reliability
    method). These quantiles are too extreme for Monte Carlo estimation.

    Along a template's direction, the result is at most `max_score_gain` times the cosine. This
    bounds the scores of impostors who resemble the person in ways that the model omits.
    """

    def __init__(
        self,
        machine_type: MachineType,
        head: KernelMachineHead,
        templates: Array,
        mean: Array,
        covariance: Array,
        max_score_gain: float,
    ) -> None:
        self._machine_type, self._head = machine_type, head
        vectors = head.vectors.dequantize_vectors()[head.terms]  # (machines, terms, dimensions)
        weights = head.weights.astype(np.float32) * head.gain[:, None]
        gradients = np.einsum("mt,mtd->md", weights, vectors)
        directions = gradients @ covariance
        directions /= np.sqrt(np.maximum(np.vecdot(directions, gradients), 1e-20))[:, None]
        template_stds = np.sqrt(np.vecdot(templates @ covariance, templates))
        z_scores = (_COSINES - (templates @ mean)[:, None]) / template_stds[:, None]

        def compute_decision_values(points: Array) -> Array:
            # Evaluate machine m at `points[m]` only, with the kernel of `CalibratedMachines`.
            squared_distances = 1 + np.vecdot(vectors, vectors)[:, None] - 2 * points @ vectors.mT
            kernels = np.exp(-squared_distances / head.width)
            return np.asarray(np.vecdot(kernels, weights[:, None]) + head.bias[:, None])

        values = np.maximum(
            compute_decision_values(mean + z_scores[..., None] * directions[:, None]),
            compute_decision_values(templates[:, None] * _COSINES[:, None] / max_score_gain),
        )
        self._decision_values = np.maximum.accumulate(values, axis=1) + _MIN_STEP * np.arange(
            len(_COSINES)
        )

    def compute_cosines(self, embeddings: Array) -> Array:
        """Return the equivalent cosines of unit `embeddings`, with one column per machine."""
        values = np.concatenate(
            [
                self._head.compute_decision_values(batch)
                for batch in np.array_split(embeddings, len(embeddings) // 128 + 1)
            ]
        )
        return np.column_stack(
            [
                np.interp(column, row, _COSINES)
                for column, row in zip(values.T, self._decision_values, strict=True)
            ]
        )

    def build_machines(
        self, low: float, high: float, offsets: Array, penalties: Array
    ) -> CalibratedMachines:
        """Return machines that score the equivalent cosine minus each person's `penalties`.

        A score is linear in the decision value, and exact at the thresholds `low` and `high` plus
        the person's cohort `offsets`.
        """
        low_cosines, high_cosines = low + offsets + penalties, high + offsets + penalties
        low_values, high_values = np.array(
            [
                np.interp(cosines, _COSINES, row)
                for *cosines, row in zip(
                    low_cosines, high_cosines, self._decision_values, strict=True
                )
            ]
        ).T
        slopes = (high_cosines - low_cosines) / (high_values - low_values)
        head = replace(
            self._head,
            gain=(self._head.gain * slopes).astype(np.float32),
            bias=((self._head.bias - low_values) * slopes + low + offsets).astype(np.float32),
        )
        return CalibratedMachines(self._machine_type, head, low, high)
