"""Ranks channels and scales quantisation steps by their effect on SFace's embedding."""

import numpy as np

from edgeface.train.networks.quantization_plan import CHANNEL_MULTIPLE, PrunableLayer

# The cosine loss that rounding adds per weight, at a `QuantizationPlan.weight_step` of 1.
LOSS_PER_WEIGHT = 6e-10
RIDGE = 1e-6


def compute_weight_steps(sensitivities):
    """Return each row's step for `LOSS_PER_WEIGHT`, given its weights' mean squared gradient."""
    # A rounding error has variance step**2 / 12, and the loss is half the squared output error.
    return np.sqrt(24 * LOSS_PER_WEIGHT / sensitivities).astype(np.float32)


def fit_prunable_layer(index, layer, gradients):
    """Order the input channels of the pointwise `layer` by greedy backward elimination.

    `gradients` is faces x outputs x (inputs + 1). Its second moment is approximated by the
    Kronecker product of an input and an output Gram matrix.
    """
    gradients, output_gram = gradients.astype(np.float64), np.eye(gradients.shape[1])
    for _ in range(2):
        input_gram = _compute_whitened_gram(gradients, output_gram)
        output_gram = _compute_whitened_gram(gradients.mT, input_gram)
    weights = np.column_stack([layer.kernel[:, :, 0, 0], layer.bias]).astype(np.float64)
    inverse, channel_count = np.linalg.inv(input_gram), weights.shape[1] - 1
    remaining, removal_order, losses = list(range(channel_count)), [], [0.0]
    while len(removal_order) < channel_count // 2:
        columns = weights[:, remaining]
        costs = (columns * (output_gram @ columns)).sum(axis=0) / inverse.diagonal()[remaining]
        channel = remaining.pop(costs.argmin())
        removal_order.append(channel)
        losses.append(losses[-1] + float(costs.min()) / 2)
        update = inverse[channel] / inverse[channel, channel]
        weights -= np.outer(weights[:, channel], update)
        inverse -= np.outer(inverse[:, channel], update)
    return PrunableLayer(
        index,
        input_gram[np.triu_indices(len(input_gram))].astype(np.float32),
        np.array(removal_order + remaining, np.uint16),
        losses[::CHANNEL_MULTIPLE],
    )


def _compute_whitened_gram(gradients, row_gram):
    """Return the Gram matrix of the columns of `gradients`, with rows whitened by `row_gram`."""
    whitened = (np.linalg.inv(row_gram) @ gradients).reshape(-1, gradients.shape[2])
    gram = gradients.reshape(whitened.shape).T @ whitened / len(whitened)
    return gram + RIDGE * np.diag(gram.diagonal())
