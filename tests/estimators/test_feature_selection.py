import numpy as np
import pytest

from edgeface.estimators import BPSOFeatureSelector

INFORMATIVE_INDICES = [3, 11, 17]


def make_dataset(class_count, feature_count=30):
    """Return noise in which only the informative features depend on the class, in mixed units."""
    rng = np.random.default_rng(0)
    labels = np.arange(300) % class_count
    features = rng.normal(size=(len(labels), feature_count))
    class_means = [[0, 0, 0], [2, 2, 2], [2, -2, 0], [-2, 0, 2]]
    features[:, INFORMATIVE_INDICES] += np.array(class_means)[labels]
    return features * 10.0 ** rng.integers(-4, 5, feature_count), labels


@pytest.mark.parametrize("class_count", [2, 4])
def test_fixed_count_selects_the_informative_features(class_count):
    selector = BPSOFeatureSelector(3, random_state=0).fit(*make_dataset(class_count))
    assert selector.get_support(indices=True).tolist() == INFORMATIVE_INDICES
    assert selector.best_params_ == {"n_features_to_select": 3}


def test_higher_size_penalty_selects_fewer_features():
    lenient_mask, strict_mask = (
        BPSOFeatureSelector(size_penalty=penalty, random_state=0).fit(*make_dataset(4)).support_
        for penalty in (0, 0.2)
    )
    assert strict_mask[INFORMATIVE_INDICES].all()
    assert strict_mask.sum() < lenient_mask.sum()


def test_selection_is_never_empty():
    features, labels = make_dataset(2)
    for seed in range(8):
        selector = BPSOFeatureSelector(max_evaluations=1, random_state=seed)
        assert selector.fit(features[:, :1], labels).get_support().tolist() == [True]


def test_selection_count_above_feature_count_is_rejected():
    with pytest.raises(ValueError, match="at most n_features=30, got 31"):
        BPSOFeatureSelector(31).fit(*make_dataset(2))


def test_classes_of_one_sample_are_rejected():
    with pytest.raises(ValueError, match="2 or more samples each"):
        BPSOFeatureSelector().fit(np.eye(3), [0, 1, 2])
