"""Measure SFace's activations, and the cosine loss and size of each way to compress it.

    python -m tools.derive_network_profile DATA

Reads the half of DATA/groups that the protocols do not score. Writes
edgeface/train/statistics/network.zip: moments over hundreds of faces, and channel indices. It holds
no face and no weight. Run tools.derive_population afterwards.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from edgeface.bundle.archive import compute_network_bytes
from edgeface.bundle.embedder_selection import FREQUENCY_COUNT
from edgeface.bundle.manifest import EMBEDDER_FILE, FLOAT_PATCH_FILE
from edgeface.model.stages import L2Normalization
from edgeface.train.networks import sources
from edgeface.train.networks.dense_layer import (
    build_dct_basis,
    quantize_dense_layer,
    transform_dense_weights,
)
from edgeface.train.networks.detector import rewrite_detector
from edgeface.train.networks.embedder import EmbedderBuilder
from edgeface.train.networks.graph import OnnxGraphBuilder
from edgeface.train.networks.quantization_plan import (
    CHANNEL_MULTIPLE,
    DENSE_STEPS,
    WEIGHT_STEPS,
    FeatureMapProfile,
    LayerProfile,
    NetworkProfile,
    QuantizationPlan,
)
from edgeface.train.networks.sface import parse_sface
from edgeface.train.statistics import get_statistics_path, save_statistics
from edgeface.vision.alignment import (
    COLOUR_CROP_PIXELS,
    REFERENCE_LANDMARKS,
    estimate_similarity_transform,
    warp_affine,
)
from edgeface.vision.image import read_photo, walk_files
from edgeface.vision.network import OnnxNetwork
from edgeface.vision.yunet import YuNetDetector
from tools.network_gradients import compute_weight_gradients
from tools.network_sensitivity import compute_weight_steps, fit_prunable_layer

RANGE_FACE_COUNT, GRADIENT_FACE_COUNT, VALIDATION_FACE_COUNT = 200, 500, 50
MIN_SAMPLES_PER_FACE = 49
# Later layers save less time for the same loss, and their Gram matrices are four times as large.
PRUNABLE_LAYER_INDICES = (2, 4, 6, 8, 10)
BORDER_MODES = (cv2.BORDER_REFLECT, cv2.BORDER_REPLICATE, cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT)


def generate_augmented_crops(data_directory, rng):
    """Yield aligned crops with random borders, desaturation, sharpening, size, gain and noise.

    The augmentation compensates for UTKFace's photos, which are tightly cropped and mostly bright.
    """
    detector = YuNetDetector(rewrite_detector(sources.fetch_network(sources.YUNET)))
    crop_size = (COLOUR_CROP_PIXELS, COLOUR_CROP_PIXELS)
    for path in rng.permutation(list(walk_files(data_directory / "groups"))[::2]):
        pixels = read_photo(path).pixels
        for face in detector.detect_faces(pixels)[:1]:
            matrix = estimate_similarity_transform(face.landmarks, REFERENCE_LANDMARKS)
            crop = warp_affine(pixels, matrix, crop_size, int(rng.choice(BORDER_MODES))).astype("f")
            if rng.random() < 0.2:
                crop = np.repeat(crop.mean(axis=2, keepdims=True), 3, axis=2)
            crop += rng.choice([0, 0, 1, 2]) * (crop - cv2.GaussianBlur(crop, (0, 0), 1.5))
            scale = float(rng.choice([1, 1, 0.7, 0.45]))
            crop = cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            crop = crop * rng.uniform(0.5, 1.3) + rng.normal(0, rng.choice([0, 2, 4]), crop.shape)
            yield cv2.resize(crop, crop_size).clip(0, 255).astype(np.uint8)


def sample_activations(chain, crops, rng):
    """Return each layer's output before PReLU, with shape (samples, channels)."""
    builder = OnnxGraphBuilder()
    tensor, outputs = builder.add_node("Sub", builder.add_planar_input(), np.float32(128)), []
    for layer in chain.layers:
        outputs.append(
            builder.add_node(
                "Conv", tensor, layer.kernel, layer.bias, **layer.convolution_attributes
            )
        )
        tensor = builder.add_prelu(outputs[-1], layer.slope)
    network = OnnxNetwork(builder.serialize_model(outputs, COLOUR_CROP_PIXELS))
    samples = [[] for _ in outputs]
    for crop in crops:
        for layer_samples, output in zip(samples, network(crop[None]), strict=True):
            activations = output[0].reshape(output.shape[1], -1).T
            sample_count = max(MIN_SAMPLES_PER_FACE, len(activations) // 25)
            layer_samples.append(
                activations[rng.choice(len(activations), sample_count, replace=False)]
            )
    return [np.concatenate(layer_samples) for layer_samples in samples]


def fit_layer_profile(samples, slope):
    """Grid-search the zero point and step sizes that minimise squared error after PReLU."""
    exact_output = np.maximum(samples, slope * samples)
    best = (np.inf, None, None)
    for zero_point in (48, 72, 96, 120, 144):
        steps = samples.std(axis=0) * np.geomspace(0.012, 0.11, 14, dtype=np.float32)[:, None]
        errors = []
        for step in steps:
            linear = np.clip(np.round(samples / step), -zero_point, 255 - zero_point)
            rounded = np.minimum(np.maximum(linear, np.round(slope * linear)), 255 - zero_point)
            errors.append(np.square(rounded * step - exact_output).mean(axis=0))
        total_error = (np.min(errors, axis=0) / exact_output.var(axis=0)).sum()
        if total_error < best[0]:
            best = (
                total_error,
                zero_point,
                np.take_along_axis(steps, np.argmin(errors, 0)[None], 0)[0],
            )
    # 10% headroom for activations outside the sampled range.
    return LayerProfile(
        best[2] * np.float32(1.1), best[1], exact_output.mean(axis=0), np.zeros_like(slope), 0.0
    )


def fit_feature_map_profile(chain, feature_maps):
    """Return the statistics of the DCT coefficients of `feature_maps`."""
    coefficients = build_dct_basis() @ feature_maps.reshape(len(feature_maps), FREQUENCY_COUNT, -1)
    mean, variances = coefficients.mean(axis=0), coefficients.var(axis=0)
    # Frequencies x faces x outputs: the part of each embedding that each frequency contributes.
    parts = coefficients.transpose(1, 0, 2) @ transform_dense_weights(chain).transpose(1, 2, 0)
    norms = np.linalg.norm(parts.sum(axis=0) + chain.dense_bias, axis=1, keepdims=True)
    deviations = ((parts - parts.mean(axis=1, keepdims=True)) / norms).reshape(FREQUENCY_COUNT, -1)
    return FeatureMapProfile(
        mean.astype(np.float16),
        np.sqrt(variances.mean(axis=1) / variances.mean()),
        np.sqrt(variances.mean(axis=0)),
        deviations @ deviations.T / len(feature_maps) / 2,
    )


def fit_network_profile(chain, crops, rng):
    """Return the profile of `chain` with its moments, and with only estimated pruning losses."""
    samples = sample_activations(chain, crops[:RANGE_FACE_COUNT], rng)
    layers = [
        fit_layer_profile(layer_samples, layer.slope)
        for layer_samples, layer in zip(samples, chain.layers, strict=True)
    ]
    feature_maps, sensitivities = [], {}
    gradients = {index: [] for index in PRUNABLE_LAYER_INDICES}
    for crop in crops:
        feature_map, gradients_by_index = compute_weight_gradients(chain, crop, rng)
        feature_maps.append(feature_map)
        for index, gradient in gradients_by_index.items():
            if index in gradients:
                gradients[index].append(gradient)
            # Bias correction cancels a weight error's effect on the mean input.
            centred = gradient[:, :-1] - gradient[:, -1:] * layers[index - 1].mean
            squares = np.square(centred / layers[index - 1].scales).mean(axis=1) / len(crops)
            sensitivities[index] = sensitivities.get(index, 0) + squares * layers[index].scales ** 2
    for index, sensitivity in sensitivities.items():
        layers[index] = replace(layers[index], weight_steps=compute_weight_steps(sensitivity))
    return NetworkProfile(
        layers,
        [
            fit_prunable_layer(index, chain.layers[index], np.array(gradients[index]))
            for index in gradients
        ],
        fit_feature_map_profile(chain, np.array(feature_maps)),
        dense_loss=[],
        dense_bytes=[],
        frequency_shares=np.empty(0),
        weight_loss=[],
        convolution_bytes=[],
    )


def measure_losses(chain, profile, crops):
    """Return `profile` with the cosine loss of each option, measured on `crops`."""
    layer_count = len(chain.layers)
    exact_plan = QuantizationPlan((False,) * layer_count, None)

    def compute_embeddings(**changes):
        builder = EmbedderBuilder(chain, replace(exact_plan, **changes), profile)
        network = OnnxNetwork(builder.build_model())
        return L2Normalization()(np.array([network(crop[None])[0] for crop in crops]))

    reference_embeddings = compute_embeddings()

    def compute_loss(**changes):
        return float(1 - np.vecdot(compute_embeddings(**changes), reference_embeddings).mean())

    int8_losses = [
        compute_loss(int8=(True,) * layer_count, weight_step=step) for step in WEIGHT_STEPS
    ]
    layer_losses = np.array(
        [compute_loss(int8=tuple(row.tolist())) for row in np.eye(layer_count, dtype=bool)]
    )
    # Each single-layer loss includes input quantisation, so scale them to sum to the total loss.
    layer_losses *= int8_losses[0] / layer_losses.sum()
    prunable_layers = []
    for position, prunable in enumerate(profile.prunable_layers):
        # The estimates are in-sample, so scale them to the loss at about a quarter of the channels.
        level = len(prunable.losses) // 2
        loss = compute_loss(pruned_counts=(0,) * position + (level * CHANNEL_MULTIPLE,))
        losses = [estimate * loss / prunable.losses[level] for estimate in prunable.losses]
        prunable_layers.append(replace(prunable, losses=losses))
    return replace(
        profile,
        layers=[
            replace(layer, int8_loss=float(loss))
            for layer, loss in zip(profile.layers, layer_losses, strict=True)
        ],
        prunable_layers=prunable_layers,
        dense_loss=[compute_loss(dense_step=step) for step in DENSE_STEPS],
        weight_loss=np.maximum.accumulate(np.subtract(int8_losses, int8_losses[0])).tolist(),
    )


def measure_sizes(chain, profile):
    """Return `profile` with the compressed size of each option."""
    dense_bytes, frequency_shares = [], []
    for step in DENSE_STEPS:
        dense_layer = quantize_dense_layer(
            chain, profile.feature_map, step, list(range(FREQUENCY_COUNT))
        )
        parts = np.split(dense_layer.packed_weights, FREQUENCY_COUNT, axis=1)
        sizes = np.array([compute_network_bytes({EMBEDDER_FILE: part.tobytes()}) for part in parts])
        frequency_shares.append(sizes / sizes.sum())
        dense_bytes.append(
            compute_network_bytes({EMBEDDER_FILE: dense_layer.packed_weights.tobytes()})
        )
    convolution_bytes = []
    for step in WEIGHT_STEPS:
        plan = QuantizationPlan((True,) * len(chain.layers), DENSE_STEPS[0], step)
        graph, patch = EmbedderBuilder(chain, plan, profile).build_model_with_float_patch()
        total_bytes = compute_network_bytes({EMBEDDER_FILE: graph, FLOAT_PATCH_FILE: patch})
        convolution_bytes.append(total_bytes - dense_bytes[0])
    return replace(
        profile,
        dense_bytes=dense_bytes,
        frequency_shares=np.array(frequency_shares),
        convolution_bytes=convolution_bytes,
    )


def main(data_directory):
    """Derive the network profile from `data_directory`, and save it."""
    rng = np.random.default_rng(0)
    chain = parse_sface(sources.fetch_network(sources.SFACE))
    crop_generator = generate_augmented_crops(data_directory, rng)
    crops, validation_crops = (
        [next(crop_generator) for _ in range(count)]
        for count in (GRADIENT_FACE_COUNT, VALIDATION_FACE_COUNT)
    )
    profile = measure_losses(chain, fit_network_profile(chain, crops, rng), validation_crops)
    save_statistics(get_statistics_path("network"), measure_sizes(chain, profile))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
