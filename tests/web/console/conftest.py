import contextlib
import io

import pytest
from PIL import Image
from werkzeug.datastructures import FileStorage

from edgeface.protocol.client.connection import LOCAL_ADDRESS
from edgeface.site import doors
from edgeface.site.site_discovery import open_site
from edgeface.storage.console import admins
from edgeface.web.console.address import ConsoleAddress
from edgeface.web.console.lifecycle import run_console
from edgeface.web.console.worker import ConsoleWorker
from tests.ports import reserve_port
from tests.provision.harness import edgeface, network, new_door  # noqa: F401
from tests.service.harness import wait_until
from tests.web.console.harness import PASSWORD
from tests.web.harness import HttpFormClient


@pytest.fixture
def site(tmp_path):
    (tmp_path / "photos").mkdir()
    return open_site(tmp_path / "photos", "console")


@pytest.fixture
def start_console(site, monkeypatch):
    """Return a function that starts a console on an empty site, with admin Ada and viewer Vic."""
    monkeypatch.setattr("edgeface.web.console.worker.SCAN_INTERVAL_SECONDS", 0.5)
    monkeypatch.setattr("edgeface.web.console.door_supervisor.RETRY_INTERVAL_SECONDS", 0.5)
    with contextlib.ExitStack() as stack:

        def start_instance(*, with_admins=True, **address):
            address = ConsoleAddress(port=reserve_port(), **address)
            console = stack.enter_context(run_console(site, address, "Maker Shed"))
            console.db = stack.enter_context(console.open_database())
            console.log_in = lambda name="Ada": HttpFormClient(address.port).log_in(PASSWORD, name)
            console.create_anonymous_client = lambda: HttpFormClient(address.port)
            for name, role in (("Ada", "admin"), ("Vic", "viewer")) if with_admins else ():
                admins.add_admin(console.db, name, role, "test")
                admins.set_password(console.db, name, PASSWORD, "test")
            return console

        yield start_instance


@pytest.fixture
def disable_training(monkeypatch, warm_home):
    """Disable background training. Request it before `console`."""
    monkeypatch.setattr(ConsoleWorker, "_train_stale_outputs_if_due", lambda _: 60.0)


@pytest.fixture
def console(start_console):
    return start_console()


@pytest.fixture
def start_local_door(new_door, monkeypatch):  # noqa: F811
    """Return a function that starts a door at the address "local"."""

    def start_door(**sections):
        door = new_door(**sections | {"door": {"name": "Front"} | sections.get("door", {})})
        monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
        return door.start()

    return start_door


@pytest.fixture
def start_connected_door(console, start_local_door):
    """Return a function that starts a door, adds it to the site and waits for its first sync."""

    def start_and_connect(**sections):
        door = start_local_door(**sections)
        doors.add_door(console.site, LOCAL_ADDRESS)
        wait_until(
            lambda: (
                console.get_door_supervisor(LOCAL_ADDRESS).last_status
                and console.site.read_snapshot().doors[LOCAL_ADDRESS].revision_number
            )
        )
        return door

    return start_and_connect


@pytest.fixture
def make_photo(orl):
    """Return a function that creates an upload from one of the sample faces."""

    def create_upload(subject, number=1, *, name="photo.jpg", rotation_degrees=0, **save_options):
        face = Image.open(next((orl / subject).glob(f"{number}.*"))).resize((276, 336))
        image = Image.new("RGB", (480, 640), "gray")
        image.paste(face, (100, 150))
        content = io.BytesIO()
        image.rotate(rotation_degrees, expand=True).save(
            content, **{"format": "JPEG"} | save_options
        )
        return FileStorage(io.BytesIO(content.getvalue()), name)

    return create_upload
