"""The events that the recognition pipeline sends to the access policy."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # importing numpy would slow the start-up of every door command
    from edgeface.common.arrays import Array


class RecognitionResult(StrEnum):
    """The result for one face. Values are shown as reasons; lower-case names are stable codes."""

    LIVE = "recognised and live"
    UNCHECKED = "recognised, liveness not checked"
    MOVE = "please turn your head a little"
    PHOTO = "suspected photo or screen"
    FLAT = "the face did not blink or move, so it may be a photo"
    FROZEN = "the camera image is frozen or looping"
    UNKNOWN = "unknown face"
    AMBIGUOUS = "ambiguous match between two enrolled people"
    BRIEF = "not in view long enough"
    TOO_SMALL = "face too small"
    BLURRED = "face blurred"
    DARK = "too dark"
    TURNED = "face turned away"
    CUT_OFF = "face cut off"
    NOT_UPRIGHT = "face sideways or upside down"
    NOT_NEAREST = "recognised, but another face is nearer to the camera"
    WALKING_PAST = "recognised, but walking past the door"
    LIVENESS_IN_DOUBT = "recognised, but the liveness check is inconclusive"
    WRONG_BACKGROUND = (
        "recognised, but the background does not match this door (possible video replay)"
    )
    INDISTINCT = "recognised, but the false-match risk is too high for face-only access"


# The person was recognised, but access requires a second factor (step-up authentication).
STEP_UP_RESULTS = frozenset(
    {
        RecognitionResult.LIVENESS_IN_DOUBT,
        RecognitionResult.WRONG_BACKGROUND,
        RecognitionResult.INDISTINCT,
    }
)
# The results that can lead to an unlock.
RECOGNIZED_RESULTS = STEP_UP_RESULTS | {RecognitionResult.LIVE, RecognitionResult.UNCHECKED}


@dataclass(frozen=True, slots=True)
class RecognitionEvent:
    """The recognition result for one face track at time `t`, in seconds.

    LIVE and UNCHECKED accept `person`, and MOVE is a prompt. Every other result is a denial, unless
    it is in STEP_UP_RESULTS and a second factor follows.
    """

    time_seconds: float
    track_id: int
    result: RecognitionResult
    person: str | None = None  # the person's id, whenever the face was recognised
    score: float | None = None
    closest_candidate_id: str | None = None  # best match for an unidentified face; grants no access
    # Embedding of the probe samples that matched `person`, for `PolicyContext.is_revoked_face`.
    embedding: Array | None = field(default=None, compare=False, repr=False)
    # For a result in STEP_UP_RESULTS, the inconclusive PAD cues. All other cues passed; the
    # movement cue is never listed.
    unjudged_cues: tuple[str, ...] = ()
    # Identifies the presentation: equal in all events of `person` until the face leaves the frame.
    visit_start_time: float | None = None
