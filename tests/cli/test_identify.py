import cv2
import pytest

import edgeface
from edgeface.cli import identify
from edgeface.train.dataset.demo_photos import SUBJECTS
from tests.support import run_json_command


@pytest.mark.parametrize("max_batch_bytes", [1, 2**20])
def test_batches_keep_order_with_repeated_and_unreadable_paths(
    lean_scene, orl, capsys, monkeypatch, max_batch_bytes
):
    monkeypatch.setattr(identify, "_MAX_BATCH_BYTES", max_batch_bytes)
    first, second, missing = orl / SUBJECTS[0] / "6.pgm", orl / SUBJECTS[1] / "6.pgm", orl / "none"
    recognizer = edgeface.load(lean_scene.bundle)
    expected_names = {path: recognizer.identify(path)[0].nearest for path in (first, second)}
    paths = [first, first, missing, second, *[missing] * 3] * 10  # batches of three
    records = run_json_command(capsys, "identify", lean_scene.bundle, *paths, expected_status=1)
    assert [record["file"] for record in records] == list(map(str, paths))
    assert [record["faces"][0]["nearest"] if "faces" in record else None for record in records] == [
        expected_names.get(path) for path in paths
    ]


def test_lean_identifies_colour_jpeg_and_draws_it_in_colour(lean_scene, orl, tmp_path, capsys):
    pixels = cv2.multiply(cv2.imread(str(orl / SUBJECTS[0] / "6.pgm")), (0.6, 0.8, 1, 0))
    cv2.imwrite(str(tmp_path / "a.jpg"), pixels)
    (record,) = run_json_command(
        capsys, "identify", lean_scene.bundle, tmp_path / "a.jpg", "--draw", tmp_path / "drawn"
    )
    assert record["faces"][0]["person"] == SUBJECTS[0]
    blue, _, red = cv2.imread(str(tmp_path / "drawn/a.jpg"))[60:75, 40:55].mean(axis=(0, 1))
    assert red > 1.3 * blue
