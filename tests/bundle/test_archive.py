import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgeface
from edgeface.bundle.archive import MAX_FILE_BYTES, BundleError, parse_bundle, read_bundle
from edgeface.bundle.signing import get_public_key
from edgeface.vision.alignment import make_full_image_face
from tests.bundle.helpers import (
    FORMAT_1_BUNDLES,
    SIGNING_KEY,
    build_signed_archive,
    load_and_self_test,
    read_zip_entries,
    repack_bundle,
)
from tests.support import run_json_command


def make_stripe_image(person_index):
    """Return the synthetic stripe image from which a fixture's person was enrolled."""
    y, x = np.mgrid[:112, :92]
    stripes = np.sin(x / (3 + 2 * person_index) + person_index) * np.cos(y / (9 - 2 * person_index))
    return np.dstack([128 + 90 * stripes] * 3).astype(np.uint8)


def walk_json(value):
    """Yield every (container, key) pair in a JSON value, recursively."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from walk_json(value[key])


@pytest.fixture(scope="module")
def content():
    return FORMAT_1_BUNDLES[0].read_bytes()


@pytest.mark.parametrize("path", FORMAT_1_BUNDLES, ids=lambda path: path.stem)
def test_format_1_bundle_loads_people_access_list_and_model(path):
    """The fixtures were generated once, from stripe images. Never regenerate them."""
    recognizer = edgeface.load(path)
    people = recognizer.manifest.people
    assert [person.name for person in people] == ["first", "second", "第三"]
    first, second, _ = recognizer.manifest.access.members
    assert (people[0].id, first.id, first.card) == ("a7937b64b8caa58f",) * 2 + ("00123",)
    assert (second.schedule, str(second.last_day)) == ("Mon-Fri 09:00-17:00", "2030-01-31")
    for index in range(3):
        pixels = make_stripe_image(index)
        _, match = recognizer.match_sample(
            recognizer.face_pipeline.extract_sample(pixels, make_full_image_face(pixels))
        )
        assert (match.nearest_index, match.is_accepted) == (index, True)
        assert match.score > 0.99


def test_inspect_shows_the_same_fields_for_either_format(capsys, tmp_path):
    (format_2_path := tmp_path / "newer").write_bytes(
        repack_bundle(FORMAT_1_BUNDLES[0], SIGNING_KEY, pin="pin hash")
    )
    (format_1_output,), (format_2_output,) = (
        run_json_command(capsys, "inspect", path) for path in (FORMAT_1_BUNDLES[0], format_2_path)
    )
    assert (format_1_output["format"], format_2_output["format"]) == (1, 2)
    expected = {"name": "second", "schedule": "Mon-Fri 09:00-17:00", "expires": "2030-01-31"}
    for output in (format_1_output, format_2_output):
        assert expected.items() <= output["people"][1].items()
        assert {"id", "photos", "card", "consent"} < output["people"][0].keys()
    assert "pin hash" not in str(format_2_output)


def test_format_2_requires_an_access_list():
    entries = read_zip_entries(repack_bundle(FORMAT_1_BUNDLES[0], SIGNING_KEY))
    manifest = json.loads(entries["manifest.json"])
    del manifest["access"]
    with pytest.raises(BundleError, match="requires a site id"):
        parse_bundle(
            build_signed_archive(entries | {"manifest.json": json.dumps(manifest)}, version=2)
        )


def test_bundle_contains_no_image_or_pickle(scene):
    assert {Path(name).suffix for name in read_zip_entries(scene.bundle.read_bytes())} == {
        ".json",
        ".bin",
        ".onnx",
        ".patch",
    }


@given(st.data())
def test_bit_flip_truncation_or_trailing_byte_is_rejected(content, data):
    offset = data.draw(st.integers(0, 130) | st.integers(0, len(content) - 1))
    mutated_content = bytearray(content)
    mutated_content[offset] ^= 1 << data.draw(st.integers(0, 7))
    for corrupt_content in (bytes(mutated_content), content[:offset], content + b"\0"):
        with pytest.raises(BundleError):
            parse_bundle(corrupt_content)


def test_each_rejection_message_states_its_cause(content, tmp_path):
    content_by_cause = {
        "truncated": content[:-1],
        "not a signed": content[content.index(b"PK\3\4") :],
        "newer format 4": content[:8] + b"\4" + content[9:],
        "signature does not match": content[:-1] + b"\1",
        "too large": content + bytes(MAX_FILE_BYTES),
        "the archive unpacks to": build_signed_archive({"arrays.bin": bytes(2**27 + 1)}),
        "invalid combination of networks": build_signed_archive(
            read_zip_entries(content) | {"networks/../x": b""}
        ),
    }
    for cause, corrupt_content in content_by_cause.items():
        (tmp_path / "door.edgeface").write_bytes(corrupt_content)
        with pytest.raises(BundleError, match=cause):
            read_bundle(tmp_path / "door.edgeface")


def test_signer_must_be_a_trusted_key(content):
    assert parse_bundle(
        build_signed_archive(read_zip_entries(content)), [get_public_key(SIGNING_KEY)]
    ).signer == get_public_key(SIGNING_KEY)
    for trusted_keys in ([], [get_public_key(SIGNING_KEY)]):
        with pytest.raises(BundleError, match="not trusted"):
            parse_bundle(content, trusted_keys)


def test_an_unknown_key_in_the_manifest_is_an_error(content):
    entries = read_zip_entries(content)
    manifest = json.dumps(json.loads(entries["manifest.json"]) | {"open_all": True})
    with pytest.raises(BundleError, match="open_all"):
        parse_bundle(build_signed_archive(entries | {"manifest.json": manifest}))


EDGE_CASE_VALUES = [None, -1, 0, 1, 7, 2**31 - 1, 10**30, 1e308, -0.5, "", "<f8", [], [0], {}, True]


@pytest.mark.parametrize("path", FORMAT_1_BUNDLES, ids=lambda path: path.stem)
def test_signed_mutated_manifest_loads_or_raises_bundle_error(path):
    entries, rng, rejected_count = read_zip_entries(path.read_bytes()), np.random.default_rng(0), 0
    for _ in range(150):
        manifest = json.loads(entries["manifest.json"])
        locations = list(walk_json(manifest))
        container, key = locations[rng.integers(len(locations))]
        container[key] = EDGE_CASE_VALUES[rng.integers(len(EDGE_CASE_VALUES))]
        mutated_bundle = build_signed_archive(entries | {"manifest.json": json.dumps(manifest)})
        try:
            load_and_self_test(mutated_bundle)
        except BundleError:
            rejected_count += 1
    assert rejected_count > 75
