"""scikit-learn estimators for the published methods, which wrap the code of `edgeface train`."""

from edgeface.estimators.feature_selection import BPSOFeatureSelector
from edgeface.estimators.image_features import DCTFeatures, WaveletFeatures
from edgeface.estimators.kernel_machines import (
    FrogLeapingSVMClassifier,
    GASVMClassifier,
    RVMClassifier,
)
from edgeface.estimators.matcher import GAMatcherClassifier

__all__ = [
    "BPSOFeatureSelector",
    "DCTFeatures",
    "FrogLeapingSVMClassifier",
    "GAMatcherClassifier",
    "GASVMClassifier",
    "RVMClassifier",
    "WaveletFeatures",
]
