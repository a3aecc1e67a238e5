"""Parses ONNX files into numpy arrays, and builds new ONNX graphs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeface.common.arrays import Array

# Pinned: onnxruntime rejects the default versions of newer onnx releases.
_OPSETS = {"": 17, "com.microsoft": 1}
_IR_VERSION = 8


@dataclass(frozen=True)
class OnnxNode:
    """An ONNX node with a single output."""

    op_type: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


@dataclass(frozen=True)
class OnnxGraph:
    """A parsed ONNX graph: its nodes in topological order and its weights by name."""

    nodes: list[OnnxNode]
    weights: dict[str, Array]
    input_name: str


def parse_onnx_graph(content: bytes) -> OnnxGraph:
    """Parse the ONNX file `content`, dequantising its block-quantised weights to float."""
    graph = onnx.load_from_string(content).graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for proto in graph.node:
        attributes = {
            attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute
        }
        node = OnnxNode(proto.op_type, list(proto.input), proto.output[0], attributes)
        if node.op_type == "DequantizeLinear":
            weights[node.output] = _dequantize_blocks(
                node, *(weights[name] for name in node.inputs)
            )
        elif node.op_type == "Reshape" and node.inputs[0] in weights:
            weights[node.output] = weights[node.inputs[0]].reshape(weights[node.inputs[1]])
        else:
            nodes.append(node)
    return OnnxGraph(nodes, weights, graph.input[0].name)


def _dequantize_blocks(node: OnnxNode, values: Array, scale: Array, zero_point: Array) -> Array:
    axis = node.attributes["axis"]
    block_indices = np.arange(values.shape[axis]) // node.attributes["block_size"]
    return np.asarray(
        (values.astype(np.float32) - zero_point.take(block_indices, axis))
        * scale.take(block_indices, axis)
    )


def dequantize_model(content: bytes) -> bytes:
    """Return the ONNX file `content` with float weights, so that OpenCV can run it."""
    parsed_graph = parse_onnx_graph(content)
    graph = onnx.load_from_string(content).graph
    used_names = {name for node in parsed_graph.nodes for name in node.inputs}
    float_graph = helper.make_graph(
        [node for node in graph.node if node.output[0] not in parsed_graph.weights],
        "published",
        graph.input[:1],
        graph.output,
        [
            numpy_helper.from_array(weights, name)
            for name, weights in parsed_graph.weights.items()
            if name in used_names
        ],
    )
    return _serialize_graph(float_graph, {"": 13})


def quantize_rows(weights: Array, max_magnitude: int = 127) -> tuple[Array, Array]:
    """Quantise `weights` to int8 within ±`max_magnitude`. Return the values and per-row scales."""
    axes = tuple(range(1, weights.ndim))
    scale = np.maximum(np.abs(weights).max(axis=axes, keepdims=True), 1e-12) / max_magnitude
    return np.round(weights / scale).astype(np.int8), scale.astype(np.float32)


class OnnxGraphBuilder:
    """Builds a graph whose only input is a BGR image: uint8, 1 x height x width x 3."""

    input_name = "pixels"

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def add_node(self, op_type: str, *inputs: str | Array | np.generic, **attributes: Any) -> str:
        """Add a node and return its output name. `op_type` is "Operator" or "domain.Operator"."""
        domain, _, op_type = op_type.rpartition(".")
        names = [
            node_input if isinstance(node_input, str) else self._add_constant(node_input)
            for node_input in inputs
        ]
        output = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, names, [output], domain=domain, **attributes))
        return output

    def add_planar_input(self) -> str:
        """Add nodes that convert the input to float NCHW, and return the output name."""
        planes = self.add_node("Transpose", self.input_name, perm=[0, 3, 1, 2])
        return self.add_node("Cast", planes, to=onnx.TensorProto.FLOAT)

    def add_float_cast(self, weights: Array | str) -> str:
        """Store `weights` as a constant of their own dtype, and add a Cast node to float32."""
        return self.add_node("Cast", weights, to=onnx.TensorProto.FLOAT)

    def add_prelu(self, tensor: str, slope: Array, gain: Array | float = 1.0) -> str:
        """Add PReLU of `tensor`, scaled by `gain`, as `slope` * x + (1 - `slope`) * relu(x).

        onnxruntime fuses this form without layout conversions.
        """
        slope, channel_count = slope.reshape(-1, 1, 1, 1).astype(np.float32), slope.size
        relu_gain = gain * (1 - slope)
        if (slope <= 1).all():
            rectified = self.add_node(
                "Relu", self.add_node("Conv", tensor, relu_gain, group=channel_count)
            )
        else:
            rectified = self.add_node(
                "Conv", self.add_node("Relu", tensor), relu_gain, group=channel_count
            )
        return self.add_node(
            "Add", self.add_node("Conv", tensor, gain * slope, group=channel_count), rectified
        )

    def extract_shared_constants(self, other: OnnxGraphBuilder) -> bytes:
        """Remove the constants shared by `self` and `other`; return them as a serialised model.

        Concatenated protobuf messages merge, so the result followed by either graph's bytes is a
        complete model.
        """
        names = [name for name in self._constants if other._constants.pop(name, None) is not None]
        graph = onnx.GraphProto(initializer=map(self._constants.pop, names))
        return bytes(onnx.ModelProto(graph=graph).SerializeToString())

    def serialize_model(self, outputs: Sequence[str], side_pixels: int | None = None) -> bytes:
        """Return the serialised ONNX model, with the tensors named in `outputs` as its outputs.

        The input's height and width are `side_pixels`, or dynamic if `side_pixels` is None.
        """
        shape = [1, side_pixels or "height", side_pixels or "width", 3]
        graph = helper.make_graph(
            self._nodes,
            "edgeface",
            [helper.make_tensor_value_info(self.input_name, onnx.TensorProto.UINT8, shape)],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
            list(self._constants.values()),
        )
        return _serialize_graph(graph, _OPSETS)

    def _add_constant(self, value: Array | np.generic) -> str:
        """Add `value` as a constant named by its content hash, which deduplicates constants."""
        tensor = numpy_helper.from_array(np.asarray(value))
        tensor.name = hashlib.sha256(tensor.SerializeToString()).hexdigest()[:12]
        self._constants[tensor.name] = tensor
        return str(tensor.name)


def _serialize_graph(graph: onnx.GraphProto, opsets: dict[str, int]) -> bytes:
    opset_imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    model = helper.make_model(graph, opset_imports=opset_imports, ir_version=_IR_VERSION)
    return bytes(model.SerializeToString())
