"""Channel pruning of SFace, with least-squares reconstruction of the next layer's output."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from edgeface.common.arrays import Array
from edgeface.train.networks.quantization_plan import LayerProfile, NetworkProfile
from edgeface.train.networks.sface import ConvolutionLayer, SequentialNetwork


def prune_channels(
    network: SequentialNetwork, profile: NetworkProfile, pruned_counts: Sequence[int]
) -> tuple[SequentialNetwork, list[LayerProfile]]:
    """Return `network` without `pruned_counts` channels, and the profiles of its layers."""
    layers, profiles = list(network.layers), list(profile.layers)
    for prunable, pruned_count in zip(profile.prunable_layers, pruned_counts, strict=False):
        if not pruned_count:
            continue
        index, kept_channels = prunable.index, np.sort(prunable.removal_order[pruned_count:])
        layers[index] = _refit_layer(layers[index], prunable.packed_gram, kept_channels)
        # A channel is produced by a full convolution, and then passes through a depthwise one.
        for producer_index in (index - 2, index - 1):
            layer, layer_profile = layers[producer_index], profiles[producer_index]
            layers[producer_index] = replace(
                layer,
                kernel=layer.kernel[kept_channels],
                bias=layer.bias[kept_channels],
                slope=layer.slope[kept_channels],
            )
            profiles[producer_index] = structs.replace(
                layer_profile,
                scales=layer_profile.scales[kept_channels],
                mean=layer_profile.mean[kept_channels],
                weight_steps=layer_profile.weight_steps[kept_channels],
            )
    return replace(network, layers=layers), profiles


def _refit_layer(
    layer: ConvolutionLayer, packed_gram: Array, kept_channels: Array
) -> ConvolutionLayer:
    """Return the pointwise layer on `kept_channels` that best reproduces `layer`'s output."""
    weights = np.column_stack([layer.kernel[:, :, 0, 0], layer.bias])
    gram = np.zeros((weights.shape[1],) * 2)
    gram[np.triu_indices(len(gram))] = packed_gram
    gram += np.triu(gram, 1).T
    rows = [*kept_channels.tolist(), len(gram) - 1]
    refitted = np.linalg.solve(gram[rows][:, rows], gram[rows] @ weights.T).T.astype(np.float32)
    return replace(layer, kernel=refitted[:, :-1, None, None], bias=refitted[:, -1])
