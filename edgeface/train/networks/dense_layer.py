"""SFace's dense layer, as four-bit weights on selected DCT coefficients of the last feature map."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct

from edgeface.bundle.embedder_selection import FEATURE_MAP_SIDE, FREQUENCY_COUNT
from edgeface.common.arrays import Array
from edgeface.train.networks.graph import OnnxGraphBuilder
from edgeface.train.networks.quantization_plan import FeatureMapProfile, QuantizationPlan
from edgeface.train.networks.sface import SequentialNetwork

_BLOCK_SIZE = 256
_MAX_LEVEL = 8  # signed 4-bit quantisation levels range from -8 to 7
# Minimum ratio of a block's quantisation step to the smallest step that clips no weight.
_MIN_RANGE_FRACTION = 0.85


@dataclass(frozen=True, eq=False)
class QuantizedDenseLayer:
    """The operands of MatMulNBits, for coefficients divided by their standard deviations."""

    packed_weights: Array  # outputs x blocks x bytes, with the blocks ordered by frequency
    scales: Array
    bias: Array


def build_dct_basis() -> Array:
    """Return the orthonormal 2-D DCT of the last feature map, as frequencies x positions."""
    matrix = dct(np.eye(FEATURE_MAP_SIDE), norm="ortho", axis=0)
    return np.kron(matrix, matrix).astype(np.float32)


def transform_dense_weights(network: SequentialNetwork) -> Array:
    """Return the dense weights in the DCT basis, as outputs x frequencies x channels."""
    weights = network.dense_weights
    return np.asarray(build_dct_basis() @ weights.reshape(len(weights), FREQUENCY_COUNT, -1))


def quantize_dense_layer(
    network: SequentialNetwork, profile: FeatureMapProfile, step: float, frequencies: list[int]
) -> QuantizedDenseLayer:
    """Quantise the weights of `frequencies` with `step`, in standard deviations of all weights."""
    weights, mean = transform_dense_weights(network), profile.mean.astype(np.float32)
    exact_mean_output = np.tensordot(weights, mean) + network.dense_bias
    # Standardise the inputs, so that a uniform `base_scale` minimises cosine loss per byte.
    stds = np.outer(profile.frequency_stds, profile.channel_stds)
    weights *= stds
    base_scale = np.float32(step * np.sqrt(np.square(weights).mean()))
    blocks = weights[:, frequencies].reshape(len(weights), -1, _BLOCK_SIZE)
    range_scales = np.abs(blocks).max(axis=2, keepdims=True) * _MIN_RANGE_FRACTION / _MAX_LEVEL
    scales = np.maximum(base_scale, range_scales).astype(np.float16).astype(np.float32)
    levels = np.clip(np.round(blocks / scales), -_MAX_LEVEL, _MAX_LEVEL - 1)
    mean_output = (levels * scales).reshape(len(weights), -1) @ (mean / stds)[frequencies].ravel()
    nibbles = (levels + _MAX_LEVEL).astype(np.uint8)
    # Bias correction: cancel the mean output shift caused by rounding and frequency removal.
    return QuantizedDenseLayer(
        nibbles[..., ::2] | nibbles[..., 1::2] << 4, scales.ravel(), exact_mean_output - mean_output
    )


def add_dense_layer(
    builder: OnnxGraphBuilder,
    tensor: str,
    input_scales: Array,
    network: SequentialNetwork,
    profile: FeatureMapProfile,
    plan: QuantizationPlan,
    quantized: QuantizedDenseLayer | None,
) -> str:
    """Add the dense layer on the channels-last `tensor`; in float if `quantized` is None."""
    add_node, output_count = builder.add_node, len(network.dense_weights)
    if quantized is None:
        weights = (network.dense_weights * input_scales).reshape(output_count, -1)
        return add_node("Gemm", add_node("Flatten", tensor), weights, network.dense_bias, transB=1)
    basis = (build_dct_basis() / profile.frequency_stds[:, None])[list(plan.frequencies)]
    tensor = add_node("Reshape", tensor, np.array([FREQUENCY_COUNT, -1], np.int64))
    tensor = add_node("Mul", add_node("MatMul", basis, tensor), input_scales / profile.channel_stds)
    tensor = add_node(
        "com.microsoft.MatMulNBits",
        *(add_node("Flatten", tensor, axis=0), quantized.packed_weights, quantized.scales),
        K=len(basis) * len(input_scales),
        N=output_count,
        bits=4,
        block_size=_BLOCK_SIZE,
        accuracy_level=4,  # allows int8 input quantisation where that is faster
    )
    return add_node("Add", tensor, quantized.bias)
