import pytest

from tests.contracts.sample_site import build_site


@pytest.fixture(scope="session")
def sample_site(orl, tmp_path_factory):
    """Shared between tests, so a test that changes the site copies it first."""
    return build_site(tmp_path_factory.mktemp("sample-site"), orl)
