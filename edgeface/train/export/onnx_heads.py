"""The ONNX nodes from a unit embedding to each person's score, for each type of head."""

from collections.abc import Mapping

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.networks.graph import OnnxGraphBuilder


def add_head(builder: OnnxGraphBuilder, embedding: str, arrays: Mapping[str, Array]) -> str:
    """Add the head in `arrays`, from `collect_model_arrays`, and return the scores' tensor name."""
    if "templates" in arrays:
        return _add_templates(builder, embedding, arrays)
    add_scores = _add_kernel_sums if "vectors" in arrays else _add_neighbor_similarities
    scores = builder.add_node("Add", add_scores(builder, embedding, arrays), arrays["bias"])
    return builder.add_node("Min", scores, np.float32(1))


def _add_kernel_sums(builder: OnnxGraphBuilder, embedding: str, arrays: Mapping[str, Array]) -> str:
    add_node, vectors, width = builder.add_node, arrays["vectors"], arrays["width"]
    exponents = add_node(
        "Gemm", embedding, 2 * vectors / width, -(1 + np.vecdot(vectors, vectors)) / width, transB=1
    )
    kernels = add_node("Gather", add_node("Exp", exponents), arrays["terms"], axis=1)
    products = add_node("Mul", kernels, arrays["weights"])
    return add_node("ReduceSum", products, np.array([2], np.int64), keepdims=0)


def _add_templates(builder: OnnxGraphBuilder, embedding: str, arrays: Mapping[str, Array]) -> str:
    add_node, owners = builder.add_node, arrays["owners"]
    scores = add_node("Gemm", embedding, arrays["templates"], arrays["template_offsets"], transB=1)
    # `rows` has each person's template indices, padded to equal length by cyclic repetition.
    counts = np.bincount(owners)[:, None]
    slots = np.cumsum(counts, axis=0) - counts + np.arange(counts.max()) % counts
    rows = np.argsort(owners, kind="stable")[slots].astype(np.int64)
    return add_node("ReduceMax", add_node("Gather", scores, rows, axis=1), axes=[2], keepdims=0)


def _add_neighbor_similarities(
    builder: OnnxGraphBuilder, embedding: str, arrays: Mapping[str, Array]
) -> str:
    """Add the ONNX equivalent of `compute_similarities`, multiplied by `arrays["gain"]`."""
    add_node = builder.add_node
    if "parent_indices" in arrays:
        distances = _add_evolution(builder, embedding, arrays)
    else:
        distances = _add_squared_distances(builder, arrays["populations"], embedding)
    min_distances = add_node("Transpose", add_node("ReduceMin", distances, axes=[1]))
    similarities = add_node("Sub", np.float32(1), add_node("Mul", min_distances, np.float32(0.5)))
    return add_node("Mul", similarities, arrays["gain"])


def _add_squared_distances(builder: OnnxGraphBuilder, populations: str | Array, probe: str) -> str:
    differences = builder.add_node("Sub", populations, probe)
    return builder.add_node("ReduceSumSquare", differences, axes=[2], keepdims=0)


def _add_evolution(builder: OnnxGraphBuilder, embedding: str, arrays: Mapping[str, Array]) -> str:
    """Unroll `evolve_populations`, and return the last generation's squared distances."""
    add_node, (low, step) = builder.add_node, arrays["quantization"]
    codes = np.rint((arrays["populations"] - low) / step).astype(np.uint8)
    probe = add_node("Div", add_node("Sub", embedding, low), step)
    population, size = builder.add_float_cast(codes), codes.shape[1]
    for parent_indices, crossover_mask, mutation_mask in zip(
        arrays["parent_indices"], arrays["crossover_masks"], arrays["mutation_masks"], strict=True
    ):
        offspring = add_node(
            "Where",
            np.repeat(crossover_mask > 0, 2, axis=0),
            add_node("Gather", population, parent_indices[np.arange(size) ^ 1], axis=1),
            add_node("Gather", population, parent_indices, axis=1),
        )
        # Opset 17 has no XOR on integers: add each mutated bit, or subtract it if it is set.
        bit_values = mutation_mask.astype(np.float32)
        shifted = add_node("Floor", add_node("Div", offspring, np.maximum(bit_values, 1)))
        bits = add_node("Mod", shifted, np.float32(2), fmod=1)
        offspring = add_node(
            "Sub", add_node("Add", offspring, bit_values), add_node("Mul", bits, 2 * bit_values)
        )
        candidates = add_node("Concat", population, offspring, axis=1)
        distances = _add_squared_distances(builder, candidates, probe)
        population = add_node("MatMul", _add_survivor_matrix(builder, distances, size), candidates)
    return add_node("Mul", _add_squared_distances(builder, population, probe), step * step)


def _add_survivor_matrix(builder: OnnxGraphBuilder, distances: str, size: int) -> str:
    """Add a stable sort of 2 * `size` `distances`, as one-hot rows for the `size` smallest."""
    add_node = builder.add_node
    rows, columns = (
        add_node("Unsqueeze", distances, np.array([axis], np.int64)) for axis in (2, 1)
    )
    is_earlier = np.triu(np.ones((2 * size, 2 * size), bool), 1)
    precedes = add_node(
        "Or",
        add_node("Less", rows, columns),
        add_node("And", add_node("Equal", rows, columns), is_earlier),
    )
    ranks = add_node("ReduceSum", builder.add_float_cast(precedes), np.array([1], np.int64))
    is_selected = add_node("Equal", ranks, np.arange(size, dtype=np.float32)[:, None])
    return builder.add_float_cast(is_selected)
