"""The --json and CSV output of the commands that need no door."""

import csv
import shutil
from pathlib import Path

import cv2
import pytest

from edgeface.bench.benchmark import BenchmarkResult, BundleBenchmark
from edgeface.cli import replay as replay_command
from edgeface.service.replay import PadVerdictChange, replay
from tests.contracts.commands import run_command, run_json_command
from tests.contracts.golden_files import assert_matches_golden, describe_json
from tests.contracts.sample_site import MEMBER, requires_linux
from tests.train.fitting.synthetic import make_faces


@pytest.mark.parametrize(
    ("command", "enumerated"),
    [
        ("admin", ["role"]),
        ("card", []),
        ("delivery", ["doors"]),
        ("door", []),
        ("group", ["doors"]),
        ("holiday", ["doors", "groups"]),
        ("people", ["groups", "mode", "status"]),
        ("token", []),
    ],
)
def test_list_json_is_unchanged(sample_site, command, enumerated):
    records = run_json_command(command, "list", "--photos", sample_site.photo_directory)
    assert_matches_golden(f"json_output/{command}", describe_json(records, enumerated=enumerated))


def test_roster_export_headings_are_unchanged(sample_site):
    output = run_command("people", "export", "--photos", sample_site.photo_directory)
    assert_matches_golden("csv_output/people_export", next(csv.reader(output.splitlines())))


def test_inspect_json_is_unchanged(sample_site):
    records = run_json_command("inspect", sample_site.bundle)
    enumerated = "recipe", "target", "people[].mode", "people[].status"
    assert_matches_golden("json_output/inspect", describe_json(records, enumerated=enumerated))


def test_identify_json_is_unchanged(sample_site, tmp_path):
    (tmp_path / "corrupt.jpg").write_bytes(b"corrupt")
    images = [min(clip.iterdir()) for clip in (sample_site.member_clip, sample_site.impostor_clip)]
    records = run_json_command(
        "identify", sample_site.bundle, *images, tmp_path / "corrupt.jpg", expected_statuses=[1]
    )
    assert_matches_golden("json_output/identify", describe_json(records))


def test_evaluate_json_is_unchanged(sample_site, tmp_path):
    for name, clip in ((MEMBER, sample_site.member_clip), ("Impostor", sample_site.impostor_clip)):
        (tmp_path / "probes" / name).mkdir(parents=True)
        shutil.copy(min(clip.iterdir()), tmp_path / "probes" / name)
    bundle = shutil.copy(sample_site.bundle, tmp_path)
    records = run_json_command("evaluate", bundle, tmp_path / "probes")
    assert_matches_golden("json_output/evaluate", describe_json(records))
    assert Path(records[0]["report"]).name == "door.evaluation.html"


def test_replay_json_is_unchanged(sample_site):
    clips = sample_site.member_clip, sample_site.impostor_clip
    records = run_json_command("replay", sample_site.bundle, *clips, "--no-liveness")
    assert_matches_golden("json_output/replay", describe_json(records, enumerated=["action"]))


def test_replay_explain_json_is_unchanged(sample_site, monkeypatch):
    def report_verdict(*_, **options):
        # Real verdicts need the liveness networks, which cannot be redistributed.
        (callback,) = filter(callable, options.values())
        callback(PadVerdictChange(0.1, 1, "movement", "passes", "any reason"))
        return []

    monkeypatch.setattr(replay_command, replay.__name__, report_verdict)
    records = run_json_command("replay", sample_site.bundle, sample_site.member_clip, "--explain")
    description = describe_json(records, enumerated=["action"])
    assert_matches_golden("json_output/replay_explain", description)


@requires_linux
def test_bench_json_is_unchanged(sample_site, monkeypatch):
    rows = [BenchmarkResult("without peer", "s", 1.0), BenchmarkResult("with peer", "s", 1.0, 2.0)]
    monkeypatch.setattr(BundleBenchmark, BundleBenchmark.run_measurements.__name__, lambda *_: rows)
    records = run_json_command("bench", sample_site.bundle, sample_site.member_clip)
    assert_matches_golden("json_output/bench", describe_json(records))


@pytest.mark.slow
def test_reproduce_json_is_unchanged(tmp_path):
    for index, (face, label) in enumerate(zip(*make_faces([10] * 3, shape=(112, 92)), strict=True)):
        (tmp_path / f"s{label}").mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / f"s{label}" / f"{index}.pgm"), face)
    # This method reports every optional figure.
    records = run_json_command("reproduce", "frog-svm", "--quick", "--jobs", 1, "--data", tmp_path)
    assert_matches_golden("json_output/reproduce", describe_json(records))
