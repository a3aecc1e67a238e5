"""The unit of work of a joblib worker: one model fit and its tests."""

import time
from dataclasses import dataclass, field

import numpy as np

from edgeface.bundle import codec
from edgeface.common.arrays import Array
from edgeface.model.heads import KernelMachineHead
from edgeface.model.pipeline import ScoringModel
from edgeface.model.stages import AffineProjection
from edgeface.train.fitting.blas_threads import limit_blas_threads
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.papers.experiment import Fitter
from edgeface.train.papers.faces import FaceDataset
from edgeface.train.papers.libsvm import compute_optimality_gaps
from edgeface.train.papers.protocols import ImageNoise


@dataclass(frozen=True)
class RunResult:
    """The metrics of one test of a fitted model, with the fit's summary and search histories."""

    metrics: dict[str, float]
    summary: str
    search_histories: dict[str, list[float]]


@dataclass
class ExperimentJob:
    """One fit on `train_indices`, and the (test indices, noise) pairs to evaluate it on."""

    fitter: Fitter
    data: FaceDataset
    train_indices: Array
    seed: int
    tests: list[tuple[Array, ImageNoise | None]] = field(default_factory=list)

    def fit_model(self) -> tuple[FitResult, Array]:
        """Return the fit result, and the dataset label of each column of its scores."""
        column_labels, labels = np.unique(self.data.labels[self.train_indices], return_inverse=True)
        return self.fitter(self.data.faces[self.train_indices], labels, self.seed), column_labels

    @limit_blas_threads
    def run_tests(self) -> list[RunResult]:
        """Fit the model and return one `RunResult` per entry of `tests`.

        Times are thread CPU time, so they do not depend on the number of concurrent jobs.
        """
        start_time = time.thread_time()
        fit_result, column_labels = self.fit_model()
        fit_seconds = time.thread_time() - start_time
        model = codec.decode_value(*codec.encode_value(fit_result.model), ScoringModel)
        model_metrics = _compute_model_metrics(fit_result)
        results = []
        for test_indices, noise in self.tests:
            probes = self.data.faces[test_indices]
            if noise:
                probes = noise(probes, np.random.default_rng(self.seed))
            start_time = time.thread_time()
            predicted_labels = column_labels[model.compute_scores(probes).argmax(axis=1)]
            predict_seconds = time.thread_time() - start_time
            metrics = {
                "accuracy": float(np.mean(predicted_labels == self.data.labels[test_indices])),
                "seconds": fit_seconds + predict_seconds,
                "fit_seconds": fit_seconds,
                "probe_seconds": predict_seconds / len(test_indices),
            }
            results.append(
                RunResult(metrics | model_metrics, fit_result.summary, fit_result.search_histories)
            )
        return results


def _compute_model_metrics(fit_result: FitResult) -> dict[str, float]:
    head = fit_result.model.head
    vector_count, feature_count = head.vectors.codes.shape
    projection_input_sizes = [
        len(stage.scale) for stage in fit_result.model.stages if isinstance(stage, AffineProjection)
    ]
    metrics: dict[str, float] = {
        "bytes": codec.compute_encoded_size(fit_result.model),
        "vectors": vector_count,
        "features": projection_input_sizes[0] if projection_input_sizes else feature_count,
    }
    if isinstance(head, KernelMachineHead):
        metrics["terms"] = float(np.count_nonzero(head.weights, axis=1).mean())
    for history in fit_result.search_histories.values():
        metrics["fitness"] = history[-1]
    if fit_result.dual_solution:
        gaps = compute_optimality_gaps(fit_result.dual_solution)
        metrics |= {"gap": float(gaps.mean()), "worst_gap": float(gaps.max())}
    return metrics
