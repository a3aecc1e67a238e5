"""A bundle's model as one ONNX graph of standard operators, from an aligned face to the scores."""

import json
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeface.bundle.archive import Bundle
from edgeface.bundle.manifest import EMBEDDER_FILE, FLOAT_PATCH_FILE
from edgeface.common.arrays import Array
from edgeface.common.errors import InvalidFileError
from edgeface.model import textons
from edgeface.train.export.model_arrays import METADATA_KEYS, collect_model_arrays
from edgeface.train.export.onnx_heads import add_head
from edgeface.train.networks.graph import OnnxGraphBuilder
from edgeface.vision.network import apply_graph_patch

_OUTPUT_NAME = "scores"


def build_onnx_model(bundle: Bundle) -> bytes:
    """Return the ONNX file for `bundle`. Its metadata maps METADATA_KEYS to JSON values."""
    arrays, builder = collect_model_arrays(bundle.manifest), OnnxGraphBuilder()
    add_node = builder.add_node
    features = (
        _add_texture_embedder(builder, arrays)
        if bundle.manifest.texture
        else _add_network_embedder(builder, bundle.networks)
    )
    embedding = add_node("Div", features, add_node("ReduceL2", features, axes=[1]))
    model = onnx.load_from_string(builder.serialize_model([add_head(builder, embedding, arrays)]))
    graph = model.graph
    graph.node[-1].output[0] = _OUTPUT_NAME
    for declared, name, element_type, shape in (
        (graph.input, builder.input_name, onnx.TensorProto.UINT8, arrays["input_shape"].tolist()),
        (graph.output, _OUTPUT_NAME, onnx.TensorProto.FLOAT, [1, len(arrays["names"])]),
    ):
        declared[0].CopyFrom(helper.make_tensor_value_info(name, element_type, shape))
    model.opset_import.remove(next(opset for opset in model.opset_import if opset.domain))
    helper.set_model_props(model, {key: json.dumps(arrays[key].tolist()) for key in METADATA_KEYS})
    return bytes(model.SerializeToString())


def _add_texture_embedder(builder: OnnxGraphBuilder, arrays: Mapping[str, Array]) -> str:
    """Add `TextonHistogram`, the selection and the projection from `arrays` to `builder`."""
    add_node = builder.add_node

    def add_separable_filter(row_matrix: Array, tensor: str, column_matrix: Array) -> str:
        return add_node("MatMul", add_node("MatMul", row_matrix, tensor), column_matrix.mT)

    pixels = builder.add_float_cast(builder.input_name)
    log_brightness = add_node("Log", add_node("Add", pixels, textons.BRIGHTNESS_OFFSET))
    planes = []
    for scale, filters in enumerate(arrays["filters"]):
        side, stride = len(filters), textons.get_patch_stride(scale)
        rows, columns = (
            textons.build_downsampling_matrix(scale, side // 2, length)
            for length in arrays["input_shape"][1:].tolist()
        )
        # Process the face's left half and mirrored right half as a batch of two images.
        halves = np.stack([columns, columns[::-1]])[:, None, : len(columns) // 2 + side // 2]
        rows, halves = rows[stride - 1 :], halves[:, :, stride - 1 :]
        responses = add_node(
            "Conv",
            add_separable_filter(rows, log_brightness, halves),
            filters.transpose(2, 0, 1)[:, None],
            strides=[stride, stride],
        )
        height, width = ((length - side) // stride + 1 for length in (len(rows), halves.shape[2]))
        local_magnitude = add_separable_filter(
            textons.build_local_mean_matrix(height),
            add_node("ReduceMean", add_node("Abs", responses), axes=[1]),
            textons.build_local_mean_matrix(width),
        )
        responses = add_node(
            "Div", responses, add_node("Add", local_magnitude, textons.MAGNITUDE_OFFSET)
        )
        signed = add_node("Concat", responses, add_node("Neg", responses), axis=1)
        row_count, column_count = arrays["grid_shape"].tolist()
        pooled = add_separable_filter(
            textons.build_pooling_matrix(row_count, height),
            add_node("Relu", add_node("Sub", signed, textons.RECTIFIER_THRESHOLD)),
            textons.build_pooling_matrix(column_count, width),
        )
        planes.append(add_node("Sqrt", pooled))
    summed = add_node("ReduceSum", add_node("Concat", *planes, axis=1), np.array([0], np.int64))
    selected = add_node("Gather", add_node("Flatten", summed), arrays["selected_indices"], axis=1)
    return add_node("Gemm", selected, arrays["projection"], arrays["projection_offset"])


def _add_network_embedder(builder: OnnxGraphBuilder, networks: Mapping[str, bytes]) -> str:
    """Copy the float embedder in `networks` to `builder`, with standard four-bit operators."""
    content = networks[EMBEDDER_FILE]
    if FLOAT_PATCH_FILE in networks:
        content = apply_graph_patch(content, networks[FLOAT_PATCH_FILE])
    graph, add_node = onnx.load_from_string(content).graph, builder.add_node
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    names = {graph.input[0].name: builder.input_name, "": ""}
    for node in graph.node:
        attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
        if node.op_type == "MatMulNBits":
            packed, scale = constants[node.input[1]], constants[node.input[2]]
            nibbles = np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:2], -1)
            levels = builder.add_float_cast(nibbles.astype(np.int8) - np.int8(8))
            weights = add_node("Mul", levels, scale.reshape(*packed.shape[:2], 1))
            output = add_node("Gemm", names[node.input[0]], add_node("Flatten", weights), transB=1)
        elif node.domain:
            raise InvalidFileError(
                f"this bundle's embedder has no variant without the operator {node.op_type}; "
                "train again",
                operator=node.op_type,
            )
        else:
            inputs = (names[name] if name in names else constants[name] for name in node.input)
            output = add_node(node.op_type, *inputs, **attributes)
        names[node.output[0]] = output
    return names[graph.output[0].name]
