"""The report that `train` writes. Its rates are estimated from the enrolment photos."""

from collections.abc import Sequence

import numpy as np

from edgeface.bundle.archive import Bundle
from edgeface.bundle.description import format_head, format_size
from edgeface.train.binomial_rates import format_percent, format_rate_with_interval
from edgeface.train.calibration import CalibrationResult
from edgeface.train.dataset.selection import SkippedFile
from edgeface.train.embedder_validation import EmbedderValidation
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.fitting.embedder import ParetoPoint, load_pareto_front
from edgeface.train.recipes import FitResult
from edgeface.train.report import figures
from edgeface.train.report.html_report import (
    HtmlReport,
    ReportSection,
    format_name_list,
    format_warning,
)
from edgeface.train.size_budget import ModelCandidate

_MIN_RECOMMENDED_PHOTOS = 3
_SITE_FRONT_NOTE = (
    "Whole bundles for this site, at its false accept rate. Cross-validated on the enrolment "
    "photos, where a score near the threshold counts in part."
)
_SHIPPED_FRONT_NOTE = (
    "The embedder at other sizes, on held-out people and cameras, at a false match rate of 0.1%. "
    "Train with --max-size to measure this site's own photos."
)


def render_training_report(
    bundle: Bundle,
    model: ModelCandidate,
    pareto_front: Sequence[ParetoPoint],
    embedder_validation: EmbedderValidation | None,
    ranker_fit: FitResult | None,
    skipped_files: Sequence[SkippedFile],
    warnings: Sequence[str],
) -> bytes:
    """Return the HTML training report.

    `embedder_validation` is None for a recipe without networks, and `ranker_fit` is None if the
    model has no ranker. `pareto_front` is empty without a size budget.
    """
    enrolment, calibration = model.embedder.problem.enrolment, model.gallery_fit.calibration
    threshold, impostor_model = calibration.gallery.admission_threshold, calibration.impostor_model
    mated_scores = calibration.mated_scores[~np.isnan(calibration.mated_scores)]
    rejected_count = int((mated_scores < threshold).sum())
    results = {
        "False accept rate, estimated": format_rate_with_interval(
            impostor_model.estimate_false_accept_rate(threshold),
            impostor_model.estimate_rate_interval(threshold),
        ),
        "Target false accept rate": format_percent(bundle.manifest.false_accept),
        "False reject rate, estimated from the enrolment photos": (
            f"{rejected_count:,} of {len(mated_scores):,}: "
            f"{format_percent(rejected_count / len(mated_scores))}"
            if len(mated_scores)
            else "no person has two photos"
        ),
        "Enrolled": f"{len(enrolment.templates):,} people, {len(enrolment.faces):,} faces, "
        f"in {format_size(bundle.size_bytes)}",
        "Head": format_head(bundle),
    }
    if hyperparameters := model.gallery_fit.hyperparameters:
        results["Machines"] = hyperparameters.describe_head()
    if ranker_fit:
        results["Ranker"] = ranker_fit.summary
    scores_by_group = {
        "mated, against the person's other photos": mated_scores,
        "non-mated, between enrolled people": calibration.non_mated_scores,
        "impostor, against the nearest enrolled person": calibration.impostor_scores,
    }
    charts = [figures.plot_score_histogram(scores_by_group, threshold)]
    if len(mated_scores):
        thresholds = np.linspace(0.2, 0.98, 79)
        charts.append(
            figures.plot_error_tradeoff(
                np.array(
                    [
                        impostor_model.estimate_false_accept_rate(swept_threshold)
                        for swept_threshold in thresholds
                    ]
                ),
                np.sort(mated_scores).searchsorted(thresholds) / len(mated_scores),
                (
                    impostor_model.estimate_false_accept_rate(threshold),
                    rejected_count / len(mated_scores),
                ),
                "Estimated, and optimistic if the photos were taken on one day. "
                "Measure it with edgeface evaluate.",
            )
        )
    if embedder_validation:
        cosine = embedder_validation.agreement
        agreement_suffix = f"; cosine {cosine:.4f} to the original" if cosine else ""
        results["Network"] = embedder_validation.prepared_networks.summary + agreement_suffix
        charts += [
            figures.plot_convergence(name, history, "cost")
            for name, history in embedder_validation.prepared_networks.histories.items()
            if history
        ]
    if selection := bundle.embedder_selection:
        charts.append(figures.plot_selected_frequencies(selection.frequencies))
    if texture := bundle.manifest.texture:
        if pareto_front and len(mated_scores):
            selected_point = (bundle.size_bytes, model.pareto_point[1])
            charts.append(figures.plot_pareto_front(pareto_front, selected_point, _SITE_FRONT_NOTE))
        else:
            charts.append(figures.plot_pareto_front(*load_pareto_front(), _SHIPPED_FRONT_NOTE))
        charts.append(figures.plot_selected_coefficients(texture))
    histories = {
        "Coefficient selection": model.embedder.selection_history,
        "Machine tuning": model.gallery_fit.history,
    } | (ranker_fit.search_histories if ranker_fit else {})
    charts += [
        figures.plot_convergence(name, history, "fitness")
        for name, history in histories.items()
        if history
    ]
    weak_enrolments = _list_low_quality_enrolments(bundle, enrolment, calibration)
    recommendations = list(map(format_warning, warnings))
    if weak_enrolments.rows:
        recommendations.append(
            f"Add photos of {format_name_list([name for name, _ in weak_enrolments.rows])}, "
            "preferably from the door's camera. Then train again."
        )
    if skipped_files:
        recommendations.append(f"Review the files under Skipped files ({len(skipped_files):,}).")
    sections = [
        ReportSection.from_files(
            "Skipped files",
            [(skipped_file.file, skipped_file.reason) for skipped_file in skipped_files],
        )
    ]
    no_action_message = "None: the bundle is ready to deploy."
    report = HtmlReport(
        "Training report",
        recommendations,
        no_action_message,
        weak_enrolments,
        results,
        sections,
        charts,
    )
    return report.render_html(bundle)


def _list_low_quality_enrolments(
    bundle: Bundle, enrolment: EnrolmentSet, calibration: CalibrationResult
) -> ReportSection:
    """List people in `enrolment` with mismatched or too few photos, most often rejected first."""
    rows = []
    rejected_mask = calibration.mated_scores < calibration.gallery.admission_threshold
    rejected_counts = np.bincount(enrolment.labels, rejected_mask).astype(int)
    for label in np.lexsort((enrolment.counts, -rejected_counts / enrolment.counts)):
        name, photo_count = bundle.manifest.people[label].name, enrolment.counts[label]
        if rejected_counts[label]:
            detail = f"{rejected_counts[label]} of {photo_count} photos do not match the rest"
            rows.append((name, detail))
        elif photo_count < _MIN_RECOMMENDED_PHOTOS:
            rows.append(
                (name, "only one photo" if photo_count == 1 else f"only {photo_count} photos")
            )
    return ReportSection("Weak enrolments", "", rows)
