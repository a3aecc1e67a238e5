"""Runs the papers' experiments and aggregates their results."""

import logging
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress

import joblib
import numpy as np

from edgeface.common.errors import MissingResourceError, UsageError
from edgeface.common.progress import show_progress
from edgeface.train.papers import bpso_dct, frog_svm, ga_match, ga_svm, wavelet_rvm
from edgeface.train.papers.experiment import Experiment, ReproductionLevel
from edgeface.train.papers.experiment_jobs import ExperimentJob, RunResult
from edgeface.train.papers.faces import FaceDataset
from edgeface.train.papers.protocols import DatasetVariant, EvaluationProtocol

METHODS = {
    "ga-svm": ga_svm,
    "frog-svm": frog_svm,
    "ga-match": ga_match,
    "wavelet-rvm": wavelet_rvm,
    "bpso-dct": bpso_dct,
}
_MAX_AGGREGATED_METRICS = ("bytes", "worst_gap")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExperimentResult:
    """The aggregated result of one experiment. `paper` is the published accuracy, if comparable."""

    method: str
    variant: str
    protocol: str
    data: str
    paper: float | None
    seeds: int
    spread: float | None  # the standard deviation of the accuracy over seeds
    metrics: dict[str, float]  # means over the runs; `bytes` and `worst_gap` are maxima
    summary: str  # the fit summary of the first run
    search_histories: dict[str, list[float]]  # the best fitness so far, as a mean over the runs
    sweep_point: tuple[str, float | str] | None
    min_images_per_person: int  # minimum that the evaluation protocol requires
    skipped_people: list[str]  # excluded for having fewer than `min_images_per_person` images


def resolve_methods(methods: Iterable[str]) -> list[str]:
    """Return `methods` deduplicated, or all if empty. Raises UsageError if one is unknown."""
    selected_methods = list(dict.fromkeys(methods)) or list(METHODS)
    for method in selected_methods:
        if method not in METHODS:
            raise UsageError(
                f"unknown method {str(method)[:40]!r}; choose from {', '.join(METHODS)}",
                method=method,
            )
    return selected_methods


def reproduce(
    data: FaceDataset,
    methods: Iterable[str] = (),
    depth: ReproductionLevel = ReproductionLevel.STANDARD,
    *,
    few_samples: FaceDataset | None = None,
    jobs: int = -1,
) -> Iterator[ExperimentResult]:
    """Run the experiments of `methods` on `data`, and yield each result when it is complete.

    `few_samples` replaces `data` in the few-sample protocols. `jobs` is the number of joblib
    workers; -1 uses all cores. Inside `joblib.parallel_config("dask")`, the fits run on the
    cluster.

    Each protocol runs on the people with at least its `min_images_per_person` images, and is
    skipped with a warning if there are fewer than two. Raises MissingResourceError if every
    protocol is skipped.
    """
    if not data.has_orl_layout:
        log.warning(
            "%s does not have ORL's 40 people x 10 images: published accuracies do not apply",
            data.name,
        )
    plan = _JobPlan({"main": data, "few samples": few_samples or data})
    experiments = [
        (method, experiment)
        for method in resolve_methods(methods)
        for experiment in METHODS[method].generate_experiments(depth)
        if experiment.seed_count
    ]
    scheduled_experiments = [
        (method, experiment, plan.add_experiment(experiment))
        for method, experiment in _select_runnable_experiments(experiments, plan)
    ]
    parallel = joblib.Parallel(jobs, return_as="generator", batch_size=1, max_nbytes=None)
    job_results = parallel(joblib.delayed(job.run_tests)() for job in plan.jobs)
    result_iterator = iter(show_progress(job_results, "fits", len(plan.jobs)))
    completed_jobs: list[list[RunResult]] = []
    for method, experiment, runs_by_seed in scheduled_experiments:
        while len(completed_jobs) <= max(job_index for job_index, _ in chain(*runs_by_seed)):
            completed_jobs.append(next(result_iterator))
        results_by_seed = [
            [completed_jobs[job_index][test_index] for job_index, test_index in runs]
            for runs in runs_by_seed
        ]
        yield _aggregate_results(
            method, experiment, plan.get_dataset(experiment.protocol), results_by_seed
        )
    next(result_iterator, None)


class _JobPlan:
    def __init__(self, datasets: dict[DatasetVariant, FaceDataset]) -> None:
        self._datasets = datasets
        self.jobs: list[ExperimentJob] = []
        self._job_indices: dict[Hashable, int] = {}

    def get_dataset(self, protocol: EvaluationProtocol) -> FaceDataset:
        """Return the dataset that `protocol` splits. The eye-aligned one is built on first use."""
        if protocol.source not in self._datasets:
            self._datasets[protocol.source] = self._datasets["main"].align_faces_by_eyes()
        return self._datasets[protocol.source]

    def add_experiment(self, experiment: Experiment) -> list[list[tuple[int, int]]]:
        """Schedule `experiment`, and return (job index, test index) for each seed and split."""
        protocol = experiment.protocol
        data = self.get_dataset(protocol)
        runs_by_seed: list[list[tuple[int, int]]] = [[] for _ in range(experiment.seed_count)]
        for seed, runs in enumerate(runs_by_seed):
            for train_indices, test_indices in protocol.split_eligible_people(
                data.labels, np.random.default_rng(seed)
            ):
                key = (experiment.fitter, protocol.source, seed, train_indices.tobytes())
                job_index = self._job_indices.setdefault(key, len(self.jobs))
                if job_index == len(self.jobs):
                    self.jobs.append(ExperimentJob(experiment.fitter, data, train_indices, seed))
                runs.append((job_index, len(self.jobs[job_index].tests)))
                self.jobs[job_index].tests.append((test_indices, protocol.noise))
        return runs_by_seed


def _select_runnable_experiments(
    experiments: list[tuple[str, Experiment]], plan: _JobPlan
) -> list[tuple[str, Experiment]]:
    """Return the (method, experiment) pairs in `experiments` with two or more eligible people."""
    runnable_experiments = []
    skip_reasons: dict[str, int] = {}  # maps each message to `min_images_per_person`
    for method, experiment in experiments:
        protocol = experiment.protocol
        data = plan.get_dataset(protocol)
        person_count = int(protocol.make_eligibility_mask(data.labels).sum())
        if person_count >= 2:
            runnable_experiments.append((method, experiment))
        else:
            reason = (
                f"protocol '{protocol.name}' requires 2 or more people with "
                f"{protocol.min_images_per_person} distinct images each, "
                f"but {data.name} has {person_count}"
            )
            skip_reasons[reason] = protocol.min_images_per_person
    if not runnable_experiments:
        reason, required_count = min(skip_reasons.items(), key=lambda item: item[1])
        raise MissingResourceError(f"no protocol can run: {reason}", required_count=required_count)
    for reason in skip_reasons:
        log.warning("%s: skipped", reason)
    return runnable_experiments


def _aggregate_results(
    method: str, experiment: Experiment, data: FaceDataset, results_by_seed: list[list[RunResult]]
) -> ExperimentResult:
    runs = list(chain(*results_by_seed))
    accuracies = [
        np.mean([run.metrics["accuracy"] for run in seed_results])
        for seed_results in results_by_seed
    ]
    metrics = {
        name: max(values) if name in _MAX_AGGREGATED_METRICS else float(np.mean(values))
        for name in runs[0].metrics
        if (values := [run.metrics[name] for run in runs if name in run.metrics])
    }
    return ExperimentResult(
        method,
        experiment.variant,
        ", ".join(filter(None, [experiment.protocol.name, experiment.setting])),
        data.name,
        experiment.published_accuracy if data.has_orl_layout else None,
        len(results_by_seed),
        float(np.std(accuracies, ddof=1)) if len(results_by_seed) > 1 else None,
        metrics,
        runs[0].summary,
        {
            name: _average_histories([run.search_histories[name] for run in runs])
            for name in runs[0].search_histories
        },
        experiment.sweep_point,
        experiment.protocol.min_images_per_person,
        list(compress(data.people, ~experiment.protocol.make_eligibility_mask(data.labels))),
    )


def _average_histories(histories: list[list[float]]) -> list[float]:
    """Return the mean of `histories`, padding each shorter one with its last value."""
    max_length = max(map(len, histories))
    padded = [history + history[-1:] * (max_length - len(history)) for history in histories]
    return [float(value) for value in np.mean(padded, axis=0)]
