"""Builds SFace from a quantisation plan: float or int8 convolutions and a 4-bit dense layer."""

from functools import cached_property

import numpy as np
from onnx import TensorProto

from edgeface.bundle.embedder_selection import EmbedderSelection, encode_selection
from edgeface.common.arrays import Array
from edgeface.train.networks.dense_layer import (
    QuantizedDenseLayer,
    add_dense_layer,
    quantize_dense_layer,
)
from edgeface.train.networks.graph import OnnxGraphBuilder, quantize_rows
from edgeface.train.networks.pruning import prune_channels
from edgeface.train.networks.quantization_plan import LayerProfile, NetworkProfile, QuantizationPlan
from edgeface.train.networks.sface import ConvolutionLayer, SequentialNetwork
from edgeface.vision.alignment import COLOUR_CROP_PIXELS
from edgeface.vision.network import make_graph_patch

# x86 without VNNI sums adjacent uint8 x int8 products in int16, where 255 * 128 does not overflow.
MAX_WEIGHT_PAIR_SUM = 128
_MIN_DEPTHWISE_CHANNELS = 256
_MAX_FLOAT_KERNEL_SIZE = 2**14  # float kernels of at least 2**14 weights are stored as int8
_UNIT_SCALE = np.float32(1)
_INPUT_PROFILE = LayerProfile(
    np.ones(3, np.float32), 128, np.zeros(3, np.float32), np.zeros(3), 0.0
)

type _QuantizedLayer = tuple[Array, Array, Array]  # kernel, scale per output channel, bias


class EmbedderBuilder:
    """Builds ONNX files of `network`, pruned and quantised according to `plan`."""

    def __init__(
        self, network: SequentialNetwork, plan: QuantizationPlan, profile: NetworkProfile
    ) -> None:
        self._network, self._layer_profiles = prune_channels(network, profile, plan.pruned_counts)
        self._plan, self._feature_map = plan, profile.feature_map
        channel_counts = tuple(len(layer.kernel) for layer in self._network.layers)
        self._prefix = encode_selection(EmbedderSelection(plan.frequencies, channel_counts))

    def build_model(self) -> bytes:
        """Return the serialised ONNX model of the pruned and quantised embedder."""
        builder, output = self._build_graph(allow_int8=True)
        return self._prefix + builder.serialize_model([output], COLOUR_CROP_PIXELS)

    def build_model_with_float_patch(self) -> tuple[bytes, bytes]:
        """Return the ONNX file, and a patch for float inference with the same weights."""
        builder, output = self._build_graph(allow_int8=True)
        float_builder, float_output = self._build_graph(allow_int8=False)
        weights = self._prefix + builder.extract_shared_constants(float_builder)
        float_graph = float_builder.serialize_model([float_output], COLOUR_CROP_PIXELS)
        return (
            weights + builder.serialize_model([output], COLOUR_CROP_PIXELS),
            make_graph_patch(len(weights), float_graph),
        )

    @cached_property
    def _quantized_dense_layer(self) -> QuantizedDenseLayer | None:
        if (step := self._plan.dense_step) is None:
            return None
        frequencies = list(self._plan.frequencies)
        return quantize_dense_layer(self._network, self._feature_map, step, frequencies)

    def _build_graph(self, *, allow_int8: bool) -> tuple[OnnxGraphBuilder, str]:
        """Return the graph's builder and output name. Without `allow_int8`, all layers are float.

        Activations between layers are in units of each channel's int8 scale, even in float.
        """
        builder, plan = OnnxGraphBuilder(), self._plan
        tensor, is_input_int8, input_profile = builder.input_name, True, _INPUT_PROFILE
        side_pixels = COLOUR_CROP_PIXELS
        for layer, is_planned_int8, output_profile in zip(
            self._network.layers, plan.int8, self._layer_profiles, strict=True
        ):
            layer = layer.scale_input(input_profile.scales).scale_output(1 / output_profile.scales)
            side_pixels //= layer.stride
            min_scales = plan.weight_step * output_profile.weight_steps
            quantized = _quantize_layer(layer, input_profile, min_scales)
            if is_int8 := is_planned_int8 and allow_int8:
                if not is_input_int8:
                    tensor = builder.add_node(
                        "QuantizeLinear", tensor, _UNIT_SCALE, np.uint8(input_profile.zero_point)
                    )
                    tensor = builder.add_node("Transpose", tensor, perm=[0, 2, 3, 1])
                zero_points = input_profile.zero_point, output_profile.zero_point
                tensor = _add_int8_layer(builder, tensor, layer, quantized, zero_points)
                tensor = _add_int8_prelu(builder, tensor, layer.slope, zero_points[1], side_pixels)
            else:
                if is_input_int8:
                    planes = builder.add_node("Transpose", tensor, perm=[0, 3, 1, 2])
                    tensor = _add_dequantization(builder, planes, input_profile)
                has_int8_weights = is_planned_int8 or (
                    plan.dense_step is not None and layer.kernel.size >= _MAX_FLOAT_KERNEL_SIZE
                )
                tensor = _add_float_layer(
                    builder, tensor, layer, quantized if has_int8_weights else None
                )
            is_input_int8, input_profile = is_int8, output_profile
        if is_input_int8:
            tensor = _add_dequantization(builder, tensor, input_profile)
        else:
            tensor = builder.add_node("Transpose", tensor, perm=[0, 2, 3, 1])
        return builder, add_dense_layer(
            builder,
            tensor,
            input_profile.scales,
            self._network,
            self._feature_map,
            plan,
            self._quantized_dense_layer,
        )


def _add_dequantization(builder: OnnxGraphBuilder, tensor: str, input_profile: LayerProfile) -> str:
    tensor = builder.add_node("Cast", tensor, to=TensorProto.FLOAT)
    return builder.add_node("Sub", tensor, np.float32(input_profile.zero_point))


def _add_reshape(builder: OnnxGraphBuilder, tensor: str, *shape: int) -> str:
    return builder.add_node("Reshape", tensor, np.array([1, *shape], np.int64))


def _quantize_layer(
    layer: ConvolutionLayer, input_profile: LayerProfile, min_scales: Array
) -> _QuantizedLayer:
    """Return `layer`'s int8 kernel, its scales of at least `min_scales`, and its scaled bias."""
    kernel, scale = (
        quantize_rows(layer.kernel)
        if layer.depthwise
        else quantize_without_saturation(layer.kernel, min_scales)
    )
    # Bias correction: subtract the mean output shift that weight rounding causes.
    rounding_error = (layer.kernel - kernel * scale).sum((2, 3))
    mean_input = input_profile.mean / input_profile.scales
    bias = layer.bias + (
        rounding_error[:, 0] * mean_input if layer.depthwise else rounding_error @ mean_input
    )
    return kernel, scale, bias / scale.ravel()


def _add_float_layer(
    builder: OnnxGraphBuilder,
    tensor: str,
    layer: ConvolutionLayer,
    quantized: _QuantizedLayer | None,
) -> str:
    if quantized is None:
        tensor = builder.add_node(
            "Conv", tensor, layer.kernel, layer.bias, **layer.convolution_attributes
        )
        return builder.add_prelu(tensor, layer.slope)
    kernel, scale, bias = quantized
    float_kernel = builder.add_float_cast(kernel)
    tensor = builder.add_node(
        "Conv", tensor, float_kernel, bias.astype(np.float32), **layer.convolution_attributes
    )
    return builder.add_prelu(tensor, layer.slope, scale)


def _add_int8_convolution(
    builder: OnnxGraphBuilder,
    tensor: str,
    zero_points: tuple[int, int],  # (input zero point, output zero point)
    kernel: Array,
    scale: Array,
    bias: Array | None = None,
    **attributes: object,
) -> str:
    return builder.add_node(
        "com.microsoft.QLinearConv",
        *(tensor, _UNIT_SCALE, np.uint8(zero_points[0])),
        *(kernel, scale.ravel(), np.int8(0)),
        *(_UNIT_SCALE, np.uint8(zero_points[1])),
        np.round(np.zeros(len(kernel)) if bias is None else bias).astype(np.int32),
        channels_last=1,
        **attributes,
    )


def _add_int8_layer(
    builder: OnnxGraphBuilder,
    tensor: str,
    layer: ConvolutionLayer,
    quantized: _QuantizedLayer,
    zero_points: tuple[int, int],
) -> str:
    kernel, scale, bias = quantized
    if tensor != builder.input_name:
        return _add_int8_convolution(
            builder, tensor, zero_points, kernel, scale, bias, **layer.convolution_attributes
        )
    # The int8 kernel is slow with three channels, so compute two adjacent pixels at a time.
    rows = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), 3, 9)
    pair_rows = np.concatenate(
        [np.pad(rows, [(0, 0), (0, 0), padding]) for padding in ((0, 3), (3, 0))]
    )
    return _add_int8_convolution(
        builder,
        _add_pixel_windows(builder),
        zero_points,
        pair_rows.transpose(0, 2, 1)[..., None],
        np.tile(scale.ravel(), 2),
        np.tile(bias, 2),
        pads=[1, 0, 1, 0],
    )


def _add_pixel_windows(builder: OnnxGraphBuilder) -> str:
    """Gather each pair of input pixels, with its left and right neighbours, into 12 channels.

    A convolution of zeros and ones is much faster than ONNX's Pad and Gather.
    """
    # Three adjacent 4-pixel groups (36 values) contain the 12-value windows of two pixel pairs.
    windows = np.vstack([np.eye(12, 36, offset, np.int8) for offset in (9, 15)])
    gathered = _add_int8_convolution(
        builder,
        _add_reshape(builder, builder.input_name, COLOUR_CROP_PIXELS, -1, 12),
        (_INPUT_PROFILE.zero_point, _INPUT_PROFILE.zero_point),
        windows.reshape(-1, 1, 3, 12).transpose(0, 3, 1, 2),
        np.ones(len(windows), np.float32),
        pads=[0, 1, 0, 1],
    )
    return _add_reshape(builder, gathered, COLOUR_CROP_PIXELS, -1, 12)


def _add_int8_prelu(
    builder: OnnxGraphBuilder, tensor: str, slope: Array, zero_point: int, side_pixels: int
) -> str:
    """Add PReLU as x + relu((`slope` - 1) * x). Saturation at zero point 0 implements the relu."""
    # The depthwise kernel is slow with few channels, so reshape adjacent pixels into channels.
    pixels_per_group = 1 << ((_MIN_DEPTHWISE_CHANNELS - 1) // len(slope)).bit_length()
    gain, scale = quantize_rows(np.tile(slope - 1, pixels_per_group).reshape(-1, 1, 1, 1))
    tensor = _add_reshape(builder, tensor, side_pixels, side_pixels // pixels_per_group, -1)
    correction = _add_int8_convolution(
        builder, tensor, (zero_point, 0), gain, scale, group=len(gain)
    )
    if (1 - slope.min()) * zero_point < 254:
        tensor = builder.add_node("Add", tensor, correction)
    else:  # a steep negative slope could overflow uint8, so use the slower saturating addition
        quantization = _UNIT_SCALE, np.uint8(zero_point)
        tensor = builder.add_node(
            "com.microsoft.QLinearAdd",
            tensor,
            *quantization,
            correction,
            _UNIT_SCALE,
            np.uint8(0),
            *quantization,
        )
    return _add_reshape(builder, tensor, side_pixels, side_pixels, -1)


def quantize_without_saturation(kernel: Array, min_scales: Array) -> tuple[Array, Array]:
    """Quantise `kernel` to int8, keeping sums of adjacent weights within `MAX_WEIGHT_PAIR_SUM`.

    `min_scales` is the smallest step of each output channel.
    """
    rows = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    max_pair_sums = np.abs(rows[:, 1:] + rows[:, :-1]).max(axis=1)
    max_magnitudes = np.maximum(np.maximum(max_pair_sums, np.abs(rows).max(axis=1)), 1e-12)
    scale = np.maximum(max_magnitudes / (MAX_WEIGHT_PAIR_SUM - 1), min_scales)
    scale = scale.astype(np.float32).reshape(-1, 1, 1, 1)
    return np.round(kernel / scale).astype(np.int8), scale
