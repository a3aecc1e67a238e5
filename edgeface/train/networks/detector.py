"""Rewrites YuNet for any image size, with its four heads merged into one."""

import numpy as np

from edgeface.train.networks.graph import OnnxGraphBuilder, OnnxNode, parse_onnx_graph
from edgeface.vision.yunet import STRIDES

_HEADS = ("obj", "cls", "bbox", "kps")


def rewrite_detector(content: bytes) -> bytes:
    """Return the optimised form of the YuNet ONNX file `content`, with one output per stride."""
    graph = parse_onnx_graph(content)
    weights = graph.weights
    nodes_by_output = {node.output: node for node in graph.nodes}
    builder = OnnxGraphBuilder()
    tensors_by_name = {graph.input_name: builder.add_planar_input()}

    def build_tensor(name: str) -> str:
        if name not in tensors_by_name:
            node = nodes_by_output[name]
            inputs = [
                weights[input_name] if input_name in weights else build_tensor(input_name)
                for input_name in node.inputs
            ]
            if node.op_type == "Resize":
                inputs[1] = ""
            tensors_by_name[name] = builder.add_node(node.op_type, *inputs, **node.attributes)
        return tensors_by_name[name]

    def find_last_convolution(name: str) -> OnnxNode:
        node = nodes_by_output[name]
        return node if node.op_type == "Conv" else find_last_convolution(node.inputs[0])

    outputs = []
    for stride in STRIDES:
        spatial_nodes = [find_last_convolution(f"{head}_{stride}") for head in _HEADS]
        pointwise_nodes = [nodes_by_output[node.inputs[0]] for node in spatial_nodes]
        tensor = build_tensor(pointwise_nodes[0].inputs[0])
        for nodes, attributes in (
            (pointwise_nodes, {}),
            (spatial_nodes, {"group": 16, "pads": [1] * 4}),
        ):
            merged_weights = (
                np.concatenate([weights[node.inputs[input_index]] for node in nodes])
                for input_index in (1, 2)
            )
            tensor = builder.add_node("Conv", tensor, *merged_weights, **attributes)
        cells = builder.add_node("Transpose", tensor, perm=[0, 2, 3, 1])
        outputs.append(builder.add_node("Reshape", cells, np.array([-1, 16], np.int64)))
    return builder.serialize_model(outputs)
