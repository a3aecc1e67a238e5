import io

import pytest

from tests.contracts.stored_formats.support import FAILING_SSH_COMMAND, PASSPHRASE, copy_fixtures


@pytest.fixture
def fixture_root(home, tmp_path, monkeypatch):
    """A writable copy of release-0.2/, whose home/ is EDGEFACE_HOME."""
    root = copy_fixtures(tmp_path / "copy")
    monkeypatch.setenv("EDGEFACE_HOME", str(root / "home"))
    monkeypatch.setenv("EDGEFACE_STATISTICS", str(root / "statistics"))
    monkeypatch.setenv("EDGEFACE_PASSPHRASE", PASSPHRASE)
    monkeypatch.setenv("EDGEFACE_SSH", FAILING_SSH_COMMAND)
    monkeypatch.delenv("EDGEFACE_CONFIG", raising=False)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    monkeypatch.chdir(tmp_path)
    return root
