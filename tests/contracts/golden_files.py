"""Comparison with the files in golden/, and descriptions of JSON that omit its messages."""

import difflib
import json
import os
from collections import defaultdict
from pathlib import Path

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")
UPDATE_VARIABLE = "EDGEFACE_UPDATE_GOLDEN"
_JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


def assert_matches_golden(name, actual):
    """Compare `actual` with golden/`name`.json, first rewriting it if UPDATE_VARIABLE is 1."""
    assert actual, f"no names were collected for {name}"
    path = GOLDEN_DIRECTORY / f"{name}.json"
    actual_text = json.dumps(actual, indent=2, sort_keys=True, default=sorted) + "\n"
    if os.environ.get(UPDATE_VARIABLE) == "1":
        path.parent.mkdir(exist_ok=True)
        path.write_text(actual_text, "utf-8", newline="\n")
    expected_text = path.read_text("utf-8") if path.exists() else ""
    difference = "".join(
        difflib.unified_diff(
            expected_text.splitlines(keepends=True),
            actual_text.splitlines(keepends=True),
            f"golden/{name}.json",
            "actual",
        )
    )
    if difference:
        raise AssertionError(
            f"a public or stored name changed. Restore each removed name; to accept added names, "
            f"rerun with {UPDATE_VARIABLE}=1.\n{difference}"
        )


def describe_json(documents, *, enumerated=(), mappings=()):
    """Map each key path in `documents` to the JSON types that occur at it.

    Paths in `enumerated` hold codes, so their values replace the type. Paths in `mappings` hold
    objects whose keys are data, so those keys become `*`.
    """
    types_by_path = defaultdict(set)

    def visit_value(value, path):
        is_code = path in enumerated and isinstance(value, str)
        types_by_path[path].add(repr(value) if is_code else _JSON_TYPES[type(value)])
        if isinstance(value, dict):
            for key, item in value.items():
                visit_value(item, f"{path}.{'*' if path in mappings else key}".removeprefix("."))
        elif isinstance(value, list):
            for item in value:
                visit_value(item, f"{path}[]")

    for document in documents:
        visit_value(document, "")
    return {path: " | ".join(sorted(types)) for path, types in types_by_path.items() if path}
