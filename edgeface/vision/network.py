"""ONNX inference with onnxruntime."""

import contextlib
import functools
import logging
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from edgeface.common.arrays import Array
from edgeface.common.errors import EdgefaceError

log = logging.getLogger(__name__)

# With less free disk space, weights stay in memory, so that they never displace the audit log.
MIN_STAGING_FREE_BYTES = 256 * 2**20
_ARENA_BYTES = 16 * 2**20  # virtual memory: only the pages in use become resident
_LOW_MEMORY_CONSTANT_FOLDING_BYTES = 200_000
_EXTERNAL_WEIGHTS_CONFIG = {
    "session.optimized_model_external_initializers_file_name": "weights.bin",
    "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
    "session.save_external_prepacked_constant_initializers": "1",
}
_PATCH_HEADER_BYTES = 4
_staging_directory: ContextVar[Path | None] = ContextVar("staging_directory", default=None)
_is_low_memory_mode = False


class InferenceError(EdgefaceError):
    """onnxruntime is missing, or cannot load or run a network."""

    code = "inference_failed"


def enable_low_memory_mode() -> None:
    """Trade a little speed for memory in the networks that are loaded later.

    Large weights stay 8-bit until used, and intermediate tensors are not allocated in advance.
    """
    global _is_low_memory_mode
    _is_low_memory_mode = True


@contextlib.contextmanager
def map_weights(staging_directory: Path) -> Iterator[None]:
    """Memory-map the weights of the networks that this thread loads within the context.

    Each graph is optimised into `staging_directory`, loaded from there, and unlinked, so no later
    process reads the files and nothing can open them by name. The kernel can evict mapped weights,
    and the session holds no optimiser state. If staging fails, the weights are loaded into memory.
    `staging_directory` is deleted, and its parent must be writable only by this user.
    """
    # Windows cannot unlink a mapped file.
    with _staging_directory.set(staging_directory if os.name == "posix" else None):
        yield


def make_graph_patch(prefix_bytes: int, suffix: bytes) -> bytes:
    """Return a patch that keeps a graph's first `prefix_bytes` (its weights) and adds `suffix`."""
    return prefix_bytes.to_bytes(_PATCH_HEADER_BYTES, "little") + suffix


def apply_graph_patch(graph: bytes, patch: bytes) -> bytes:
    """Return the variant of `graph` that a patch from `make_graph_patch` describes."""
    prefix_bytes = int.from_bytes(patch[:_PATCH_HEADER_BYTES], "little")
    return b"".join((memoryview(graph)[:prefix_bytes], patch[_PATCH_HEADER_BYTES:]))


class OnnxNetwork:
    """An inference session with one input. Thread-safe; each call runs on a single thread.

    With `is_temporary`, intermediate tensors use a private arena that is freed with the network,
    because the shared arena never shrinks.
    """

    def __init__(self, graph: bytes, *, is_temporary: bool = False) -> None:
        _load_runtime()  # outside the `try` block, to keep its error message
        try:
            self._session = _try_create_mapped_session(graph) or _create_session(
                graph, _create_options(uses_shared_arena=not is_temporary)
            )
        except Exception as error:  # onnxruntime's exceptions have no narrower base class
            raise InferenceError(
                f"onnxruntime cannot load a network from a graph of {len(graph)} bytes: {error}"
            ) from error
        self._input_name = self._session.get_inputs()[0].name

    def __call__(self, tensor: Array) -> list[Array]:
        try:
            outputs: list[Array] = self._session.run(None, {self._input_name: tensor})
        except Exception as error:
            raise InferenceError(
                f"onnxruntime cannot run a network on input {self._input_name!r} "
                f"of shape {tensor.shape}: {error}"
            ) from error
        return outputs


def _try_create_mapped_session(graph: bytes) -> Any:
    """Return a session whose weights are memory-mapped, or None if they cannot be staged."""
    if (staging_directory := _staging_directory.get()) is None:
        return None
    try:
        # A crash during an earlier load may have left files behind; they are never read.
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(mode=0o700)
        if shutil.disk_usage(staging_directory).free < MIN_STAGING_FREE_BYTES:
            return None
        model_path = staging_directory / "optimized.onnx"
        # A thread's exit releases its malloc cache, whose chunks would pin the optimiser's pages.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_save_optimized_model, graph, model_path).result()
        options = _create_options(uses_shared_arena=True)
        options.graph_optimization_level = _load_runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
        return _create_session(str(model_path), options)
    except Exception as error:  # for an invalid graph, the caller's fallback raises the error
        log.debug("cannot map weights from staging_directory %s: %s", staging_directory, error)
        return None
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _save_optimized_model(graph: bytes, model_path: Path) -> None:
    """Optimise `graph` for this CPU and write it to `model_path`, with external weights."""
    # Prepacking reuses the resident pages of the shared arena, which lowers the peak memory.
    options = _create_options(uses_shared_arena=True)
    options.optimized_model_filepath = str(model_path)
    for name, value in _EXTERNAL_WEIGHTS_CONFIG.items():
        options.add_session_config_entry(name, value)
    _create_session(graph, options)


def _create_options(*, uses_shared_arena: bool) -> Any:
    options = _load_runtime().SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_pattern = not _is_low_memory_mode
    # One arena for the intermediate tensors of all sessions avoids malloc fragmentation.
    options.add_session_config_entry("session.use_env_allocators", str(int(uses_shared_arena)))
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    if _is_low_memory_mode:
        options.add_session_config_entry(
            "optimization.constant_folding_max_output_size_in_bytes",
            str(_LOW_MEMORY_CONSTANT_FOLDING_BYTES),
        )
    return options


def _create_session(source: bytes | str, options: Any) -> Any:
    """Return a session for `source`: a serialised graph, or the path of one."""
    session = _load_runtime().InferenceSession(
        source, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
    # The session retains `source` only to reload it with another execution provider.
    session._model_bytes = None
    return session


@functools.cache
def _load_runtime() -> Any:
    # Official onnxruntime builds send telemetry to Microsoft unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime as runtime
    except ModuleNotFoundError as error:
        raise InferenceError(
            f"cannot import {error.name}: the deep recipe needs onnxruntime, which has no "
            "32-bit ARM build; use a 64-bit system or train with --recipe lean"
        ) from error
    memory_info_arguments = (
        runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR,
        0,
        runtime.OrtMemType.DEFAULT,
    )
    runtime.create_and_register_allocator(
        runtime.OrtMemoryInfo("Cpu", *memory_info_arguments),
        runtime.OrtArenaCfg({"initial_chunk_size_bytes": _ARENA_BYTES}),
    )
    return runtime


def get_runtime_version() -> str:
    """Return the onnxruntime version. Raises InferenceError if it is not installed."""
    return str(_load_runtime().__version__)
