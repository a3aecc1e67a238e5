"""Memoises face detection and network embedding, which many galleries repeat on the same photos."""

import hashlib
from unittest import mock

import numpy as np

from edgeface.bundle.manifest import DETECTOR_FILE, EMBEDDER_FILE
from edgeface.recognition.face_pipeline import FacePipeline


def cache_inference():
    """Return a context manager in which all new `FacePipeline` objects share their results.

    The key is the network's bytes, the pixels and all other arguments, so no result changes.
    Nothing is stored on disk.
    """
    results, initialize = {}, FacePipeline.__init__

    def memoize(function, network):
        function_key = function.__qualname__, hashlib.sha256(network).digest()

        def call_function(pixels, *args, **kwargs):
            digest = hashlib.sha256(np.ascontiguousarray(pixels)).digest()
            key = function_key, pixels.shape, digest, args, tuple(kwargs.items())
            if key not in results:
                results[key] = function(pixels, *args, **kwargs)
            return results[key].copy()

        return call_function

    def initialize_with_cache(pipeline, networks, texture):
        initialize(pipeline, networks, texture)
        detector = pipeline.detector
        detector.detect_faces = memoize(detector.detect_faces, networks.get(DETECTOR_FILE, b""))
        if not texture:
            pipeline.compute_embedding = memoize(
                pipeline.compute_embedding, networks[EMBEDDER_FILE]
            )

    return mock.patch.object(FacePipeline, "__init__", initialize_with_cache)
