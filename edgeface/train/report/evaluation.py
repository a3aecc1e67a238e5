"""The report that `evaluate` writes, with measured error rates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from edgeface.access.recognition_events import RecognitionResult
from edgeface.bundle.archive import Bundle
from edgeface.common.arrays import Array
from edgeface.train.binomial_rates import format_percent
from edgeface.train.evaluation import ComparisonTrial, EvaluationResult
from edgeface.train.report import figures
from edgeface.train.report.html_report import (
    HtmlReport,
    ReportSection,
    format_name_list,
    format_warning,
)

# The results of a completed comparison. A photo without a usable face gives no information about
# enrolment quality.
_COMPARISON_RESULTS = (
    None,
    RecognitionResult.UNKNOWN,
    RecognitionResult.AMBIGUOUS,
    RecognitionResult.INDISTINCT,
)


def render_evaluation_report(
    bundle: Bundle, evaluation: EvaluationResult, warnings: Sequence[str]
) -> bytes:
    """Return the HTML report of `evaluation`."""
    rates = evaluation.compute_rates()
    results = {
        "Members tested": f"{evaluation.tested_count:,} of {evaluation.enrolled_count:,}"
    } | {
        f"{name.replace('_', ' ').capitalize()}, measured": str(rate)
        for name, rate in rates.items()
    }
    mated_trials, impostor_trials = evaluation.mated_trials, evaluation.impostor_trials
    mated_scores = _get_sorted_scores(
        [
            trial
            for trial in mated_trials
            if trial.identification and trial.identification.nearest == trial.true_name
        ]
    )
    impostor_scores = _get_sorted_scores(impostor_trials)
    scores_by_group = {
        "mated": mated_scores,
        "impostor, against the nearest enrolled person": impostor_scores,
    }
    charts = [
        figures.plot_score_histogram(scores_by_group, bundle.manifest.gallery.admission_threshold)
    ]
    if mated_trials and impostor_trials:
        thresholds = np.linspace(0, 1, 201)
        charts.append(
            figures.plot_error_tradeoff(
                (len(impostor_scores) - impostor_scores.searchsorted(thresholds))
                / len(impostor_trials),
                1 - (len(mated_scores) - mated_scores.searchsorted(thresholds)) / len(mated_trials),
                (
                    rates["strangers_accepted"].observed_rate or 0,
                    rates["members_rejected"].observed_rate or 0,
                ),
                "Measured. A false accept rate of zero is drawn at the left edge.",
            )
        )
    failed_trials = [
        trial
        for trial in (*impostor_trials, *mated_trials)
        if trial.predicted_name != trial.true_name
    ]
    sections = [
        ReportSection.from_files(
            "Errors",
            [
                (trial.file, _describe_error(trial))
                for trial in failed_trials
                if _is_evaluated(trial)
            ],
        ),
        ReportSection.from_files(
            "Not evaluated",
            [
                (trial.file, _get_rejection_reason(trial))
                for trial in failed_trials
                if not _is_evaluated(trial)
            ],
        ),
        ReportSection.from_files(
            "Skipped files",
            [(skipped_file.file, skipped_file.reason) for skipped_file in evaluation.skipped_files],
        ),
    ]
    weak_enrolments = _list_low_quality_enrolments(mated_trials)
    recommendations = [
        *map(format_warning, warnings),
        *_generate_recommendations(evaluation, weak_enrolments, bundle.manifest.false_accept),
    ]
    no_action_message = (
        f"None: all {evaluation.enrolled_count:,} enrolled people were identified in "
        f"{len(mated_trials):,} photos, and 0 of {len(impostor_trials):,} impostor photos were "
        "accepted."
    )
    return HtmlReport(
        "Evaluation", recommendations, no_action_message, weak_enrolments, results, sections, charts
    ).render_html(bundle)


def _generate_recommendations(
    evaluation: EvaluationResult, weak_enrolments: ReportSection, target_rate: float
) -> Iterator[str]:
    rates = evaluation.compute_rates()
    false_accepts = rates["strangers_accepted"]
    if false_accepts.count:
        comparison = (
            "exceeds"
            if false_accepts.confidence_interval[0] > target_rate
            else "is not significantly above"
        )
        yield (
            f"{false_accepts.count:,} of {false_accepts.total:,} impostor photos were accepted. "
            f"The false accept rate {comparison} the target of {format_percent(target_rate)}. "
            "Check that the photos under Errors show no enrolled person, then train again with "
            "--strangers and those photos."
        )
    elif not false_accepts.total:
        yield (
            "No impostor photo was tested. Evaluate again with --strangers to measure the false "
            "accept rate."
        )
    if evaluation.tested_count < evaluation.enrolled_count:
        yield (
            f"Only {evaluation.tested_count:,} of {evaluation.enrolled_count:,} enrolled people "
            "were tested. Add test photos of the others to measure their rejection rate."
        )
    if rates["members_misnamed"].count:
        yield (
            "An enrolled person was identified as another. Check both directories for misfiled "
            "photos."
        )
    if weak_enrolments.rows:
        yield (
            f"Add photos of {format_name_list([name for name, _ in weak_enrolments.rows])}, "
            "preferably from the door's camera and similar to the rejected ones. Then train again."
        )
    if unevaluated_count := sum(not _is_evaluated(trial) for trial in evaluation.mated_trials):
        yield (
            f"Replace the test photos under Not evaluated ({unevaluated_count:,}). They count "
            "as rejected, but give no information about enrolment quality."
        )


def _get_sorted_scores(trials: Sequence[ComparisonTrial]) -> Array:
    return np.sort([trial.identification.score for trial in trials if trial.identification])


def _is_evaluated(trial: ComparisonTrial) -> bool:
    return trial.identification is not None and trial.identification.reason in _COMPARISON_RESULTS


def _get_rejection_reason(trial: ComparisonTrial) -> str:
    return str(trial.identification.reason) if trial.identification else "no face found"


def _describe_error(trial: ComparisonTrial) -> str:
    decision = (
        f"identified as {trial.predicted_name}"
        if trial.predicted_name
        else _get_rejection_reason(trial)
    )
    score_suffix = f" (score {trial.identification.score:.2f})" if trial.identification else ""
    return f"Shows {trial.true_name or 'an impostor'}: {decision}{score_suffix}"


def _list_low_quality_enrolments(mated_trials: Sequence[ComparisonTrial]) -> ReportSection:
    """List the people with rejected photos in `mated_trials`, by descending rejection rate."""
    counts_by_name: dict[str, Counter[bool]] = defaultdict(Counter)
    for trial in filter(_is_evaluated, mated_trials):
        counts_by_name[str(trial.true_name)][trial.predicted_name == trial.true_name] += 1
    ranked = sorted(
        counts_by_name.items(),
        key=lambda item: item[1][True] / item[1].total(),
    )
    rows = [
        (name, f"{counts[False]} of {counts.total()} photos rejected")
        for name, counts in ranked
        if counts[False]
    ]
    return ReportSection("Weak enrolments", "", rows)
