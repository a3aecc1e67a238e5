import numpy as np
import pytest
import pywt
from scipy.fft import dctn
from sklearn.exceptions import NotFittedError

from edgeface.estimators import DCTFeatures, WaveletFeatures

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 16, 12), np.uint8)


def test_dct_equals_scipy():
    expected = dctn(IMAGES.astype(float), axes=(1, 2), norm="ortho")[:, :5, :3].reshape(3, -1)
    assert DCTFeatures((5, 3)).fit_transform(IMAGES) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("wavelet", ["haar", "rbio3.1"])
def test_wavelet_equals_pywavelets(wavelet):
    expected = pywt.dwt2(IMAGES, wavelet, "periodization")[0].reshape(3, -1) / 2
    actual = WaveletFeatures(wavelet, levels=1).fit_transform(IMAGES)
    assert actual == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("transformer_class", [DCTFeatures, WaveletFeatures])
@pytest.mark.parametrize("preprocessing", [None, "equalize", "illumination"])
def test_flat_float_rows_equal_images(transformer_class, preprocessing):
    expected = transformer_class(preprocessing=preprocessing).fit_transform(IMAGES)
    transformer = transformer_class(preprocessing=preprocessing, image_shape=(16, 12))
    actual = transformer.fit_transform(IMAGES.reshape(3, -1).astype(float).tolist())
    assert actual == pytest.approx(expected, abs=0.01)
    assert len(transformer.get_feature_names_out()) == expected.shape[1]


@pytest.mark.parametrize(
    ("parameters", "images", "expected_error"),
    [
        ({}, IMAGES[0], "set image_shape"),
        ({}, np.zeros((2, 8, 8, 3)), r"greyscale .* got \(2, 8, 8, 3\)"),
        ({}, np.zeros((2, 0, 8)), r"got \(2, 0, 8\)"),
        ({}, np.full((2, 8, 8), np.nan), "NaN"),
        ({"image_shape": (12, 16)}, IMAGES, r"does not match image_shape=\(12, 16\)"),
        ({"block_size": 13}, IMAGES, r"block_size must be at most \(16, 12\) .* got 13"),
        ({"block_size": (2, 0)}, IMAGES, "block_size must be a pair of positive integers"),
        ({"preprocessing": "equalize"}, IMAGES / 255, "integer pixel values from 0 to 255"),
    ],
)
def test_invalid_input_is_rejected(parameters, images, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        DCTFeatures(**parameters).fit(images)


def test_transform_requires_the_fitted_image_size():
    transformer = WaveletFeatures()
    with pytest.raises(NotFittedError):
        transformer.transform(IMAGES)
    with pytest.raises(ValueError, match=r"shape \(16, 12\), as in fit, got \(12, 16\)"):
        transformer.fit(IMAGES).transform(IMAGES.mT)
