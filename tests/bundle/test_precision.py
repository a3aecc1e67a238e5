import pytest

from edgeface.bundle import precision
from edgeface.bundle.archive import read_bundle
from edgeface.bundle.manifest import EMBEDDER_FILE
from edgeface.recognition.recognizer import Recognizer


@pytest.mark.parametrize(("float_seconds", "is_int8"), [(2, True), (0.95, True), (0.5, False)])
def test_faster_embedder_is_selected_and_gives_equivalent_results(
    scene, monkeypatch, float_seconds, is_int8
):
    monkeypatch.setattr(
        precision,
        "_measure_inference_seconds",
        lambda graph: 1 if b"QLinear" in graph else float_seconds,
    )
    bundle = read_bundle(scene.bundle)
    selected_bundle = precision.select_fastest_embedder(bundle, None)
    assert (b"QLinear" in selected_bundle.networks[EMBEDDER_FILE]) == is_int8
    for frame_directory, person in (
        (scene.member_frames, scene.member),
        (scene.impostor_frames, None),
    ):
        frame = min(frame_directory.iterdir())
        (expected_face,), (face,) = (
            Recognizer(variant).identify(frame) for variant in (bundle, selected_bundle)
        )
        assert face.person == person and face.score == pytest.approx(expected_face.score, abs=0.05)


def test_benchmark_is_cached_until_board_changes(scene, monkeypatch, tmp_path):
    def select_and_read_cache():
        precision.select_fastest_embedder(read_bundle(scene.bundle), tmp_path)
        return (tmp_path / precision.FILE_NAME).read_bytes()

    (tmp_path / precision.FILE_NAME).write_bytes(b"\xff corrupt")
    initial_cache = select_and_read_cache()
    assert b"int8_seconds" in initial_cache and select_and_read_cache() == initial_cache
    monkeypatch.setattr(precision, "_read_board_identity", lambda: ("aarch64", b"Raspberry Pi 5"))
    assert select_and_read_cache() != initial_cache
