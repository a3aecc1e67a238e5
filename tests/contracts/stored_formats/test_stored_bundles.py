"""Format 2 bundles of every recipe load, and identify the same probes as when they were made."""

import json
import zipfile

import pytest

import edgeface
from tests.contracts.stored_formats.support import (
    FIXTURE_DIRECTORY,
    assert_matches_snapshot,
    derive_public_key_hex,
)
from tests.support import run_json_command

RECIPES = ("deep", "lean", "ga-svm", "frog-svm", "ga-match", "wavelet-rvm", "bpso-dct")
STAGE_TAGS = {
    *("resize", "equalise", "despeckle", "relight", "textons"),
    *("dct", "wavelet", "select", "affine", "unit"),
}
HEAD_TAGS = {"machines", "nearest", "evolving"}


def get_bundle_path(recipe):
    return FIXTURE_DIRECTORY / "bundles" / f"{recipe}.edgeface"


def identify_probe(recognizer, probe_name):
    (face,) = recognizer.identify(FIXTURE_DIRECTORY / "probes" / f"{probe_name}.png")
    return face


def test_fixtures_contain_every_stage_and_head_tag():
    tags = set()
    for recipe in RECIPES:
        with zipfile.ZipFile(get_bundle_path(recipe)) as archive:
            json.loads(
                archive.read("manifest.json"),
                object_hook=lambda json_object: tags.add(json_object.get("type")),
            )
    assert tags - {None} == STAGE_TAGS | HEAD_TAGS


@pytest.mark.parametrize("recipe", RECIPES)
def test_inspect_reports_stored_manifest(recipe, capsys):
    (report,) = run_json_command(capsys, "inspect", get_bundle_path(recipe))
    assert (report["format"], report["recipe"]) == (2, recipe)
    assert report["signer"] == derive_public_key_hex("signing")
    assert report["head"]["type"] == "templates"
    # Release 0.2.0 reported the ranker under `head`.
    report["head"] = report["ranker"] or "templates"
    assert_matches_snapshot(report, f"bundle-{recipe}")


@pytest.mark.parametrize("recipe", RECIPES)
def test_members_are_identified_and_impostor_is_rejected(recipe):
    recognizer = edgeface.load(get_bundle_path(recipe))
    scores = (0.99, 1.0, 0.99) if recipe == "deep" else (0.95, 0.98, 0.98)
    for name, expected_score in zip(("Ada", "Bea", "Cy"), scores, strict=True):
        face = identify_probe(recognizer, name)
        assert (face.person, face.score) == (name, pytest.approx(expected_score, abs=0.02))
    assert identify_probe(recognizer, "stranger").person is None


def test_extra_template_identifies_its_owner():
    """Only the deep bundle holds the pattern of Dan.png, as an extra template of Cy."""
    assert identify_probe(edgeface.load(get_bundle_path("deep")), "Dan").person == "Cy"
    assert identify_probe(edgeface.load(get_bundle_path("lean")), "Dan").person is None
