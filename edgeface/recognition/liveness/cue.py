"""The liveness cue interface. To add a cue, implement it and list it in `cue_factory.py`."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from edgeface.access.recognition_events import RecognitionResult
from edgeface.recognition.face_pipeline import AlignedSample

MeasurementJob = Callable[[], float]


class PadVerdict(StrEnum):
    """A cue's verdict. A face is live if every cue returns PASSED or ABSTAINED."""

    PASSED = "passes"
    ABSTAINED = "abstains"
    PENDING = "waits"  # the subject has not moved yet
    INCONCLUSIVE = "doubts"  # a second factor can grant access once no cue is PENDING
    FAILED = "fails"


class PadResult(NamedTuple):
    """A cue's `PadVerdict`, with a diagnostic `reason` and the result to report on denial."""

    verdict: PadVerdict
    reason: str  # diagnostic text for admins
    # The result to report if this verdict prevents acceptance.
    recognition_result: RecognitionResult = RecognitionResult.LIVENESS_IN_DOUBT
    # With FAILED: further samples cannot change the verdict, so most frames may be skipped.
    is_conclusive: bool = False


class LivenessCue(Protocol):
    """Accumulates one kind of PAD evidence for one presentation. Timestamps are in seconds.

    A frame is *sampled* when identification runs on it. Inference is slow, so only some frames are
    sampled, and a result may arrive several frames later. Results arrive in sampling order.

    While a cue's verdict on a recognised face is FAILED, only the failed cues receive frames, and a
    sample may skip identification, which makes its `person_id` None.
    """

    name: str

    def process_frame(self, timestamp: float, sample: AlignedSample) -> bool:
        """Run the per-frame checks on `sample`. Return True to request inference on it."""

    def begin_sample(self, timestamp: float, sample: AlignedSample) -> Sequence[MeasurementJob]:
        """Return the expensive measurement jobs for `sample`, which may run concurrently."""

    def end_sample(
        self, timestamp: float, person_id: str | None, measurements: Sequence[float]
    ) -> None:
        """Record the sampled frame's `person_id` (None if unmatched) and job `measurements`."""

    def get_result(self, timestamp: float) -> PadResult:
        """Return the cue's verdict at `timestamp`."""
