"""The URLs and digests of the pretrained networks, and their retrieval."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from edgeface.common.errors import EdgefaceError
from edgeface.common.files import get_cache_dir
from edgeface.train.download import DownloadError, download_file

_FALLBACK_HINT = (
    "Either set EDGEFACE_MODELS to a directory that contains the network files, "
    "or train with --recipe lean, which needs none."
)
_LIVENESS_REPOSITORY = "yakhyo/face-anti-spoofing"
_LIVENESS_COMMIT = "c175efef505bc275f7835cc9aa2aecab305ac184"
_LIVENESS_BASE_URLS = (
    f"https://raw.githubusercontent.com/{_LIVENESS_REPOSITORY}/{_LIVENESS_COMMIT}/weights",
    f"https://cdn.jsdelivr.net/gh/{_LIVENESS_REPOSITORY}@{_LIVENESS_COMMIT}/weights",
)


class NetworkUnavailableError(EdgefaceError):
    """A pretrained network is missing or corrupt. The message is `cause` followed by `hint`."""

    code = "network_unavailable"

    def __init__(self, cause: str, hint: str = _FALLBACK_HINT) -> None:
        super().__init__(f"{cause}\n{hint}")
        self.cause = cause


@dataclass(frozen=True)
class PretrainedNetworkSource:
    """A published network file. Its SHA-256 is verified, so the URLs need not be trusted."""

    file: str
    base_urls: tuple[str, ...]
    sha256: str

    @property
    def urls(self) -> list[str]:
        """The file's download URLs, in order of preference."""
        return [f"{base_url}/{self.file}" for base_url in self.base_urls]


def _make_opencv_zoo_urls(model_name: str) -> tuple[str, ...]:
    return (
        f"https://huggingface.co/opencv/{model_name}/resolve/main",
        f"https://github.com/opencv/opencv_zoo/raw/main/models/{model_name}",
    )


YUNET = PretrainedNetworkSource(
    "face_detection_yunet_2023mar_int8bq.onnx",
    _make_opencv_zoo_urls("face_detection_yunet"),
    "49f000ec501fef24739071fc7e68267d32209045b6822c0c72dce1da25726f10",
)
SFACE = PretrainedNetworkSource(
    "face_recognition_sface_2021dec_int8bq.onnx",
    _make_opencv_zoo_urls("face_recognition_sface"),
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)
LIVENESS_NEAR = PretrainedNetworkSource(
    "MiniFASNetV2.onnx",
    _LIVENESS_BASE_URLS,
    "4eed38f0bde33c9b805942a5f25e42ce1161e2bda545254be622be957727794e",
)
LIVENESS_WIDE = PretrainedNetworkSource(
    "MiniFASNetV1SE.onnx",
    _LIVENESS_BASE_URLS,
    "d819a69bac6b9ade2a0f4d9b60b618e1260f7bf3ba1fddff6c5d82131cb1083f",
)


def get_download_directory() -> Path:
    """Return the cache directory of downloaded networks."""
    return get_cache_dir() / "downloads"


def fetch_all_networks() -> list[bytes]:
    """Return the detector, the embedder and the two liveness networks.

    The liveness networks are omitted if EDGEFACE_MODELS is set and contains neither of them.
    """
    networks, liveness_sources = (
        [fetch_network(YUNET), fetch_network(SFACE)],
        (LIVENESS_NEAR, LIVENESS_WIDE),
    )
    models_directory = os.environ.get("EDGEFACE_MODELS")
    if models_directory and not any(
        Path(models_directory, source.file).exists() for source in liveness_sources
    ):
        return networks
    try:
        return networks + [fetch_network(source) for source in liveness_sources]
    except NetworkUnavailableError as error:
        target_directory = models_directory or get_download_directory()
        raise NetworkUnavailableError(
            f"only the liveness networks are missing: {error.cause}",
            f"Download {liveness_sources[0].urls[0]} and {liveness_sources[1].urls[0]} on "
            f"another host and copy them to {target_directory}. To train without them, set "
            "EDGEFACE_MODELS to that directory with neither file in it; the door then requires "
            "a card or PIN as a second factor.",
        ) from error


def fetch_network(source: PretrainedNetworkSource) -> bytes:
    """Return the verified file of `source`, from EDGEFACE_MODELS if set, else the cache or a URL.

    Raises NetworkUnavailableError if the file is unavailable or its SHA-256 does not match.
    """
    if models_directory := os.environ.get("EDGEFACE_MODELS"):
        path = Path(models_directory, source.file)
        if content := _read_verified_file(path, source):
            return content
        problem = (
            f"does not have the expected SHA-256 {source.sha256}" if path.exists() else "is missing"
        )
        raise NetworkUnavailableError(
            f"EDGEFACE_MODELS file {path} {problem}",
            f"Download it from {source.urls[0]}\n{_FALLBACK_HINT}",
        )
    try:
        return download_file(source.urls, get_download_directory() / source.file, source.sha256)
    except DownloadError as error:
        raise NetworkUnavailableError(
            str(error), f"Its URL is {source.urls[0]}\n{_FALLBACK_HINT}"
        ) from error


def _read_verified_file(path: Path, source: PretrainedNetworkSource) -> bytes | None:
    content = path.read_bytes() if path.is_file() else b""
    return content if hashlib.sha256(content).hexdigest() == source.sha256 else None
