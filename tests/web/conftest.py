import pytest

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.storage.door import access_lists
from edgeface.storage.door.password import set_password
from tests.ports import reserve_port
from tests.service.harness import DoorHarness, is_listening, wait_until
from tests.support import require_program
from tests.web.harness import HttpFormClient, start_mobile_browser

PERSON_NAMES = ["Ada", "<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "{{ 7*7 }}"]
PERSON_NAMES += ["José Müller", "Pat O'Brien"]


@pytest.fixture(autouse=True)
def fast_password_hashing(monkeypatch):
    monkeypatch.setattr("edgeface.storage.door.password.PASSWORD_ROUNDS", 10)
    monkeypatch.setattr("edgeface.web.common.request_security.PASSWORD_ROUNDS", 10)


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    profile_directory = tmp_path_factory.mktemp("chromium")
    with start_mobile_browser(
        require_program("chromium"), require_program("chromedriver"), profile_directory
    ) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    chromium.get("about:blank")
    assert chromium.get_script_errors() == []


@pytest.fixture
def page_door(tmp_path):
    """Return a function that starts a door with its web page enabled and a password set.

    Without a bundle, the access list has PERSON_NAMES, which need escaping or normalisation.
    """
    door = DoorHarness(tmp_path)
    door.port, door.password, door.person_names = reserve_port(), "open the pod bay", PERSON_NAMES
    door.ada_id = f"{0:016x}"
    door.log_in = lambda ssl_context=None: HttpFormClient(door.port, ssl_context).log_in(
        door.password
    )

    def start_door(bundle=None, sections=None, **web_settings):
        settings = {
            "web": {"port": door.port, **web_settings},
            "door": {"timezone": "Europe/Berlin"},
        }
        door.configure(**settings | (sections or {}))
        if bundle:
            door.install_bundle(bundle.read_bytes())
        with door.open_database() as db:
            set_password(db, door.password, "test")
            if not bundle:
                members = tuple(
                    AccessListEntry(
                        f"{index:016x}", name, "active", "all", schedule="Mon-Fri 08:00-18:00"
                    )
                    for index, name in enumerate(PERSON_NAMES)
                )
                access_lists.replace_access_list(
                    db, AccessList("1" * 16, 1, "2" * 16, (), members), "test"
                )
        door.start()
        wait_until(lambda: is_listening(door.port) or "web" in door.get_problems())
        return door

    yield start_door
    door.stop()
