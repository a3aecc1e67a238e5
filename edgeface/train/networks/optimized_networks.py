"""Builds and caches the optimised networks that a bundle contains."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from edgeface.bundle.archive import compute_network_bytes
from edgeface.bundle.embedder_selection import FREQUENCY_COUNT
from edgeface.bundle.manifest import DETECTOR_FILE, EMBEDDER_FILE, FLOAT_PATCH_FILE, LIVENESS_FILES
from edgeface.common.arrays import Array
from edgeface.common.files import get_cache_dir
from edgeface.common.version import __version__
from edgeface.train.dataset.cache import load_cache_entry, save_cache_entry
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.networks import sources
from edgeface.train.networks.quantization_plan import QuantizationPlan, load_network_profile
from edgeface.train.statistics import get_statistics_path

Precision = Literal["int8", "float"]

MIN_COSINE_AGREEMENT = 0.975  # mean cosine to the published network's embeddings
# The cosine loss budget of each attempt. The first is below 1 - MIN_COSINE_AGREEMENT, as a margin
# for faces outside the distribution of the `NetworkProfile` calibration set.
MAX_COSINE_LOSSES = (0.014, 0.007, 0.004)
# The embedder's size limit is rounded down to a multiple of `_SIZE_STEP_BYTES`, so that most new
# enrolments reuse the cached embedder and embeddings.
_SIZE_STEP_BYTES = 50_000
_EMBEDDER_FILES = (EMBEDDER_FILE, FLOAT_PATCH_FILE)


@dataclass(frozen=True)
class PreparedNetworks:
    """The optimised networks by file name, with the searches' summary and histories."""

    networks: dict[str, bytes]
    size_bytes: int  # total compressed size of `networks` in a bundle
    summary: str
    histories: dict[str, list[float]]  # lowest cost per generation, keyed by search name


class _NetworkCacheEntry(msgspec.Struct):
    networks: dict[str, Array]
    embedder_bytes: int
    other_network_bytes: int
    summary: str
    histories: dict[str, list[float]]


def prepare_networks(
    precision: Precision,
    settings: SearchSettings,
    max_cosine_loss: float,
    max_bytes: float = math.inf,
) -> PreparedNetworks:
    """Return the optimised networks, building them if they are not cached.

    With `precision` "int8", they include a float patch for doors on which float inference is
    faster. `max_cosine_loss` bounds 1 - cosine to the published embedder. If the networks cannot be
    compressed to `max_bytes`, the result is the smallest possible.
    """
    published_networks = sources.fetch_all_networks()

    def load_entry(max_embedder_bytes: float) -> _NetworkCacheEntry:
        options = precision, settings, max_cosine_loss, max_embedder_bytes
        path = _get_cache_path(*options, len(published_networks))
        if (entry := load_cache_entry(path, _NetworkCacheEntry)) is None:
            entry = _optimize_networks(published_networks, *options)
            save_cache_entry(path, entry)
        return entry

    entry = load_entry(math.inf)
    available_bytes = max_bytes - entry.other_network_bytes
    if entry.embedder_bytes > available_bytes:
        entry = load_entry(max(available_bytes // _SIZE_STEP_BYTES, 0) * _SIZE_STEP_BYTES)
    if entry.embedder_bytes > available_bytes:  # the search underestimated the size
        entry = load_entry(0)
    return PreparedNetworks(
        {name: content.tobytes() for name, content in entry.networks.items()},
        entry.embedder_bytes + entry.other_network_bytes,
        entry.summary,
        entry.histories,
    )


def build_reference_embedder() -> bytes:
    """Build SFace without further quantisation, as the reference for cosine agreement."""
    from edgeface.train.networks.embedder import EmbedderBuilder
    from edgeface.train.networks.sface import parse_sface

    network = parse_sface(sources.fetch_network(sources.SFACE))
    plan = QuantizationPlan((False,) * len(network.layers), None)
    return EmbedderBuilder(network, plan, load_network_profile()).build_model()


def _get_cache_path(*settings: object) -> Path:
    key = repr((__version__, *settings)).encode() + get_statistics_path("network").read_bytes()
    return get_cache_dir() / "networks" / hashlib.sha256(key).hexdigest()[:16]


def _optimize_networks(
    published_networks: list[bytes],
    precision: Precision,
    settings: SearchSettings,
    max_cosine_loss: float,
    max_embedder_bytes: float,
) -> _NetworkCacheEntry:
    # Imported lazily: importing onnx takes longer than loading a cached result.
    from edgeface.train.networks.detector import rewrite_detector
    from edgeface.train.networks.embedder import EmbedderBuilder
    from edgeface.train.networks.liveness import rewrite_liveness
    from edgeface.train.networks.quantization_search import search_quantization_plan
    from edgeface.train.networks.sface import parse_sface

    detector, embedder, *liveness = published_networks
    network, profile = parse_sface(embedder), load_network_profile()
    result = search_quantization_plan(network, settings, max_cosine_loss, max_embedder_bytes)
    plan = result.plan
    if precision == "int8":
        contents = EmbedderBuilder(network, plan, profile).build_model_with_float_patch()
        embedder_files = dict(zip(_EMBEDDER_FILES, contents, strict=True))
    else:
        plan = msgspec.structs.replace(plan, int8=(False,) * len(plan.int8))
        embedder_files = {EMBEDDER_FILE: EmbedderBuilder(network, plan, profile).build_model()}
    other_files = {
        DETECTOR_FILE: rewrite_detector(detector),
        **dict(zip(LIVENESS_FILES, map(rewrite_liveness, liveness), strict=False)),
    }
    return _NetworkCacheEntry(
        {
            name: np.frombuffer(content, np.uint8)
            for name, content in (other_files | embedder_files).items()
        },
        compute_network_bytes(embedder_files),
        compute_network_bytes(other_files),
        f"SFace with {sum(plan.int8)} of {len(plan.int8)} convolutions in int8, "
        f"{sum(plan.pruned_counts)} channels removed and {len(plan.frequencies)} of "
        f"{FREQUENCY_COUNT} DCT frequencies",
        result.histories,
    )
