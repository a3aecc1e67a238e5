"""Tests that a bundle with fields that release 0.2.0 lacks has a format that it refuses."""

from datetime import date

import pytest
from msgspec.structs import replace

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.bundle.archive import pack_bundle, parse_bundle, read_bundle
from tests.bundle.helpers import FORMAT_1_BUNDLES, SIGNING_KEY, revise_access_list

FORMAT_2_FIELDS = {
    AccessList: "site number revision history members groups holidays erased",
    AccessListEntry: "id name status groups mode doors card pin schedule last_day since until once",
}
NEW_LIST_FIELDS = {
    "blocked_cards": ("b" * 16,),
    "door_names": {"d" * 16: "front"},
    "group_names": {"e" * 16: "Makers"},
}
NEW_ENTRY_FIELDS = {"first_day": date(2030, 1, 1), "extra_cards": ("7",), "is_consumed": True}


@pytest.mark.parametrize(
    ("list_fields", "entry_fields", "expected_format"),
    [
        ({}, {"mode": "card", "last_day": date(2030, 1, 1)}, 2),
        ({}, {"mode": "face-or-card"}, 3),
        *(({name: value}, {}, 3) for name, value in NEW_LIST_FIELDS.items()),
        *(({}, {name: value}, 3) for name, value in NEW_ENTRY_FIELDS.items()),
    ],
)
def test_new_access_list_field_requires_format_3(list_fields, entry_fields, expected_format):
    manifest = read_bundle(FORMAT_1_BUNDLES[0]).manifest
    access_list = replace(revise_access_list(manifest.access, 1, **entry_fields), **list_fields)
    content = pack_bundle(replace(manifest, access=access_list), {}, SIGNING_KEY)
    assert parse_bundle(content).format == expected_format


def test_every_new_field_is_covered():
    new_fields = {
        name
        for struct, old_names in FORMAT_2_FIELDS.items()
        for name in set(struct.__struct_fields__) - set(old_names.split())
    }
    assert new_fields == NEW_LIST_FIELDS.keys() | NEW_ENTRY_FIELDS.keys()
