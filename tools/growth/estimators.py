"""Measures each estimator on a given number of samples."""

import time

import numpy as np
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

from edgeface import estimators
from tools.growth.measurement import ResourceUsage, UsageByOperation


def measure_estimators(sample_count: int) -> UsageByOperation:
    """Return the CPU time of each estimator's `fit`, and of its `predict` or `transform`."""
    features, labels = make_classification(
        sample_count, 40, n_informative=10, n_classes=5, class_sep=2, random_state=1
    )
    images = np.random.default_rng(1).integers(256, size=(sample_count, 32, 32), dtype=np.uint8)
    usages = {}
    for name in estimators.__all__:
        estimator = getattr(estimators, name)(random_state=0)
        samples = images if "image_shape" in estimator.get_params() else features
        for method, arguments in (
            ("fit", (samples, labels)),
            ("predict" if hasattr(estimator, "predict") else "transform", (samples,)),
        ):
            with threadpool_limits(1):
                start_time = time.process_time()
                getattr(estimator, method)(*arguments)
                usages[f"{name}.{method}"] = ResourceUsage(time.process_time() - start_time)
    return usages
