"""The embedder's compression plan, and the statistics used to select and apply it."""

from functools import cache

import msgspec

from edgeface.bundle.embedder_selection import FREQUENCY_COUNT
from edgeface.common.arrays import Array
from edgeface.train.statistics import load_statistics

# A larger quantisation step improves the compression ratio. The dense layer's steps are in
# standard deviations of its weights, and the pointwise layers' in `LayerProfile.weight_steps`.
DENSE_STEPS = (0.45, 0.6, 0.7, 0.8, 0.9, 1.05, 1.25, 1.5)
WEIGHT_STEPS = (0.0, 0.5, 0.7, 0.85, 1.0, 1.3, 1.7, 2.2)
# onnxruntime's fast depthwise kernels require a multiple of this channel count.
CHANNEL_MULTIPLE = 16


class QuantizationPlan(msgspec.Struct, frozen=True):
    """The precision of each layer, and the channels and DCT frequencies that are kept."""

    int8: tuple[bool, ...]  # per convolution: True for int8, False for float
    dense_step: float | None  # None keeps the dense layer and float layers' weights in float
    weight_step: float = 0.0  # an entry of WEIGHT_STEPS; 0 uses the full int8 range
    # The number of channels to remove, per entry of `NetworkProfile.prunable_layers`.
    pruned_counts: tuple[int, ...] = ()
    frequencies: tuple[int, ...] = tuple(range(FREQUENCY_COUNT))


class LayerProfile(msgspec.Struct, frozen=True, eq=False):
    """Statistics of one layer, measured over many faces. A loss is 1 - cosine to the original."""

    scales: Array = msgspec.field(name="steps")  # each output channel's int8 step
    zero_point: int = msgspec.field(name="zero")
    mean: Array  # mean activation per channel
    # Per output channel: weight steps that add the same loss per weight in every layer. They are in
    # units of the int8 activations, and zero for a layer that always uses the whole int8 range.
    weight_steps: Array
    int8_loss: float


class PrunableLayer(msgspec.Struct, frozen=True, eq=False):
    """A pointwise layer whose input channels can be removed."""

    index: int
    # The upper triangle of the Gram matrix of the input channels and a constant, weighted by their
    # effect on the embedding.
    packed_gram: Array
    removal_order: Array  # input channel indices, least important first
    losses: list[float]  # `losses[i]` is the cosine loss of removing i * CHANNEL_MULTIPLE channels


class FeatureMapProfile(msgspec.Struct, frozen=True, eq=False):
    """Statistics of the DCT coefficients of the last feature map."""

    mean: Array  # frequencies x channels
    # Coefficient (f, c) has a standard deviation of about `frequency_stds[f] * channel_stds[c]`.
    frequency_stds: Array
    channel_stds: Array
    # Frequencies x frequencies. Removing the frequencies in mask m loses `m @ loss_gram @ m`.
    loss_gram: Array


class NetworkProfile(msgspec.Struct, frozen=True, eq=False):
    """The statistics of SFace, and the loss and compressed size of each quantisation step."""

    layers: list[LayerProfile]
    prunable_layers: list[PrunableLayer]
    feature_map: FeatureMapProfile
    dense_loss: list[float]  # per entry of DENSE_STEPS
    dense_bytes: list[int]  # per entry of DENSE_STEPS, with all frequencies
    frequency_shares: Array  # DENSE_STEPS x frequencies: each one's fraction of `dense_bytes`
    weight_loss: list[float]  # per entry of WEIGHT_STEPS
    convolution_bytes: list[int]  # per entry of WEIGHT_STEPS; excludes the dense weights


@cache
def load_network_profile() -> NetworkProfile:
    """Load the shipped profile of SFace."""
    return load_statistics("network", NetworkProfile)
