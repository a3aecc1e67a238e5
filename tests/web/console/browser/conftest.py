"""The tests in this directory share one console, two running doors and one browser."""

import sys

import pytest

from edgeface.web.common import login_sessions
from tests.conftest import DOWNLOAD_DIRECTORY
from tests.web.console.live_site import run_live_site


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the door service requires Linux")
    with run_live_site(tmp_path_factory.mktemp("live")) as live_site:
        yield live_site


@pytest.fixture(autouse=True)
def home(shared_site, monkeypatch):
    """Use the EDGEFACE_HOME of `shared_site`, whose signing key the shared doors trust."""
    monkeypatch.setenv("EDGEFACE_MODELS", str(DOWNLOAD_DIRECTORY / "models"))
    return shared_site.home_directory


@pytest.fixture
def live_site(shared_site, monkeypatch):
    """The shared site, with both doors online and locked. People and events persist."""
    # The logins of all tests count against the one console's global rate limit.
    monkeypatch.setattr(login_sessions, "BURST_ATTEMPTS_GLOBAL", 1000)
    shared_site.reset_state()
    return shared_site
