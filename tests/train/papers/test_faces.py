import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgeface.cli.main import main
from edgeface.common.errors import InvalidFileError, MissingResourceError
from edgeface.train.papers import faces
from edgeface.train.papers.faces import fetch_orl, read_faces
from tests.train.fitting.synthetic import make_faces


@pytest.fixture
def served_archive(dataset_directory, tmp_path, monkeypatch):
    """Serve the ORL archive from a loopback server, and yield the archive's path."""
    (dataset_directory / "README").write_text("not an image")
    archive = Path(shutil.make_archive(tmp_path / "att_faces", "zip", dataset_directory))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("EDGEFACE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(faces, "ORL_URL", f"http://127.0.0.1:{server.server_port}/att_faces.zip")
    monkeypatch.setattr(faces, "ORL_SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    yield archive
    server.shutdown()
    server.server_close()


def test_orl_is_downloaded_once(served_archive, dataset_directory):
    orl_directory = fetch_orl()
    served_archive.unlink()
    assert fetch_orl() == orl_directory
    assert (read_faces(orl_directory).faces == read_faces(dataset_directory).faces).all()


@pytest.mark.parametrize(
    ("break_archive", "cause"),
    [(Path.unlink, "cannot download"), (lambda path: path.write_text("?"), "SHA-256")],
)
def test_failed_download_reports_cause_and_suggests_data_option(
    served_archive, capsys, break_archive, cause
):
    break_archive(served_archive)
    assert main(["reproduce"]) == 1
    error_output = capsys.readouterr().err
    assert cause in error_output
    assert "--data DIR" in error_output


def test_read_faces_sorts_naturally_and_skips_non_images_and_duplicates(dataset_directory):
    (dataset_directory / ".Trashes").mkdir()
    (dataset_directory / "s8" / "._1.pgm").write_text("resource fork")
    (dataset_directory / "s8" / "notes.txt").write_text("glasses in 3")
    shutil.copy(dataset_directory / "s9" / "1.pgm", dataset_directory / "s9" / "copy of 1.PGM")
    dataset = read_faces(dataset_directory)
    assert dataset.people == ["s8", "s9", "s10", "s11"]
    assert np.array_equal(dataset.faces, make_faces([10] * 4, shape=(112, 92))[0])


def test_images_are_resized_to_orl_dimensions(dataset_directory):
    cv2.imwrite(str(dataset_directory / "s8" / "11.png"), make_faces([1], shape=(200, 300))[0][0])
    assert read_faces(dataset_directory).faces.shape == (41, 112, 92)


def test_errors_name_unreadable_image_and_invalid_directory(dataset_directory):
    (dataset_directory / "s9" / "3.pgm").write_bytes(b"")
    with pytest.raises(InvalidFileError, match=r"3\.pgm: not an image"):
        read_faces(dataset_directory)
    with pytest.raises(MissingResourceError, match="s8 must contain one subdirectory"):
        read_faces(dataset_directory / "s8")
