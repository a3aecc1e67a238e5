import json
from dataclasses import replace

import numpy as np
import pytest

from edgeface.bundle.codec import encode_value
from edgeface.cli.main import main
from edgeface.train.papers import frog_svm, ga_match
from edgeface.train.papers.experiment import ReproductionLevel
from edgeface.train.papers.experiment_jobs import ExperimentJob
from edgeface.train.papers.faces import read_faces
from edgeface.train.papers.protocols import (
    FIXED_SPLIT_PROTOCOLS,
    TWENTY_SWAPPED,
    ImageNoise,
    make_few_sample_protocol,
    make_random_split_protocol,
)
from edgeface.train.papers.reproduce import METHODS, reproduce
from tests.support import require_shared_path, run_json_command

ORL_LABELS = np.repeat(np.arange(40), 10)


def get_main_experiment(method, variant):
    return next(
        candidate
        for candidate in METHODS[method].generate_experiments(ReproductionLevel.QUICK)
        if candidate.variant == variant
    )


def get_split_sizes(protocol):
    splits = protocol.make_splits(ORL_LABELS, np.random.default_rng(0))
    return [tuple(map(len, split)) for split in splits]


@pytest.mark.parametrize("method", METHODS)
def test_training_and_test_sets_are_disjoint(method):
    for experiment in METHODS[method].generate_experiments(ReproductionLevel.FULL):
        for train_indices, test_indices in experiment.protocol.make_splits(
            ORL_LABELS, np.random.default_rng(0)
        ):
            assert not set(train_indices) & set(test_indices)
            assert set(ORL_LABELS[test_indices]) <= set(ORL_LABELS[train_indices])


def test_splits_match_published_protocols():
    first_person_images = [
        protocol.make_splits(ORL_LABELS, None)[0][0][:5] + 1 for protocol in FIXED_SPLIT_PROTOCOLS
    ]
    assert np.array(first_person_images).tolist() == [
        [6, 7, 8, 9, 10],
        [1, 2, 3, 4, 5],
        [1, 3, 5, 7, 9],
        [2, 4, 6, 8, 10],
    ]
    assert get_split_sizes(TWENTY_SWAPPED) == [(100, 100)] * 2
    assert get_split_sizes(make_random_split_protocol(7)) == [(280, 120)]
    assert get_split_sizes(make_few_sample_protocol(2)) == [(80, 160)]


@pytest.mark.parametrize(
    ("kind", "changed_fraction", "saturated_fraction"),
    [("random", 0.2, 0), ("salt-and-pepper", 0.2, 0.2), ("mixed", 0.36, 0.2)],
)
def test_noise_changes_expected_fraction_of_pixels(kind, changed_fraction, saturated_fraction):
    noisy = ImageNoise(kind, 0.2)(np.full((9, 112, 92), 100, np.uint8), np.random.default_rng(0))
    assert np.mean(noisy != 100) == pytest.approx(changed_fraction, abs=0.01)
    assert np.isin(noisy, (0, 255)).mean() == pytest.approx(saturated_fraction, abs=0.01)


@pytest.mark.parametrize("variant", ["published", "improved"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_changing_the_test_images_leaves_the_model_unchanged(dataset_directory, method, variant):
    data, experiment = read_faces(dataset_directory), get_main_experiment(method, variant)
    train_indices, test_indices = experiment.protocol.make_splits(
        data.labels, np.random.default_rng(0)
    )[0]

    def fit_and_encode(flipped_indices):
        faces = data.faces.copy()
        faces[flipped_indices] = faces[flipped_indices][:, ::-1]
        return encode_value(
            ExperimentJob(experiment.fitter, replace(data, faces=faces), train_indices, 0)
            .fit_model()[0]
            .model
        )

    assert fit_and_encode([]) == fit_and_encode(test_indices) != fit_and_encode(train_indices)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_improved_variant_exceeds_published_accuracy_on_orl_within_100_kb(method):
    data, experiment = (
        read_faces(require_shared_path("data/orl")),
        get_main_experiment(method, "improved"),
    )
    train_indices, test_indices = experiment.protocol.make_splits(
        data.labels, np.random.default_rng(0)
    )[0]
    [result] = ExperimentJob(
        experiment.fitter, data, train_indices, 0, [(test_indices, None)]
    ).run_tests()
    assert result.metrics["accuracy"] > experiment.published_accuracy
    assert result.metrics["bytes"] <= 100_000
    assert result.metrics.get("worst_gap", 0) < 0.01


@pytest.mark.slow
def test_command_prints_one_json_line_per_result_and_writes_plots(
    dataset_directory, tmp_path, capsys
):
    plot_directory = tmp_path / "plots"
    arguments = [
        "--quick",
        "--json",
        "--jobs",
        "1",
        "--data",
        str(dataset_directory),
        "--plots",
        str(plot_directory),
    ]
    assert main(["reproduce", *arguments]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert {(row["method"], row["variant"]) for row in rows} >= {
        (method, variant) for method in METHODS for variant in ("published", "improved")
    }
    report = (plot_directory / "report.md").read_text()
    assert all(f"| {row['variant']} | {row['protocol']} |" in report for row in rows)
    assert all(note in report for module in METHODS.values() for note in module.ASSUMPTIONS)
    for row in rows:
        assert row["paper"] is None  # these faces are not ORL
        assert row["protocol"]
        assert row["accuracy"] > 0.9
        assert min(row["seconds"], row["bytes"]) > 0
    assert {path.stem for path in plot_directory.glob("*.svg")} == set(METHODS)


@pytest.mark.slow
def test_parallel_results_equal_serial_results(dataset_directory):
    def run_experiments(jobs):
        results = reproduce(
            read_faces(dataset_directory), ["wavelet-rvm"], ReproductionLevel.QUICK, jobs=jobs
        )
        return [
            (result.metrics["accuracy"], result.metrics["bytes"], result.summary)
            for result in results
        ]

    assert run_experiments(2) == run_experiments(1)


def test_few_sample_rows_name_the_substitute_dataset(
    dataset_directory, tmp_path, capsys, monkeypatch
):
    few_sample_experiments = [
        experiment
        for experiment in frog_svm.generate_experiments(ReproductionLevel.FULL)
        if experiment.variant == "libsvm"
    ][-1:]
    monkeypatch.setattr(frog_svm, "generate_experiments", lambda depth: few_sample_experiments)
    few_sample_directory = tmp_path / "yale"
    few_sample_directory.mkdir()
    for person_directory in dataset_directory.iterdir():
        (few_sample_directory / person_directory.name).symlink_to(person_directory)
    arguments = [
        "--full",
        "--jobs",
        "1",
        "--data",
        str(dataset_directory),
        "--few-samples",
        str(few_sample_directory),
    ]
    assert main(["reproduce", "frog-svm", *arguments]) == 0
    assert "on yale, as a substitute for CAS-PEAL" in capsys.readouterr().out


@pytest.mark.parametrize("method", METHODS)
def test_splits_exclude_only_people_with_too_few_images(method):
    image_counts = np.array([10, 1, 7, 5, 8, 6])
    labels = np.repeat(np.arange(len(image_counts)), image_counts)
    for experiment in METHODS[method].generate_experiments(ReproductionLevel.FULL):
        protocol = experiment.protocol
        expected_labels = set(np.flatnonzero(image_counts >= protocol.min_images_per_person))
        for train_indices, test_indices in protocol.split_eligible_people(
            labels, np.random.default_rng(0)
        ):
            assert set(labels[train_indices]) == set(labels[test_indices]) == expected_labels
            assert not set(train_indices) & set(test_indices)


@pytest.fixture
def pca_arguments(dataset_directory, monkeypatch):
    """Return the arguments that run only ga-match's PCA baseline, on 5, 6 and 7 images."""
    experiments = [
        experiment
        for experiment in ga_match.generate_experiments(ReproductionLevel.QUICK)
        if experiment.variant == "pca"
    ]
    monkeypatch.setattr(ga_match, "generate_experiments", lambda depth: experiments)
    return ["reproduce", "ga-match", "--jobs", "1", "--data", str(dataset_directory)]


def truncate_people(dataset_directory, people, image_count):
    for person in people:
        for number in range(image_count + 1, 11):
            (dataset_directory / person / f"{number}.pgm").unlink()


def test_json_rows_list_the_skipped_people(dataset_directory, pca_arguments, capsys):
    truncate_people(dataset_directory, ["s8"], 2)
    truncate_people(dataset_directory, ["s10"], 7)
    rows = run_json_command(capsys, *pca_arguments)
    assert [row["skipped_people"] for row in rows] == [["s8"], ["s8"], ["s8", "s10"]]
    assert [row["vectors"] for row in rows] == [3 * 5, 3 * 6, 2 * 7]


def test_text_output_names_the_skipped_people(dataset_directory, pca_arguments, capsys):
    truncate_people(dataset_directory, ["s9"], 7)
    assert main(pca_arguments) == 0
    *rows, last_line = capsys.readouterr().out.splitlines()[2:]
    assert [row.endswith("1 skipped") for row in rows] == [False, False, True]
    assert last_line == "  skipped where a protocol requires 8 images: faces/s9"


def test_protocol_with_one_eligible_person_is_skipped(
    dataset_directory, pca_arguments, capsys, caplog
):
    truncate_people(dataset_directory, ["s8", "s9", "s10"], 7)
    assert len(run_json_command(capsys, *pca_arguments)) == 2
    assert "'7 random images train' requires 2 or more people with 8 distinct" in caplog.text


def test_command_fails_if_no_protocol_can_run(dataset_directory, pca_arguments, capsys):
    truncate_people(dataset_directory, ["s8", "s9", "s10"], 5)
    assert main(pca_arguments) == 1
    output = capsys.readouterr()
    assert "with 6 distinct images each, but faces has 1" in output.err
    assert not output.out


@pytest.mark.parametrize(
    ("arguments", "status", "expected_error"),
    [
        (["ga_svm"], 2, "choose from ga-svm"),
        (["--jobs", "0"], 2, "--jobs"),
        (["--few-samples", "."], 2, "--full"),
    ],
)
def test_invalid_arguments_are_rejected_before_fitting(
    dataset_directory, capsys, arguments, status, expected_error
):
    assert main(["reproduce", *arguments, "--data", str(dataset_directory)]) == status
    output = capsys.readouterr()
    assert expected_error in output.err
    assert not output.out
