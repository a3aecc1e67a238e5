import numpy as np
from msgspec.structs import replace

import edgeface
from edgeface.access.recognition_events import RecognitionResult
from edgeface.model.gallery import Gallery, GalleryMatcher, quantize_templates
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.recognition.tracking.score_pooling import EmbeddingPool
from edgeface.vision.recordings import read_recording

AXES = np.eye(40)


class PoolingHarness:
    """An `EmbeddingPool` with a one-person gallery, fed with synthetic embeddings."""

    def __init__(self):
        gallery = Gallery(quantize_templates(AXES[:1]), 0.5, 0.7, 0.1, 0.3, max_pooling_gain=1.12)
        self._matcher, self._timestamp = GalleryMatcher(gallery), 0
        self._pool = EmbeddingPool(self._matcher)

    def is_sample_accepted(self, score, track_id=1, face_index=1, noise=0.0):
        """Pool one sample and return whether it is accepted. Each sample's noise is orthogonal."""
        self._timestamp += 1
        face_component = (1 - score**2 - noise**2) ** 0.5
        embedding = (
            score * AXES[0] + face_component * AXES[face_index] + noise * AXES[9 + self._timestamp]
        )
        return self._pool.compute_pooled_match(
            self._timestamp, track_id, embedding, self._matcher(embedding)
        ).is_accepted


def test_outlier_score_after_many_low_scores_is_not_accepted():
    harness = PoolingHarness()
    assert not any(harness.is_sample_accepted(0.42) for _ in range(10))
    assert not harness.is_sample_accepted(0.55, track_id=2)  # a new track does not reset the mean
    assert harness.is_sample_accepted(0.75, track_id=2)
    assert PoolingHarness().is_sample_accepted(0.55)


def test_noisy_samples_below_threshold_are_accepted_when_pooled():
    harness = PoolingHarness()
    acceptances = [harness.is_sample_accepted(0.48, noise=0.53) for _ in range(8)]
    assert not acceptances[0] and acceptances[-1]


def test_low_noise_samples_below_threshold_are_never_accepted():
    harness = PoolingHarness()
    assert not any(harness.is_sample_accepted(0.48, noise=0.2) for _ in range(25))


def test_mated_samples_do_not_raise_score_of_impostor_in_same_track():
    harness = PoolingHarness()
    assert all(harness.is_sample_accepted(0.9) for _ in range(10))
    assert not any(harness.is_sample_accepted(0.47, face_index=2) for _ in range(10))


def test_near_threshold_rejection_reports_closest_candidate(scene):
    recognizer = edgeface.load(scene.bundle)
    frames = list(read_recording(scene.member_frames))
    gallery = replace(
        recognizer.manifest.gallery, cohorts=None, machines=None, margin=0.2, max_pooling_gain=1.0
    )
    recognizer.matcher = GalleryMatcher(gallery)
    best_score = max(recognizer.identify(frame.get_pixels())[0].score for _, frame in frames)
    recognizer.matcher = GalleryMatcher(
        replace(gallery, threshold=best_score + 0.04, single_sample_threshold=1)
    )
    (member_id,) = (
        person.id for person in recognizer.manifest.people if person.name == scene.member
    )
    for clip, expected_candidate_id in (
        (scene.member_frames, member_id),
        (scene.impostor_frames, None),
    ):
        pipeline = RecognitionPipeline(recognizer, liveness=False)
        events = [
            event
            for timestamp, frame in read_recording(clip)
            for event in pipeline.process_frame(frame, timestamp)
        ]
        events += pipeline.close_tracks(9)
        assert {(event.result, event.person, event.closest_candidate_id) for event in events} == {
            (RecognitionResult.UNKNOWN, None, expected_candidate_id)
        }
