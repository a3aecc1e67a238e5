"""Transformers from greyscale images to DCT or wavelet coefficients."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from edgeface.common.arrays import Array
from edgeface.estimators.parameters import (
    POSITIVE_INTEGER,
    Constraints,
    Interval,
    RandomStateLike,
    StrOptions,
)
from edgeface.model.pipeline import Stage, extract_features
from edgeface.model.stages import (
    DctTransform,
    HistogramEqualization,
    IlluminationNormalization,
    WaveletTransform,
)

type Preprocessing = Literal["equalize", "illumination"] | None
_PREPROCESSING_STAGES: dict[Preprocessing, tuple[Stage, ...]] = {
    None: (),
    "equalize": (HistogramEqualization(),),
    "illumination": (IlluminationNormalization(blur_sigma=0.3),),
}
_DEFAULT_BLOCK_SIZE = 10


class ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """The base class that adapts feature stages to a scikit-learn transformer."""

    _parameter_constraints: ClassVar[Constraints] = {
        "preprocessing": [StrOptions({"equalize", "illumination"}), None],
        "image_shape": [tuple, list, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        preprocessing: Preprocessing,
        image_shape: tuple[int, int] | None,
        random_state: RandomStateLike,
    ) -> None:
        self.preprocessing = preprocessing
        self.image_shape = image_shape
        self.random_state = random_state

    @abstractmethod
    def _build_transform_stage(self, plane_shape: tuple[int, ...]) -> Stage:
        """Return the stage that converts preprocessed planes of `plane_shape` to coefficients."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Record the size of the images in `X`.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width)
            Greyscale images, or one flat row each if `image_shape` is set.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        self._validate_params()
        planes = first_image = self._validate_images(X)[:1]
        preprocessing_stages = _PREPROCESSING_STAGES[self.preprocessing]
        for stage in preprocessing_stages:
            planes = stage(planes)
        stages = (*preprocessing_stages, self._build_transform_stage(planes.shape[-2:]))
        self._n_features_out = extract_features(stages, first_image).shape[1]
        self._stages = stages
        self.image_shape_, self.n_features_in_ = first_image.shape[1:], first_image.size
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the coefficients of each image in `X`.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width)
            Greyscale images of the size seen in `fit`, or one flat row each if `image_shape` is
            set.

        Returns
        -------
        features : float32 ndarray of shape (n_images, n_coefficients)
            The coefficients, ordered by plane, row and column.
        """
        check_is_fitted(self)
        images = self._validate_images(X)
        if images.shape[1:] != self.image_shape_:
            raise ValueError(
                f"X must have images of shape {self.image_shape_}, as in fit, "
                f"got {images.shape[1:]}"
            )
        return extract_features(self._stages, images)

    def _validate_images(self, X: ArrayLike) -> Array:
        """Return `X` with shape (n_images, height, width), as uint8 or float32."""
        images: Array = check_array(
            X, dtype=(np.float32, np.uint8), ensure_2d=False, allow_nd=True, input_name="X"
        )
        if self.image_shape is not None:
            shape = _validate_size("image_shape", self.image_shape)
            if images.shape[1:] not in (shape, (shape[0] * shape[1],)):
                raise ValueError(f"X of shape {images.shape} does not match image_shape={shape}")
            images = images.reshape(len(images), *shape)
        if images.ndim != 3 or not images.size:
            raise ValueError(
                f"X must be greyscale images of shape (n_images, height, width), got {images.shape}"
                + (": set image_shape if each row is an image" if images.ndim == 2 else "")
            )
        if self.preprocessing is None or images.dtype == np.uint8:
            return images
        pixels = images.clip(0, 255).astype(np.uint8)
        if not np.array_equal(pixels, images):
            raise ValueError(
                f"preprocessing={self.preprocessing!r} requires integer pixel values from 0 to "
                f"255, got {images[pixels != images][0]:g}"
            )
        return pixels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class DCTFeatures(ImageTransformer):
    """Extracts the low-frequency block of each image's orthonormal 2-D discrete cosine transform.

    Parameters
    ----------
    block_size : int, tuple of (int, int) or None, default=None
        The rows and columns of the top-left block to keep. None keeps up to 10 of each.
    preprocessing : {"equalize", "illumination"} or None, default=None
        "equalize" is histogram equalisation. "illumination" is the normalisation of
        `edgeface train`, which gives nine planes of half the height and width. Both require
        integer pixel values from 0 to 255.
    image_shape : tuple of (int, int) or None, default=None
        The height and width, if each image is given as one flat row.
    random_state : int, RandomState instance or None, default=None
        Unused; present for API consistency. The transform is deterministic.

    Attributes
    ----------
    image_shape_ : tuple of (int, int)
        The height and width of the images seen in `fit`.
    n_features_in_ : int
        The number of pixels in an image.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> DCTFeatures(block_size=4).fit_transform(load_digits().images).shape
    (1797, 16)
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **ImageTransformer._parameter_constraints,
        "block_size": [POSITIVE_INTEGER, tuple, list, None],
    }

    def __init__(
        self,
        block_size: int | tuple[int, int] | None = None,
        *,
        preprocessing: Preprocessing = None,
        image_shape: tuple[int, int] | None = None,
        random_state: RandomStateLike = None,
    ) -> None:
        super().__init__(preprocessing, image_shape, random_state)
        self.block_size = block_size

    def _build_transform_stage(self, plane_shape: tuple[int, ...]) -> Stage:
        size = self.block_size
        if size is None:
            rows, columns = (min(side, _DEFAULT_BLOCK_SIZE) for side in plane_shape)
        elif isinstance(size, tuple | list):
            rows, columns = _validate_size("block_size", size)
        else:
            rows = columns = size
        if rows > plane_shape[0] or columns > plane_shape[1]:
            raise ValueError(f"block_size must be at most {plane_shape} for this X, got {size}")
        return DctTransform(rows, columns)


class WaveletFeatures(ImageTransformer):
    """Extracts the approximation band of each image's 2-D discrete wavelet transform.

    Parameters
    ----------
    wavelet : {"haar", "rbio3.1"}, default="haar"
        The wavelet. `edgeface train` uses "rbio3.1".
    levels : int, default=2
        The number of decompositions, from 1 to 6. Each halves the height and the width.
    preprocessing : {"equalize", "illumination"} or None, default=None
        "equalize" is histogram equalisation. "illumination" is the normalisation of
        `edgeface train`, which gives nine planes of half the height and width. Both require
        integer pixel values from 0 to 255.
    image_shape : tuple of (int, int) or None, default=None
        The height and width, if each image is given as one flat row.
    random_state : int, RandomState instance or None, default=None
        Unused; present for API consistency. The transform is deterministic.

    Attributes
    ----------
    image_shape_ : tuple of (int, int)
        The height and width of the images seen in `fit`.
    n_features_in_ : int
        The number of pixels in an image.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> WaveletFeatures(levels=1).fit_transform(load_digits().images).shape
    (1797, 16)
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **ImageTransformer._parameter_constraints,
        "wavelet": [StrOptions({"haar", "rbio3.1"})],
        "levels": [Interval(Integral, 1, 6, closed="both")],
    }

    def __init__(
        self,
        wavelet: Literal["haar", "rbio3.1"] = "haar",
        *,
        levels: int = 2,
        preprocessing: Preprocessing = None,
        image_shape: tuple[int, int] | None = None,
        random_state: RandomStateLike = None,
    ) -> None:
        super().__init__(preprocessing, image_shape, random_state)
        self.wavelet = wavelet
        self.levels = levels

    def _build_transform_stage(self, plane_shape: tuple[int, ...]) -> Stage:
        return WaveletTransform(self.wavelet, self.levels)


def _validate_size(name: str, size: tuple[int, int]) -> tuple[int, int]:
    if len(size) != 2 or not all(isinstance(side, int | np.integer) and side > 0 for side in size):
        raise ValueError(f"{name} must be a pair of positive integers, got {size}")
    return int(size[0]), int(size[1])
