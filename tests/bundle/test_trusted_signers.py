import pytest

import edgeface
from edgeface.bundle.archive import read_bundle
from tests.support import REPOSITORY_ROOT

BUNDLE_PATH = REPOSITORY_ROOT / "tests/bundle/format-1-lean.edgeface"
OTHER_KEY = "ab" * 32


def test_load_accepts_trusted_signer():
    signer = read_bundle(BUNDLE_PATH).signer.hex()
    for trusted_keys in (signer, [OTHER_KEY, signer.upper() + "\n"]):
        assert edgeface.load(BUNDLE_PATH, trusted_keys=trusted_keys).manifest.people


@pytest.mark.parametrize(
    ("trusted_keys", "expected_message"),
    [(OTHER_KEY, "not trusted"), ([], "not trusted"), ("", "64 hex digits")],
)
def test_load_rejects_other_signer_or_invalid_key(trusted_keys, expected_message):
    with pytest.raises(edgeface.EdgefaceError, match=expected_message):
        edgeface.load(BUNDLE_PATH, trusted_keys=trusted_keys)
