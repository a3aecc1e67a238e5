"""Multi-sample fusion: matches the mean of a face's recent embeddings."""

from collections import deque
from dataclasses import replace

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.gallery import GalleryMatch, GalleryMatcher

_WINDOW_SECONDS = 60.0
_MAX_SAMPLES = 512
_MIN_SAMPLES_FOR_GAIN = 3
# Norm of the mean embedding of a static, well-exposed face. A lower norm indicates noise.
_NOISE_FREE_NORM = 0.98


class EmbeddingPool:
    """Averages a face's recent embeddings, which reduces both false accepts and false rejects.

    An impostor's maximum score rises with the sample count, whereas the mean converges. Samples are
    pooled by similarity as well as by track, so leaving the frame does not reset the mean.
    Averaging also cancels the noise that lowers individual mated scores.
    """

    def __init__(self, matcher: GalleryMatcher) -> None:
        self._matcher = matcher
        self._samples: deque[tuple[float, int, Array]] = deque(maxlen=_MAX_SAMPLES)

    def compute_pooled_match(
        self, timestamp: float, track_id: int, embedding: Array, match: GalleryMatch
    ) -> GalleryMatch:
        """Add `embedding` to the pool, and return `match` fused with the face's earlier samples."""
        while self._samples and self._samples[0][0] < timestamp - _WINDOW_SECONDS:
            self._samples.popleft()
        self._samples.append((timestamp, track_id, embedding))
        if match.is_high_confidence or match.is_ambiguous or not match.is_near_threshold:
            return match
        gallery = self._matcher.gallery
        embeddings = np.array([sample_embedding for _, _, sample_embedding in self._samples])
        similarities = embeddings @ embedding
        is_same_track = np.array(
            [sample_track_id == track_id for _, sample_track_id, _ in self._samples]
        )
        # Only samples that are highly similar may raise the score; otherwise an impostor could
        # benefit from an enrolled person's samples in the same track.
        same_face_embeddings = embeddings[
            is_same_track & (similarities >= (1 + gallery.same_face_threshold) / 2)
        ]
        gain = 1.0
        if len(same_face_embeddings) >= _MIN_SAMPLES_FOR_GAIN:
            same_face_mean = same_face_embeddings.mean(axis=0)
            gain = float(
                np.clip(
                    _NOISE_FREE_NORM / np.linalg.norm(same_face_mean), 1, gallery.max_pooling_gain
                )
            )
            if not match.meets_threshold:
                match = self._matcher(gain * same_face_mean, match.nearest_index)
        pooled_mean = embeddings[
            is_same_track | (similarities >= gallery.same_face_threshold)
        ].mean(axis=0)
        is_confirmed = self._matcher(gain * pooled_mean, match.nearest_index).meets_threshold
        return replace(match, meets_threshold=match.meets_threshold and is_confirmed)
