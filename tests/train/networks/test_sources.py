import hashlib
import http.server
import socket
import threading
from dataclasses import replace
from functools import partial

import pytest

from edgeface.cli.main import main
from edgeface.train import download
from edgeface.train.networks import sources

CONTENT = b"weights" * 1000


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.delenv("EDGEFACE_MODELS")
    monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "net.onnx").write_bytes(CONTENT)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield sources.PretrainedNetworkSource(
            "net.onnx", (url,), hashlib.sha256(CONTENT).hexdigest()
        )
        server.shutdown()


def test_network_is_downloaded_once(source, tmp_path):
    assert sources.fetch_network(source) == CONTENT
    (tmp_path / "net.onnx").unlink()
    assert sources.fetch_network(source) == CONTENT


def test_corrupt_cached_file_is_downloaded_again(source, home):
    sources.fetch_network(source)
    next(home.rglob("net.onnx")).write_bytes(b"corrupt")
    assert sources.fetch_network(source) == CONTENT


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"sha256": "0" * 64}, "SHA-256"), ({"file": "missing.onnx"}, "not found")],
)
def test_failed_download_reports_cause_and_is_not_cached(source, home, overrides, cause):
    with pytest.raises(sources.NetworkUnavailableError, match=cause):
        sources.fetch_network(replace(source, **overrides))
    assert not list(home.rglob("*.onnx"))


def test_download_falls_back_to_next_url_on_404_or_digest_mismatch(source, tmp_path):
    (url,) = source.base_urls
    (tmp_path / "other").mkdir()
    (tmp_path / "other/net.onnx").write_bytes(b"other")
    assert (
        sources.fetch_network(replace(source, base_urls=(f"{url}/missing", f"{url}/other", url)))
        == CONTENT
    )


def test_download_retries_after_503_and_truncated_response(source, monkeypatch):
    responses = [(503, b""), (200, CONTENT[:10]), (200, CONTENT)]

    def send_next_response(handler):
        status, body = responses.pop(0)
        handler.send_response(status)
        handler.send_header("Content-Length", len(CONTENT))
        handler.end_headers()
        handler.wfile.write(body)

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", send_next_response)
    assert sources.fetch_network(source) == CONTENT


def test_download_error_is_one_line_with_each_hosts_failure(source):
    (url,) = source.base_urls
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        urls = f"{url}/missing", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        with pytest.raises(sources.NetworkUnavailableError) as raised:
            sources.fetch_network(replace(source, base_urls=urls))
    assert raised.value.cause == (
        "cannot download net.onnx "
        "(127.0.0.1: HTTP 404 File not found; 127.0.0.1: connection failed for net.onnx)"
    )


def test_suggested_models_directory_allows_training_without_liveness_networks(source, monkeypatch):
    for name in ("YUNET", "SFACE"):
        monkeypatch.setattr(sources, name, source)
    monkeypatch.setattr(sources, "LIVENESS_NEAR", replace(source, file="missing.onnx"))
    with pytest.raises(sources.NetworkUnavailableError, match="only the liveness") as raised:
        sources.fetch_all_networks()
    assert str(sources.get_download_directory()) in str(raised.value)
    monkeypatch.setenv("EDGEFACE_MODELS", str(sources.get_download_directory()))
    assert sources.fetch_all_networks() == [CONTENT, CONTENT]


def test_download_aborts_on_size_limit_and_timeout(source, monkeypatch):
    monkeypatch.setattr(download, "MAX_BYTES", 100)
    with pytest.raises(download.DownloadError, match="larger than"):
        download.download_bytes(*source.urls)
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/net.onnx"
        with pytest.raises(download.DownloadError, match="timed out"):
            download.download_bytes(url)


def test_train_suggests_both_workarounds_and_does_not_fall_back_to_lean(
    source, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(sources, "YUNET", replace(source, file="missing.onnx"))
    (tmp_path / "photos/Ada").mkdir(parents=True)
    assert main(["train", str(tmp_path / "photos"), "-o", str(tmp_path / "door.edgeface")]) == 1
    error_output = capsys.readouterr().err
    assert "EDGEFACE_MODELS" in error_output and "--recipe lean" in error_output
    assert not (tmp_path / "door.edgeface").exists()


def test_digest_mismatch_in_models_directory_names_the_file(source, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFACE_MODELS", str(tmp_path))
    assert sources.fetch_network(source) == CONTENT
    (tmp_path / "net.onnx").write_bytes(b"other")
    with pytest.raises(
        sources.NetworkUnavailableError, match=r"net\.onnx does not have the expected"
    ):
        sources.fetch_network(source)
