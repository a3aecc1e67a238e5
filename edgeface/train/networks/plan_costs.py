"""Estimates the time, size and cosine loss of quantisation plans, encoded as bit strings.

Estimates come from fixed tables, not from timing, so that a search depends only on its seed.
"""

import itertools

import numpy as np

from edgeface.bundle.embedder_selection import FREQUENCY_COUNT
from edgeface.common.arrays import Array
from edgeface.search.bits import decode_bit_fields
from edgeface.train.networks.quantization_plan import (
    CHANNEL_MULTIPLE,
    DENSE_STEPS,
    WEIGHT_STEPS,
    NetworkProfile,
    QuantizationPlan,
)
from edgeface.train.networks.sface import SequentialNetwork
from edgeface.vision.alignment import COLOUR_CROP_PIXELS

# Nanoseconds per multiply-add of a non-depthwise kernel, and per layer output including PReLU,
# on a processor without int8 dot-product instructions.
_FLOAT_NANOSECONDS, _INT8_NANOSECONDS = (0.02, 0.85), (0.0098, 0.7)
_CONVERSION_NANOSECONDS = 0.4  # per value converted between int8 and float layers
_FREQUENCY_NANOSECONDS = 7000
_FREQUENCY_COUNTS = (49, 46, 43, 40, 37, 34, 31, 28)
_FIELD_BITS = 3


class PlanCostModel:
    """Decodes chromosomes into `QuantizationPlan`s, and estimates their time, size and loss.

    A chromosome has one int8 bit per layer, then fields of `_FIELD_BITS` bits: the dense step, the
    weight step, the frequency count, and the pruning of each prunable layer.
    """

    def __init__(self, network: SequentialNetwork, profile: NetworkProfile) -> None:
        self._layers, self._profile = network.layers, profile
        self._choice_counts = np.array(
            [len(DENSE_STEPS), len(WEIGHT_STEPS), len(_FREQUENCY_COUNTS)]
            + [len(prunable.losses) for prunable in profile.prunable_layers]
        )
        self.bit_count = len(self._layers) + _FIELD_BITS * len(self._choice_counts)
        # For each count in `_FREQUENCY_COUNTS`, keep the frequencies with the highest removal loss.
        ranks = (-profile.feature_map.loss_gram.diagonal()).argsort().argsort()
        self._frequency_masks = ranks < np.array(_FREQUENCY_COUNTS)[:, None]

    def list_unpruned_chromosomes(self) -> Array:
        """Return every unpruned chromosome that has only int8 or only float layers."""
        field_bits = np.array(list(itertools.product((False, True), repeat=3 * _FIELD_BITS)))
        chromosomes = np.zeros((2, len(field_bits), self.bit_count), bool)
        chromosomes[0, :, : len(self._layers)] = True
        chromosomes[..., len(self._layers) :][..., : field_bits.shape[1]] = field_bits
        return chromosomes.reshape(-1, self.bit_count)

    def get_frequency_masks(self, chromosomes: Array) -> Array:
        """Return one boolean mask of the selected DCT frequencies per row of `chromosomes`."""
        return np.asarray(self._frequency_masks[self._decode_fields(chromosomes)[1][2]])

    def decode_plan(self, chromosome: Array, frequency_mask: Array) -> QuantizationPlan:
        """Return the plan of `chromosome`, with the frequencies in `frequency_mask`."""
        int8_mask, choices = self._decode_fields(chromosome[None])
        dense_index, weight_index, _, *pruning_levels = choices[:, 0].tolist()
        return QuantizationPlan(
            tuple(int8_mask[0].tolist()),
            DENSE_STEPS[dense_index],
            WEIGHT_STEPS[weight_index],
            tuple(level * CHANNEL_MULTIPLE for level in pruning_levels),
            tuple(np.arange(FREQUENCY_COUNT)[frequency_mask].tolist()),
        )

    def estimate_losses(self, chromosomes: Array, frequency_masks: Array) -> Array:
        """Return each plan's cosine loss (1 - cosine similarity to the published network)."""
        profile = self._profile
        int8_mask, (dense_index, weight_index, _, *pruning_levels) = self._decode_fields(
            chromosomes
        )
        return np.asarray(
            int8_mask @ np.array([layer.int8_loss for layer in profile.layers])
            + np.take(profile.dense_loss, dense_index)
            + np.take(profile.weight_loss, weight_index)
            + np.vecdot(~frequency_masks @ profile.feature_map.loss_gram, ~frequency_masks)
            + sum(
                np.take(prunable.losses, levels)
                for prunable, levels in zip(profile.prunable_layers, pruning_levels, strict=True)
            )
        )

    def estimate_bytes(self, chromosomes: Array, frequency_masks: Array) -> Array:
        """Return the compressed size of each plan's embedder and float patch, before pruning."""
        dense_index, weight_index = self._decode_fields(chromosomes)[1][:2]
        dense_shares = np.vecdot(self._profile.frequency_shares[dense_index], frequency_masks)
        return np.asarray(
            np.take(self._profile.convolution_bytes, weight_index)
            + np.take(self._profile.dense_bytes, dense_index) * dense_shares
        )

    def estimate_milliseconds(self, chromosomes: Array, frequency_masks: Array) -> Array:
        """Return the estimated milliseconds per embedding for each row of `chromosomes`."""
        int8_mask, choices = self._decode_fields(chromosomes)
        channel_counts = np.tile([len(layer.kernel) for layer in self._layers], (len(int8_mask), 1))
        for prunable, levels in zip(self._profile.prunable_layers, choices[3:], strict=True):
            channel_counts[:, prunable.index - 2 : prunable.index] -= (
                CHANNEL_MULTIPLE * levels[:, None]
            )
        side_pixels = COLOUR_CROP_PIXELS // np.cumprod([layer.stride for layer in self._layers])
        output_counts = channel_counts * side_pixels**2
        tap_counts = [0 if layer.depthwise else layer.kernel[0, 0].size for layer in self._layers]
        input_counts = np.pad(channel_counts[:, :-1], [(0, 0), (1, 0)], constant_values=3)
        operation_counts = np.stack([output_counts * input_counts * tap_counts, output_counts], -1)
        nanoseconds = np.where(
            int8_mask, operation_counts @ _INT8_NANOSECONDS, operation_counts @ _FLOAT_NANOSECONDS
        ).sum(axis=1)
        is_converted = int8_mask[:, 1:] != int8_mask[:, :-1]
        nanoseconds += np.vecdot(is_converted, output_counts[:, :-1]) * _CONVERSION_NANOSECONDS
        return np.asarray(nanoseconds + frequency_masks.sum(axis=1) * _FREQUENCY_NANOSECONDS) / 1e6

    def _decode_fields(self, chromosomes: Array) -> tuple[Array, Array]:
        """Return the int8 masks, and the chosen indices as fields x chromosomes."""
        fractions = decode_bit_fields(
            chromosomes[:, len(self._layers) :], [_FIELD_BITS] * len(self._choice_counts)
        )
        choices = np.round(np.array(fractions) * (self._choice_counts[:, None] - 1)).astype(int)
        return chromosomes[:, : len(self._layers)], choices
