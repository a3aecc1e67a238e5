"""Rewrites the MiniFASNets with a fusable PReLU and channel counts padded for SIMD."""

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.networks.graph import OnnxGraphBuilder, parse_onnx_graph
from edgeface.vision.liveness import CROP_SIZE_PIXELS

_SIMD_LANE_COUNT = 16


def rewrite_liveness(content: bytes) -> bytes:
    """Return the optimised form of the MiniFASNet ONNX file `content`, with a softmax output."""
    graph = parse_onnx_graph(content)
    weights = graph.weights
    builder = OnnxGraphBuilder()
    tensors_by_name = {graph.input_name: builder.add_planar_input()}
    for node in graph.nodes:
        tensor = tensors_by_name[node.inputs[0]]
        if node.op_type == "Conv":
            kernel, bias = (_pad_to_lane_count(weights[name], 0) for name in node.inputs[1:])
            attributes = dict(node.attributes)
            if attributes["group"] > 1:
                attributes["group"] = len(kernel)
            elif node.inputs[0] != graph.input_name:
                kernel = _pad_to_lane_count(kernel, 1)
            kernel_tensor = builder.add_float_cast(kernel.astype(np.float16))
            tensor = builder.add_node("Conv", tensor, kernel_tensor, bias, **attributes)
        elif node.op_type == "PRelu":
            tensor = builder.add_prelu(tensor, _pad_to_lane_count(weights[node.inputs[1]], 0))
        else:
            other_inputs = (
                weights[name] if name in weights else tensors_by_name[name]
                for name in node.inputs[1:]
            )
            tensor = builder.add_node(node.op_type, tensor, *other_inputs, **node.attributes)
        tensors_by_name[node.output] = tensor
    return builder.serialize_model([builder.add_node("Softmax", tensor)], CROP_SIZE_PIXELS)


def _pad_to_lane_count(weights: Array, axis: int) -> Array:
    pad_widths = [
        (0, -length % _SIMD_LANE_COUNT if index == axis else 0)
        for index, length in enumerate(weights.shape)
    ]
    return np.pad(weights, pad_widths)
