import shutil

import msgspec
import numpy as np
import pytest

import edgeface
from edgeface.bundle.archive import read_bundle
from edgeface.cli.main import main
from edgeface.common.errors import LimitExceededError, UsageError
from edgeface.common.sizes import parse_size
from edgeface.site.training import train_bundle
from edgeface.train.dataset.demo_photos import SUBJECTS, copy_for_enrolment
from edgeface.train.fitting.coefficient_selection import quantize_coarsely
from edgeface.train.fitting.reduced_embedder import load_embedder_reducer
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.population_statistics import load_population_statistics


@pytest.fixture
def run_training(orl, tmp_path):
    photo_directory = copy_for_enrolment(orl, tmp_path / "photos", 3)
    return lambda **options: train_bundle(
        photo_directory,
        tmp_path / "door.edgeface",
        **{"recipe": "lean", "search_budget": 8} | options,
    )


@pytest.mark.parametrize(
    ("text", "expected"), [("40KB", 40_000), ("1.5 mb", 1_500_000), ("2KiB", 2048), ("900", 900)]
)
def test_size_is_parsed(text, expected):
    assert parse_size(text) == expected


@pytest.mark.parametrize("text", ["", "0", "-4KB", "40 bananas", "nan", "1e9"])
def test_invalid_size_is_rejected(text):
    with pytest.raises(UsageError, match="as in 40KB"):
        parse_size(text)


@pytest.mark.parametrize("options", [{"search": "best"}, {"search_budget": 0}, {"max_size": 0}])
def test_invalid_search_options_are_rejected(run_training, options):
    with pytest.raises(UsageError):
        run_training(**options)


def test_swarm_explains_more_variance_than_random_search():
    reducer = load_embedder_reducer()
    swarm, random = (
        reducer.reduce_embedder(128, SearchSettings(strategy, 160)).history[-1]
        for strategy in ("native", "random")
    )
    assert swarm > random + 0.02


def test_truncated_swarm_uses_the_statistics_of_random_search():
    population = load_population_statistics(deep=False).reduced[128]
    embedder = load_embedder_reducer().reduce_embedder(128, SearchSettings("native", 8))
    increase = embedder.adapt_statistics(population).mean - population.mean
    assert increase == pytest.approx(population.mean_increases["random"])
    assert increase > 0


def test_error_feedback_reduces_the_quantization_error():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 32)) + rng.normal(0, 0.2, (500, 32))
    matrix = rng.normal(size=(32, 16))
    plain_error, feedback_error = (
        np.std(quantize_coarsely(matrix, np.zeros(32), 3, covariance)(features) - features @ matrix)
        for covariance in (None, np.cov(features.T))
    )
    assert feedback_error < 0.7 * plain_error


@pytest.mark.slow
def test_bundle_fits_max_size_and_identifies_people(run_training, orl):
    result = run_training(max_size="40KB")
    recognizer = edgeface.load(result.bundle)
    assert 20_000 < result.bundle.stat().st_size <= 40_000
    assert len(result.manifest.texture.selected_indices) < 1024
    assert recognizer.identify(orl / SUBJECTS[0] / "1.pgm")[0].person == SUBJECTS[0]
    assert recognizer.identify(orl / SUBJECTS[-1] / "1.pgm")[0].person is None
    report = result.report.read_text()
    assert "Whole bundles for this site" in report
    assert "Selected coefficients" in report


@pytest.mark.slow
def test_impossible_size_names_a_size_that_works(run_training, tmp_path):
    with pytest.raises(LimitExceededError, match="the smallest possible") as error:
        run_training(max_size=5000)
    assert not (tmp_path / "door.edgeface").exists()
    suggested_size = str(error.value).split()[-1].rstrip(")")
    assert run_training(max_size=suggested_size).size <= parse_size(suggested_size)


@pytest.mark.slow
def test_changed_face_is_detected_when_the_budget_changes_the_embedder(run_training, orl, tmp_path):
    first = run_training()
    directory = tmp_path / "photos" / SUBJECTS[0]
    for index, path in enumerate(sorted(directory.glob("*.pgm")), 1):
        shutil.copy(orl / SUBJECTS[-1] / f"{index}.pgm", path)
    second = run_training(max_size="32KB")
    assert first.manifest.embedder_id != second.manifest.embedder_id
    assert SUBJECTS[0] in second.shut_out


def test_only_bundles_with_machines_need_format_3(scene):
    bundle = read_bundle(scene.bundle)
    assert (bundle.format, bundle.manifest.gallery.machines.type) == (3, "svm")
    gallery = msgspec.structs.replace(bundle.manifest.gallery, machines=None)
    assert msgspec.structs.replace(bundle.manifest, gallery=gallery).format_version == 2


@pytest.mark.slow
def test_deep_networks_shrink_to_the_smallest_size_that_is_named(
    run_training, warm_home, scene, orl, capsys
):
    options = {"recipe": "deep", "search_budget": None}
    with pytest.raises(LimitExceededError, match="the smallest possible") as error:
        run_training(max_size="1MB", **options)
    suggested_size = str(error.value).split()[-1].rstrip(")")
    result = run_training(max_size=suggested_size, **options)
    assert result.size <= parse_size(suggested_size) < scene.bundle.stat().st_size - 200_000
    recognizer = edgeface.load(result.bundle)
    assert recognizer.identify(orl / SUBJECTS[0] / "1.pgm")[0].person == SUBJECTS[0]
    assert recognizer.identify(orl / SUBJECTS[-1] / "1.pgm")[0].person is None
    indices = read_bundle(result.bundle).selected_indices
    assert f"The {len(indices)} of 49 DCT frequencies" in result.report.read_text()
    assert main(["inspect", str(result.bundle)]) == 0
    assert " ".join(map(str, indices)) in capsys.readouterr().out


def test_default_deep_bundle_leaves_room_for_liveness_within_6_mb(scene):
    assert scene.bundle.stat().st_size < 3_900_000  # the liveness networks add 1.94 MB
