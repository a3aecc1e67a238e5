import itertools

import pytest

from edgeface.bundle.signing import load_signing_key
from edgeface.provision.checks import devices
from tests.bundle.helpers import repack_bundle
from tests.provision.harness import edgeface, network, new_door
from tests.service.conftest import chip

__all__ = ["chip", "edgeface", "network", "new_door"]


@pytest.fixture
def make_bundle(scene, tmp_path):
    """Return a factory of bundle files with increasing revisions, signed with the admin's key."""
    revision_offsets = itertools.count()

    def write_bundle(key=None, **changes):
        revision_offset = next(revision_offsets)
        path = tmp_path / f"release-{revision_offset}.edgeface"
        path.write_bytes(
            repack_bundle(
                scene.bundle, key or load_signing_key(), revision_offset=revision_offset, **changes
            )
        )
        return path

    return write_bundle


@pytest.fixture
def short_camera_timeout(monkeypatch):
    """Shorten `doctor`'s wait for a bright frame, which the default dark scene never delivers."""
    monkeypatch.setattr(devices, "CAMERA_TIMEOUT_SECONDS", 0.2)
