"""The documented Python names.

They are looked up by the strings in golden/python_interface.json, which a refactoring tool does
not rewrite. That file is edited manually. It lists what must exist, so additions need no change.
"""

import inspect
import json
import pkgutil
import shutil
from annotationlib import Format

import pytest

from tests.contracts.golden_files import GOLDEN_DIRECTORY
from tests.contracts.sample_site import use_home

INTERFACE = json.loads((GOLDEN_DIRECTORY / "python_interface.json").read_text("utf-8"))


def get_signature(function):
    """Annotations stay unevaluated, since some name types imported under TYPE_CHECKING."""
    return inspect.signature(function, annotation_format=Format.STRING)


def describe_parameters(function):
    """Return the parameter names in order, with `*` before keyword-only and `?` after optional."""
    return [
        "*" * (parameter.kind is parameter.KEYWORD_ONLY)
        + parameter.name
        + "?" * (parameter.default is not parameter.empty)
        for parameter in get_signature(function).parameters.values()
    ]


def assert_has_attributes(instance, name):
    expected = INTERFACE["attributes"][name]
    assert [attribute for attribute in expected if hasattr(instance, attribute)] == expected


@pytest.mark.parametrize(("import_path", "expected"), INTERFACE["parameters"].items())
def test_public_function_keeps_its_parameters(import_path, expected):
    actual = describe_parameters(pkgutil.resolve_name(import_path))
    positional = [name for name in expected if not name.startswith("*")]
    assert actual[: len(positional)] == positional
    assert set(expected) <= set(actual)
    assert all(name.endswith("?") for name in set(actual) - set(expected))


@pytest.mark.parametrize(("import_path", "argument_count"), INTERFACE["argument counts"].items())
def test_documented_import_path_accepts_the_documented_call(import_path, argument_count):
    signature = get_signature(pkgutil.resolve_name(import_path))
    assert len(signature.bind(*range(argument_count)).args) == argument_count


def test_package_exports_are_unchanged():
    package = pkgutil.resolve_name("edgeface")
    assert set(INTERFACE["attributes"]["edgeface"]) <= set(package.__all__)
    assert_has_attributes(package, "edgeface")


def test_load_raises_the_documented_error(tmp_path):
    (tmp_path / "corrupt.edgeface").write_bytes(b"corrupt")
    with pytest.raises(pkgutil.resolve_name("edgeface:EdgefaceError")):
        pkgutil.resolve_name("edgeface:load")(tmp_path / "corrupt.edgeface")


def test_training_result_keeps_its_fields(sample_site, tmp_path):
    directory = shutil.copytree(sample_site.directory, tmp_path / "site")
    train_bundle = pkgutil.resolve_name("edgeface:train_bundle")
    with use_home(directory):
        result = train_bundle(directory / "photos", directory / "door.edgeface", recipe="lean")
    assert_has_attributes(result, "train_bundle()")


def test_recognizer_and_its_results_keep_their_fields(sample_site):
    recognizer = pkgutil.resolve_name("edgeface:load")(sample_site.bundle)
    assert type(recognizer).__name__ == INTERFACE["class of load()"]
    assert_has_attributes(recognizer, "load()")
    assert_has_attributes(recognizer.manifest, "load().manifest")
    (face,) = recognizer.identify(min(sample_site.member_clip.iterdir()))
    assert_has_attributes(face, "load().identify()[]")


def test_replay_results_keep_their_fields(sample_site):
    recognizer = pkgutil.resolve_name("edgeface:load")(sample_site.bundle)
    read_recording = pkgutil.resolve_name("edgeface.vision.recordings:read_recording")
    replay = pkgutil.resolve_name("edgeface.service.replay:replay")
    results = list(replay(recognizer, read_recording(sample_site.member_clip)))
    assert_has_attributes(results[0], "replay()[]")
