import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import cv2
import numpy as np

from edgeface.bundle.archive import read_bundle
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.train.evaluation import ComparisonTrial, EvaluationResult
from edgeface.train.report.charts import Chart, ChartAxis, ChartSeries, render_svg
from edgeface.train.report.evaluation import render_evaluation_report
from tests.support import run_json_command

ADA, BEN, IMPOSTOR = SUBJECTS[0], SUBJECTS[1], SUBJECTS[-1]


def test_evaluation_report_lists_recommendations_before_results(scene, orl, tmp_path, capsys):
    bundle = shutil.copy(scene.bundle, tmp_path)
    for name, subject in ((ADA, ADA), (BEN, IMPOSTOR)):
        (tmp_path / "new" / name).mkdir(parents=True)
        shutil.copy(orl / subject / "7.pgm", tmp_path / "new" / name)
    cv2.imwrite(str(tmp_path / "new" / ADA / "wall.png"), np.full((99, 99), 128, np.uint8))
    (result,) = run_json_command(capsys, "evaluate", bundle, tmp_path / "new")
    page = (tmp_path / result["report"]).read_text("utf-8")
    recommendations, _, details = page.partition("<h2>Results")
    assert f"Add photos of {BEN}," in recommendations and "Weak enrolments" in recommendations
    assert "No impostor photo was tested" in recommendations
    assert ADA not in recommendations  # a photo without a face is not a weak enrolment
    assert "wall.png" in details


def test_evaluation_report_counts_accepted_impostors_and_tested_members(
    scene, orl, tmp_path, capsys
):
    bundle = shutil.copy(scene.bundle, tmp_path)
    for name in (ADA, "visitor"):
        (tmp_path / "new" / name).mkdir(parents=True)
        shutil.copy(orl / ADA / "7.pgm", tmp_path / "new" / name)
    (result,) = run_json_command(capsys, "evaluate", bundle, tmp_path / "new")
    assert result["members_tested"] == {"count": 1, "total": 6}
    recommendations = (tmp_path / result["report"]).read_text("utf-8").partition("<h2>Results")[0]
    assert "1 of 1 impostor photos were accepted" in recommendations
    assert "Only 1 of 6 enrolled people were tested" in recommendations


def test_single_false_accept_within_target_interval_is_reported(scene):
    bundle = read_bundle(scene.bundle)
    accepted = SimpleNamespace(person=ADA, nearest=ADA, score=0.9, reason=None)
    impostor_trials = [
        ComparisonTrial(Path(f"{index}.jpg"), None, None if index else accepted)
        for index in range(2000)
    ]
    mated_trials = [ComparisonTrial(Path("ada.jpg"), ADA, accepted)]
    evaluation = EvaluationResult(mated_trials, impostor_trials, [], enrolled_count=1)
    page = render_evaluation_report(bundle, evaluation, []).decode()
    assert "1 of 2,000 impostor photos were accepted" in page and "None: all" not in page


def test_chart_is_valid_svg_with_escaped_labels():
    names = ["<a>", "b & c"]
    series = [
        ChartSeries(names[0], [0, 1], [3, np.nan], "points"),
        ChartSeries("d", [1], [40], "bars"),
    ]
    chart = Chart(
        "<t>",
        "",
        ChartAxis.from_categories("x", names),
        ChartAxis.from_values("y", [3, 40], True),
        series,
    )
    svg = ElementTree.fromstring(render_svg([chart, chart]))
    assert {*names, "<t>", "1", "10", "100"} <= set(svg.itertext())
    assert len(svg.findall(".//{*}circle")) == len(svg.findall(".//{*}rect")) == 2
