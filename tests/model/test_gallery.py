import numpy as np
import pytest

from edgeface.model.cohorts import CohortModel
from edgeface.model.gallery import Gallery, GalleryMatcher, quantize_templates

AXES = np.eye(6)


def make_gallery(templates=AXES[:3], **fields):
    return Gallery(quantize_templates(np.array(templates)), 0.5, 0.7, 0.1, 0.3, **fields)


def test_probe_similar_to_two_people_is_ambiguous():
    matcher = GalleryMatcher(make_gallery())
    assert matcher(AXES[:2].T @ [0.9, 0.4]).is_accepted
    assert matcher(AXES[:2].T @ [0.7, 0.65]).is_ambiguous
    assert matcher.find_matching_indices(AXES[:2].T @ [0.7, 0.65]) == [0, 1]
    assert not matcher(AXES[:2].T @ [0.9, 0.4], nearest_index=1).is_accepted


def test_is_near_threshold_only_within_margin():
    near_match, far_match = (
        GalleryMatcher(make_gallery())(score * AXES[1]) for score in (0.45, 0.3)
    )
    assert (
        near_match.nearest_index,
        near_match.meets_threshold,
        near_match.is_near_threshold,
        far_match.is_near_threshold,
    ) == (1, False, True, False)


def test_cohort_affinity_raises_threshold_and_requires_second_factor_at_maximum():
    cohorts = CohortModel(
        np.array([0.2 * AXES[1] + 0.5 * AXES[2]]), typical_affinity=0.0, max_affinity=0.3
    )
    matcher = GalleryMatcher(make_gallery(cohorts=cohorts))
    assert matcher.thresholds == pytest.approx([0.5, 0.7, 0.8], abs=1e-3)
    assert [matcher(0.6 * axis).is_accepted for axis in AXES[:3]] == [True, False, False]
    match = matcher(AXES[2])
    assert (match.is_recognized, match.requires_second_factor, match.is_accepted) == (
        True,
        True,
        False,
    )


def test_probe_below_raised_threshold_does_not_match_second_candidate():
    cohorts = CohortModel(np.array([0.25 * AXES[1]]), typical_affinity=0.0, max_affinity=0.3)
    match = GalleryMatcher(make_gallery(cohorts=cohorts))(AXES[:2].T @ [0.55, 0.7])
    assert (match.nearest_index, match.is_accepted) == (1, False)


def test_any_template_of_person_matches_without_ambiguity():
    multi_template_gallery = make_gallery(
        extra_templates=quantize_templates(AXES[4:5]), extra_owners=(1,)
    )
    for embedding in (AXES[1], AXES[4], 0.7 * (AXES[1] + AXES[4])):
        match = GalleryMatcher(multi_template_gallery)(embedding)
        assert (match.nearest_index, match.is_accepted) == (1, True)
    assert [
        len(multi_template_gallery.get_person_templates(person_index)) for person_index in range(3)
    ] == [1, 2, 1]


def test_match_with_margin_lowers_threshold_by_half_margin():
    earlier_templates, later_matcher = (
        make_gallery().get_person_templates(2),
        GalleryMatcher(make_gallery(AXES[:1])),
    )
    assert [
        later_matcher.match_templates_with_margin(score * AXES[2], earlier_templates)[0]
        for score in (0.47, 0.4)
    ] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"extra_owners": (0,)}, "extra_templates must"),
        (
            {"extra_templates": quantize_templates(AXES[:1]), "extra_owners": (3,)},
            "extra_owners must",
        ),
        (
            {"extra_templates": quantize_templates(np.eye(2)), "extra_owners": (0, 1)},
            "extra_templates must",
        ),
        ({"cohorts": CohortModel(np.eye(2), 0.0, 0.3)}, r"cohorts\.means must"),
        ({"max_pooling_gain": 9.0}, "max_pooling_gain must"),
    ],
)
def test_inconsistent_gallery_fields_are_rejected(fields, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        make_gallery(**fields)
