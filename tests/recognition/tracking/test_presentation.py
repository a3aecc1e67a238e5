import numpy as np
import pytest

from edgeface.access.recognition_events import RecognitionResult
from edgeface.recognition.liveness.cue import PadResult, PadVerdict
from edgeface.recognition.tracking.presentation import REPEAT_INTERVAL_SECONDS, Presentation

PASSED, ABSTAINED = PadResult(PadVerdict.PASSED, ""), PadResult(PadVerdict.ABSTAINED, "")
INCONCLUSIVE, PENDING = (
    PadResult(PadVerdict.INCONCLUSIVE, ""),
    PadResult(PadVerdict.PENDING, "", RecognitionResult.FLAT),
)
FAILED = PadResult(PadVerdict.FAILED, "", RecognitionResult.PHOTO)
MISMATCH = PadResult(PadVerdict.INCONCLUSIVE, "", RecognitionResult.WRONG_BACKGROUND)


class StubCue:
    """A custom cue, such as an infrared one, that returns a fixed result."""

    def __init__(self, name, result):
        self.name, self.result = name, result

    def end_sample(self, timestamp, person_id, measurements):
        pass

    def get_result(self, timestamp):
        return self.result


def make_presentation(*pad_results, sample_count=2, requires_second_factor=False):
    presentation = Presentation(
        1,
        0,
        lambda: [
            StubCue(str(cue_index), pad_result) for cue_index, pad_result in enumerate(pad_results)
        ],
    )
    for index in range(sample_count):
        presentation.record_match("ada", 0.8, np.eye(3)[index], requires_second_factor)
        presentation.record_pad_measurements(
            index / 10, "ada", {cue.name: [] for cue in presentation.cues}
        )
    return presentation


def collect_results(presentation, *timestamps, is_final=False):
    return [
        event.result
        for timestamp in timestamps
        for event in presentation.evaluate_evidence(timestamp, is_final)
    ]


@pytest.mark.parametrize(
    ("pad_results", "requires_second_factor", "expected_results"),
    [
        ((), False, [RecognitionResult.UNCHECKED]),
        ((PASSED, ABSTAINED), False, [RecognitionResult.LIVE]),
        ((PASSED, INCONCLUSIVE), False, [RecognitionResult.LIVENESS_IN_DOUBT]),
        ((INCONCLUSIVE, FAILED), False, [RecognitionResult.PHOTO]),
        ((PASSED, PENDING), False, [RecognitionResult.MOVE, RecognitionResult.FLAT]),
        ((INCONCLUSIVE, PENDING), False, [RecognitionResult.MOVE, RecognitionResult.FLAT]),
        ((INCONCLUSIVE, PENDING), True, [RecognitionResult.MOVE, RecognitionResult.FLAT]),
        ((PASSED, MISMATCH), False, [RecognitionResult.WRONG_BACKGROUND]),
        ((MISMATCH, PENDING), False, [RecognitionResult.MOVE, RecognitionResult.FLAT]),
        ((INCONCLUSIVE, MISMATCH), False, [RecognitionResult.PHOTO]),
        ((PASSED,), True, [RecognitionResult.INDISTINCT]),
        ((INCONCLUSIVE,), True, [RecognitionResult.INDISTINCT]),
        ((FAILED,), True, [RecognitionResult.PHOTO]),
    ],
)
def test_result_combines_verdicts_of_all_cues(
    pad_results, requires_second_factor, expected_results
):
    assert (
        collect_results(
            make_presentation(*pad_results, requires_second_factor=requires_second_factor),
            0.1,
            2,
            3,
            6,
            7,
        )
        == expected_results
    )


@pytest.mark.parametrize("requires_second_factor", [False, True])
@pytest.mark.parametrize(
    ("pad_results", "expected_names"),
    [
        ((INCONCLUSIVE, ABSTAINED, PASSED), ("0", "1")),
        ((PASSED, MISMATCH, PASSED), ("1",)),
        ((PASSED, ABSTAINED, PASSED), ()),
        ((INCONCLUSIVE, PASSED, PENDING), ()),
    ],
)
def test_step_up_event_names_unjudged_cues(pad_results, expected_names, requires_second_factor):
    presentation = make_presentation(*pad_results, requires_second_factor=requires_second_factor)
    (event,) = presentation.evaluate_evidence(2)
    assert event.unjudged_cues == expected_names


@pytest.mark.parametrize(
    ("blocking_result", "expected_denial"),
    [(PENDING, RecognitionResult.FLAT), (MISMATCH, RecognitionResult.PHOTO)],
)
def test_step_up_is_requested_once_other_cues_pass(blocking_result, expected_denial):
    presentation = make_presentation(INCONCLUSIVE, blocking_result)
    assert collect_results(presentation, 6, 20) == [expected_denial]
    presentation.cues[1].result = PASSED
    assert collect_results(presentation, 21) == [RecognitionResult.LIVENESS_IN_DOUBT]


def test_single_sample_causes_neither_acceptance_nor_step_up():
    for pad_result in (PASSED, INCONCLUSIVE):
        assert collect_results(make_presentation(pad_result, sample_count=1), 2, is_final=True) == [
            RecognitionResult.BRIEF
        ]


def test_sample_without_pad_measurements_is_not_accepted():
    presentation = make_presentation(PASSED)
    presentation.record_pad_measurements(0.2, "ada", {})
    assert not collect_results(presentation, 0.2, 2)


def test_matched_event_contains_normalized_mean_embedding():
    (event,) = make_presentation(FAILED).evaluate_evidence(2)
    assert event.person == "ada"
    assert event.embedding == pytest.approx([0.5**0.5, 0.5**0.5, 0])


def test_near_threshold_non_match_sets_only_closest_candidate():
    presentation = make_presentation(sample_count=0)
    presentation.record_non_match(RecognitionResult.UNKNOWN, 0.4, "ada")
    (event,) = presentation.evaluate_evidence(2)
    assert (event.person, event.closest_candidate_id, event.embedding) == (
        None,
        "ada",
        None,
    )


def test_step_up_is_requested_at_most_three_times():
    assert (
        collect_results(make_presentation(INCONCLUSIVE), *range(100))
        == [RecognitionResult.LIVENESS_IN_DOUBT] * 3
    )


def test_no_step_up_is_requested_after_detected_attack():
    presentation = make_presentation(FAILED)
    assert collect_results(presentation, 2) == [RecognitionResult.PHOTO]
    presentation.cues[0].result = INCONCLUSIVE
    assert not collect_results(presentation, 3, 30)


def test_expired_acceptance_requires_new_evidence_and_causes_no_rejection():
    presentation = make_presentation()
    assert collect_results(presentation, 0.1, 1, REPEAT_INTERVAL_SECONDS + 1) == [
        RecognitionResult.UNCHECKED
    ]
    assert not collect_results(presentation, 20, is_final=True)


def test_rejection_is_delayed_and_reported_once():
    presentation = make_presentation(sample_count=0)
    presentation.record_frame_quality(RecognitionResult.DARK)
    assert [collect_results(presentation, timestamp) for timestamp in (0.1, 2, 3)] == [
        [],
        [RecognitionResult.DARK],
        [],
    ]


@pytest.mark.parametrize("pad_result", [PASSED, INCONCLUSIVE, MISMATCH])
def test_passer_by_is_neither_accepted_nor_offered_second_factor(pad_result):
    presentation = make_presentation(pad_result)
    presentation.is_walking_past = True
    assert collect_results(presentation, 1, 2, 3) == []
    assert collect_results(presentation, 4, is_final=True) == [RecognitionResult.WALKING_PAST]


@pytest.mark.parametrize(("pad_result", "needs_samples"), [(PENDING, False), (PASSED, True)])
def test_second_match_is_deferred_until_movement(pad_result, needs_samples):
    presentation = make_presentation(PASSED, pad_result, sample_count=1)
    assert presentation.needs_samples(0.1) == needs_samples
    assert collect_results(presentation, 0.1) == []


def test_sample_without_identification_cannot_lead_to_acceptance():
    presentation = make_presentation(PASSED)
    presentation.record_pad_measurements(0.2, None, {"0": []}, is_identified=False)
    assert collect_results(presentation, 0.2) == []
    assert presentation.needs_samples(0.2)
