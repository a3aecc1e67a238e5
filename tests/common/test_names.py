import pytest

from edgeface.common.names import matches_query


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("jose", "José García"),
        ("muller", "Zoe\u0308 Müller"),
        ("O\u2019Brien", "Pat O'Brien"),
        ("obrien", "Pat O\u02bcBrien"),
        ("garcia JOS", "José García"),
        ("soren lukasz", "Søren-Łukasz"),
        ("李", "李雷"),
        ("", "Ada"),
    ],
)
def test_query_matches_regardless_of_case_accents_and_punctuation(query, name):
    assert matches_query(query, name)


@pytest.mark.parametrize("query", ["bob", "ada bob", "%"])
def test_query_does_not_match_other_names(query):
    assert not matches_query(query, "Ada")
