"""Backpropagation through SFace in NumPy, to measure how much each weight affects the embedding."""

import itertools

import numpy as np


def _list_windows(padded, side_pixels, stride):
    """Return the nine views of `padded` that a 3x3 kernel multiplies, in row-major order."""
    end = side_pixels * stride
    return [
        padded[row : row + end : stride, column : column + end : stride]
        for row, column in itertools.product(range(3), repeat=2)
    ]


def _pad_image(tensor):
    return np.pad(tensor, [(1, 1), (1, 1), (0, 0)])


def _get_taps(layer):
    """Return the 3x3 kernel of the depthwise `layer` with shape (9, channels)."""
    return np.ascontiguousarray(layer.kernel.reshape(-1, 9).T)


def _convolve(layer, tensor):
    side_pixels = len(tensor) // layer.stride
    if layer.kernel.shape[-1] > 1:
        windows = _list_windows(_pad_image(tensor), side_pixels, layer.stride)
        if layer.depthwise:
            return sum(map(np.multiply, windows, _get_taps(layer), strict=True)) + layer.bias
        tensor = np.stack(windows, axis=-1)
    rows = tensor.reshape(side_pixels**2, -1) @ layer.kernel.reshape(len(layer.kernel), -1).T
    return (rows + layer.bias).reshape(side_pixels, side_pixels, -1)


def compute_weight_gradients(network, crop, rng):
    """Return the last feature map of `crop`, and a gradient for each pointwise layer by index.

    The gradient is that of the unit embedding along a random direction, so half the mean square of
    its product with a weight change estimates the cosine loss. Its last column is for the bias.
    """
    tensor, inputs, derivatives = crop.astype(np.float32) - 128, [], []
    for layer in network.layers:
        inputs.append(tensor)
        tensor = _convolve(layer, tensor)
        derivatives.append((tensor > 0) * (1 - layer.slope) + layer.slope)
        tensor *= derivatives[-1]
    embedding = np.tensordot(network.dense_weights, tensor, 3) + network.dense_bias
    norm = np.linalg.norm(embedding)
    direction = rng.standard_normal(len(embedding), np.float32)
    direction -= embedding * (direction @ embedding) / norm**2
    gradient, gradients = np.tensordot(direction / norm, network.dense_weights, 1), {}
    for index in range(len(network.layers) - 1, 1, -1):
        layer, layer_input = network.layers[index], inputs[index]
        gradient = gradient * derivatives[index]
        if layer.depthwise:
            padded = _pad_image(np.zeros_like(layer_input))
            windows = _list_windows(padded, len(gradient), layer.stride)
            for window, tap in zip(windows, _get_taps(layer), strict=True):
                window += gradient * tap
            gradient = padded[1:-1, 1:-1]
        else:
            rows = gradient.reshape(-1, len(layer.kernel))
            gradients[index] = np.column_stack(
                [rows.T @ layer_input.reshape(len(rows), -1), rows.sum(axis=0)]
            )
            gradient = (rows @ layer.kernel[:, :, 0, 0]).reshape(layer_input.shape)
    return tensor, gradients
