import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgeface.vision import network
from edgeface.vision.network import InferenceError, OnnxNetwork, map_weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")

INPUT = np.random.default_rng(0).random((1, 128), np.float32)
WEIGHTS = np.random.default_rng(1).random((128, 128), np.float32)


@pytest.fixture
def graph():
    input_info, output_info = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, INPUT.shape) for name in "xy"
    )
    return helper.make_model(
        helper.make_graph(
            [helper.make_node("MatMul", ["x", "weights"], ["y"])],
            "product",
            [input_info],
            [output_info],
            [numpy_helper.from_array(WEIGHTS, "weights")],
        ),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    ).SerializeToString()


@pytest.fixture
def staging_directory(tmp_path):
    return tmp_path / "staging"


def list_mappings(directory):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in lines if f"{directory}/" in line]


def load_and_check_network(graph, staging_directory):
    with map_weights(staging_directory):
        loaded_network = OnnxNetwork(graph)
    assert loaded_network(INPUT)[0] == pytest.approx(INPUT @ WEIGHTS, rel=1e-4)
    assert not staging_directory.is_dir()
    return loaded_network


def test_network_does_not_retain_graph_bytes(graph):
    reference_count = sys.getrefcount(graph)
    loaded_network = OnnxNetwork(graph)
    assert sys.getrefcount(graph) == reference_count
    assert loaded_network(INPUT)[0].shape == INPUT.shape


def test_weights_are_mapped_from_unlinked_file_until_network_is_freed(graph, staging_directory):
    loaded_network = load_and_check_network(graph, staging_directory)
    mappings = list_mappings(staging_directory)
    assert mappings and all(line.endswith("(deleted)") for line in mappings)
    assert np.array_equal(loaded_network(INPUT)[0], OnnxNetwork(graph)(INPUT)[0])
    del loaded_network
    assert not list_mappings(staging_directory)


def test_files_left_by_crash_are_not_loaded(graph, staging_directory):
    staging_directory.mkdir()
    for name in ("optimized.onnx", "weights.bin"):
        (staging_directory / name).write_bytes(bytes(4 * WEIGHTS.nbytes))
    _loaded_network = load_and_check_network(graph, staging_directory)
    assert list_mappings(staging_directory)


def test_weights_stay_in_memory_if_directory_cannot_be_created(graph, staging_directory):
    staging_directory.touch()
    _loaded_network = load_and_check_network(graph, staging_directory)
    assert not list_mappings(staging_directory)


def test_weights_stay_in_memory_if_disk_space_is_low(graph, staging_directory, monkeypatch):
    total_bytes = shutil.disk_usage(staging_directory.parent).total
    monkeypatch.setattr(network, "MIN_STAGING_FREE_BYTES", 2 * total_bytes)
    _loaded_network = load_and_check_network(graph, staging_directory)
    assert not list_mappings(staging_directory)


# The staged file holds `WEIGHTS` and then their prepacked copy.
@pytest.mark.parametrize("limit_bytes", [0, WEIGHTS.nbytes // 2, WEIGHTS.nbytes * 3 // 2])
def test_weights_stay_in_memory_if_write_is_truncated(graph, staging_directory, limit_bytes):
    resource = pytest.importorskip("resource")
    OnnxNetwork(graph)  # import onnxruntime before the limit applies
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, original_limits[1]))
    try:
        _loaded_network = load_and_check_network(graph, staging_directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert not list_mappings(staging_directory)


def test_invalid_graph_raises_inference_error_and_leaves_no_files(staging_directory):
    with map_weights(staging_directory), pytest.raises(InferenceError, match="graph of 7 bytes"):
        OnnxNetwork(b"invalid")
    assert not staging_directory.exists()
