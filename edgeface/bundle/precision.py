"""Selection of the int8 or float embedder by benchmarking both on this host.

Their relative speed depends on the CPU and the onnxruntime version, and published benchmarks of the
same boards disagree. Both variants have the same weights, so they share one calibration.
"""

import contextlib
import hashlib
import platform
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edgeface.bundle.archive import Bundle
from edgeface.bundle.manifest import EMBEDDER_FILE, FLOAT_PATCH_FILE
from edgeface.common.files import write_private_file
from edgeface.vision.alignment import COLOUR_CROP_PIXELS
from edgeface.vision.network import OnnxNetwork, apply_graph_patch, get_runtime_version

FILE_NAME = "precision.json"
_BENCHMARK_RUN_COUNT = 3
_MIN_FLOAT_SAVING_RATIO = 0.1  # minimum CPU time saving to offset float's memory use


class EmbedderTiming(msgspec.Struct, frozen=True):
    """The CPU time of one embedding at each precision."""

    # SHA-256 of the board model, the onnxruntime version and the float patch.
    environment_digest: str = msgspec.field(name="conditions")
    int8_seconds: float
    float_seconds: float

    @property
    def prefers_float(self) -> bool:
        """Whether `float_seconds` is below `int8_seconds` by over `_MIN_FLOAT_SAVING_RATIO`."""
        return self.float_seconds < (1 - _MIN_FLOAT_SAVING_RATIO) * self.int8_seconds


def select_fastest_embedder(bundle: Bundle, state_dir: Path | None) -> Bundle:
    """Return `bundle` with the faster embedder. The timing is cached in `state_dir`, if given."""
    networks = dict(bundle.networks)
    if (patch := networks.pop(FLOAT_PATCH_FILE, None)) is None:
        return bundle
    if benchmark_embedder(networks[EMBEDDER_FILE], patch, state_dir).prefers_float:
        networks[EMBEDDER_FILE] = apply_graph_patch(networks[EMBEDDER_FILE], patch)
    return replace(bundle, networks=networks)


def benchmark_embedder(graph: bytes, patch: bytes, state_dir: Path | None = None) -> EmbedderTiming:
    """Time the int8 `graph` and its float variant, or return the timing cached in `state_dir`."""
    environment_digest = hashlib.sha256(
        repr((_read_board_identity(), get_runtime_version())).encode() + patch
    ).hexdigest()
    if state_dir:
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeError):
            cached_timing = msgspec.json.decode(
                (state_dir / FILE_NAME).read_bytes(), type=EmbedderTiming
            )
            if cached_timing.environment_digest == environment_digest:
                return cached_timing
    timing = EmbedderTiming(
        environment_digest,
        _measure_inference_seconds(graph),
        _measure_inference_seconds(apply_graph_patch(graph, patch)),
    )
    if state_dir:
        with contextlib.suppress(OSError):  # if the disk is full, benchmark again at the next start
            write_private_file(state_dir / FILE_NAME, msgspec.json.encode(timing), durable=False)
    return timing


def _measure_inference_seconds(graph: bytes) -> float:
    """Return the minimum thread CPU seconds of one inference of `graph`."""
    network = OnnxNetwork(graph, is_temporary=True)
    crop = np.zeros((1, COLOUR_CROP_PIXELS, COLOUR_CROP_PIXELS, 3), np.uint8)
    durations = []
    for _ in range(_BENCHMARK_RUN_COUNT):
        start_time = time.thread_time()
        network(crop)
        durations.append(time.thread_time() - start_time)
    return min(durations)


def _read_board_identity() -> tuple[str, bytes]:
    """Return the architecture and board model, which change if the SD card is moved."""
    model_path = Path("/proc/device-tree/model")
    return platform.machine(), model_path.read_bytes() if model_path.exists() else b""
