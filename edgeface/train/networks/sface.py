"""SFace as a sequential network: 27 convolutions, each followed by PReLU, and one dense layer."""

from dataclasses import dataclass, replace

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.networks.graph import OnnxNode, parse_onnx_graph


@dataclass(frozen=True, eq=False)
class ConvolutionLayer:
    """A convolution with folded batch normalisation, followed by PReLU."""

    kernel: Array
    bias: Array
    slope: Array  # at most 1, so that PReLU is max(x, slope * x)
    stride: int
    depthwise: bool

    @property
    def convolution_attributes(self) -> dict[str, object]:
        """The attributes of the equivalent ONNX Conv node."""
        return {
            "group": len(self.kernel) if self.depthwise else 1,
            "strides": [self.stride] * 2,
            "pads": [self.kernel.shape[-1] // 2] * 4,
        }

    def scale_input(self, scale: Array) -> ConvolutionLayer:
        """Return a copy with the per-channel input factors `scale` folded into the kernel."""
        shape = (-1, 1, 1, 1) if self.depthwise else (1, -1, 1, 1)
        return replace(self, kernel=self.kernel * scale.reshape(shape))

    def scale_output(self, scale: Array) -> ConvolutionLayer:
        """Return a copy with the per-channel output factors `scale` folded into kernel and bias."""
        return replace(
            self, kernel=self.kernel * scale[:, None, None, None], bias=self.bias * scale
        )


@dataclass(frozen=True, eq=False)
class SequentialNetwork:
    """Convolution layers followed by a dense layer. The input is BGR minus 128."""

    layers: list[ConvolutionLayer]
    dense_weights: Array  # outputs x rows x columns x channels
    dense_bias: Array


def parse_sface(content: bytes) -> SequentialNetwork:
    """Parse SFace ONNX `content`, folding batch normalisation and input scaling into the layers."""
    graph = parse_onnx_graph(content)
    weights = graph.weights

    def find_nodes(op_type: str) -> list[OnnxNode]:
        return [node for node in graph.nodes if node.op_type == op_type]

    def fold_batch_norm(node: OnnxNode) -> tuple[Array, Array]:
        gain, shift, mean, variance = (weights[name] for name in node.inputs[1:])
        scale = gain / np.sqrt(variance + np.float32(node.attributes["epsilon"]))
        return scale, shift - mean * scale

    *batch_norms, pre_dense_norm, post_dense_norm = map(
        fold_batch_norm, find_nodes("BatchNormalization")
    )
    layers = []
    input_scale = np.full(3, weights[find_nodes("Mul")[0].inputs[1]][0])
    for convolution, (scale, shift), prelu in zip(
        find_nodes("Conv"), batch_norms, find_nodes("PRelu"), strict=True
    ):
        slope = weights[prelu.inputs[1]].ravel()
        steep_mask = slope > 1
        layer = ConvolutionLayer(
            weights[convolution.inputs[1]] * scale[:, None, None, None],
            shift,
            np.divide(1, slope, out=slope.copy(), where=steep_mask),
            convolution.attributes["strides"][0],
            convolution.attributes["group"] > 1,
        ).scale_input(input_scale)
        # PReLU(x, a) = -a * PReLU(-x, 1/a); the factor -a is folded into the next layer.
        layers.append(layer.scale_output(np.where(steep_mask, -1, 1).astype(np.float32)))
        input_scale = np.where(steep_mask, -slope, 1).astype(np.float32)

    first_layer = layers[0]
    offset = 128 - weights[find_nodes("Sub")[0].inputs[1]][0]
    layers[0] = replace(
        first_layer,
        kernel=first_layer.kernel[:, ::-1],
        bias=first_layer.bias + offset * first_layer.kernel.sum((1, 2, 3)),
    )
    dense_weights, bias = (weights[name] for name in find_nodes("Gemm")[0].inputs[1:])
    dense_weights = dense_weights.reshape(len(dense_weights), -1, 7, 7).transpose(0, 2, 3, 1)
    bias = (bias + dense_weights.sum((1, 2)) @ pre_dense_norm[1]) * post_dense_norm[
        0
    ] + post_dense_norm[1]
    dense_weights = (
        dense_weights * (pre_dense_norm[0] * input_scale) * post_dense_norm[0][:, None, None, None]
    )
    return SequentialNetwork(layers, np.ascontiguousarray(dense_weights), bias)
