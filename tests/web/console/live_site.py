"""A console with two running doors, connected through sshd and interruptible TCP relays."""

import contextlib
import select
import socket
import threading
from pathlib import Path

import pytest

from edgeface.access.card_formats import encode_card_frame
from edgeface.access.commands import DoorCommand
from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.bundle.trust import write_trusted_keys
from edgeface.drivers.fake import FakeChip
from edgeface.site import deliveries, doors, groups, people
from edgeface.site.site_discovery import open_site
from edgeface.storage.console import admins
from edgeface.web.console.address import ConsoleAddress
from edgeface.web.console.door_supervisor import compute_door_id
from edgeface.web.console.lifecycle import run_console
from tests.ports import reserve_port
from tests.provision.harness import run_ssh_network
from tests.service.harness import DoorHarness, encode_pin_frames, send_wiegand_frames, wait_until
from tests.web.console.harness import PASSWORD
from tests.web.harness import HttpFormClient

READER_SETTINGS = {"d0": 23, "d1": 24, "without_face": ["card", "pin"]}
ROLES_BY_ADMIN = {"Ada": "admin", "Bea": "admin", "Vic": "viewer"}


class TcpRelay:
    """Forwards loopback connections to `target_port`, and drops them while not `is_enabled`."""

    def __init__(self, target_port):
        self._target_port, self._is_closed, self.is_enabled = target_port, False, True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._thread = threading.Thread(target=self._forward_connections)
        self._thread.start()

    def close(self):
        self._is_closed = True
        self._thread.join()

    def _forward_connections(self):
        peers = {}

        def close_connection(endpoint):
            other_endpoint = peers.pop(endpoint)
            peers.pop(other_endpoint).close()
            other_endpoint.close()

        with self._listener:
            while peers or not self._is_closed:
                for endpoint in select.select([self._listener, *peers], [], [], 0.05)[0]:
                    if endpoint is self._listener:
                        client = endpoint.accept()[0]
                        server = socket.create_connection(("127.0.0.1", self._target_port))
                        peers |= {client: server, server: client}
                        for peer in (client, server):
                            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    elif endpoint in peers:
                        with contextlib.suppress(OSError):
                            if data := endpoint.recv(2**16):
                                peers[endpoint].sendall(data)
                                continue
                        close_connection(endpoint)
                while peers and (self._is_closed or not self.is_enabled):
                    close_connection(next(iter(peers)))


class LiveSite:
    """The door `front` has a card and PIN reader, and `back` has none.

    Ada and Bea are admins, and Vic is a viewer. The site has no groups and no face data.
    """

    def __init__(self, directory, stack, network, chip):
        self.home_directory, self.network = directory / "home", network
        self._directory, self._stack, self._chip = directory, stack, chip
        (directory / "photos").mkdir()
        self.site = open_site(directory / "photos", "console")
        self.front = self.create_door("front", reader=READER_SETTINGS).start()
        self.back = self.create_door("back").start()
        address = ConsoleAddress(port=reserve_port())
        self.console = stack.enter_context(run_console(self.site, address, "Maker Shed"))
        self.db, self.url = (
            stack.enter_context(self.console.open_database()),
            address.get_public_url(),
        )
        for name, role in ROLES_BY_ADMIN.items():
            self.add_admin(name, role)
        for door in (self.front, self.back):
            doors.add_door(self.site, door.address)
        self.wait_for_sync()

    def create_door(self, address, *, is_trusting=True, **sections):
        """Return a stopped door at `address`, named `address` capitalised. It is not added."""
        defaults = {"door": {"name": address.capitalize()}, "camera": {"fps": 2}}
        door = DoorHarness(self._directory / address, **defaults | sections)
        door.address, door.path = address, f"/doors/{compute_door_id(address)}"
        door.relay = self._stack.enter_context(contextlib.closing(TcpRelay(self.network.port)))
        self._stack.callback(door.stop)
        if is_trusting:
            write_trusted_keys(door.state_dir, [get_public_key(load_signing_key())])
        return self.network.route_door(door, door.relay.port)

    def add_admin(self, name, role="admin"):
        admins.add_admin(self.db, name, role, "test")
        admins.set_password(self.db, name, PASSWORD, "test")

    def add_member(self, name, **fields):
        """Add a member who enters every door by card, unless `fields` override that."""
        edit = people.PersonEdit(**{"mode": "card", "groups": "all"} | fields)
        return people.add_person(self.site, name, edit)

    def create_client(self, name="Ada"):
        """Return an HttpFormClient that is logged in as `name`."""
        return HttpFormClient(self.console.address.port).log_in(PASSWORD, name)

    def log_in(self, browser, name="Ada", path="/"):
        """Log `browser` in as `name`, and open `path`."""
        ((cookie_name, value),) = self.create_client(name).cookies.items()
        browser.execute_cdp_cmd(
            "Network.setCookie", {"name": cookie_name, "value": value, "url": self.url}
        )
        browser.get(self.url + path)

    def disconnect_door(self, door):
        """Cut the network connection of `door`, and wait until it is reported offline."""
        door.relay.is_enabled = False
        wait_until(lambda: self.site.read_snapshot().doors[door.address].is_offline)

    def reconnect_door(self, door):
        door.relay.is_enabled = True
        wait_until(lambda: self.console.get_door_supervisor(door.address).last_status)
        self.wait_for_sync()

    def wait_for_sync(self):
        """Wait until every door whose network is up has the current access list."""

        def is_synchronised():
            snapshot = self.site.read_snapshot()
            return all(
                snapshot.doors[door.address].revision_number >= snapshot.revision_number
                and self.console.get_door_supervisor(door.address).last_status
                for door in (self.front, self.back)
                if door.relay.is_enabled
            )

        self.console.wake_worker()
        wait_until(is_synchronised, poll_interval_seconds=0.05)

    def present_credential(self, *, card=None, pin=None):
        """Present `card` or `pin` at the front door, and return the audit entry of the decision."""
        last_number = self.front.list_audit_entries()[-1].number
        frames = [encode_card_frame(card, 26)] if card else encode_pin_frames(pin)
        send_wiegand_frames(self._chip, frames)
        return wait_until(
            lambda: [
                entry
                for entry in self.front.list_audit_entries("unlock", "deny")
                if entry.number > last_number
            ]
        )[0]

    def reset_state(self):
        """Reconnect and lock both doors, and delete all deliveries and holidays."""
        snapshot = self.site.read_snapshot()
        for delivery in deliveries.list_deliveries(snapshot):
            deliveries.cancel_delivery(self.site, delivery.id)
        for holiday in snapshot.holidays.values():
            groups.delete_holiday(self.site, holiday.name)
        self.front.relay.is_enabled = self.back.relay.is_enabled = True
        self.wait_for_sync()
        addresses = [self.front.address, self.back.address]
        for command in (DoorCommand.RESUME, DoorCommand.LOCK):
            wait_until(
                lambda command=command: (
                    not self.console.send_door_command(addresses, command, "test")
                )
            )


@contextlib.contextmanager
def run_live_site(directory: Path):
    """Yield a LiveSite whose files, including EDGEFACE_HOME, are in `directory`."""
    with contextlib.ExitStack() as stack:
        patch, chip = stack.enter_context(pytest.MonkeyPatch.context()), FakeChip()
        network = stack.enter_context(run_ssh_network(directory / "ssh"))
        patch.setenv("EDGEFACE_HOME", str(directory / "home"))
        patch.setenv("EDGEFACE_SSH", network.ssh_command)
        patch.setattr(
            "edgeface.service.hardware.open_chip",
            lambda config: chip if config.door.name == "Front" else FakeChip(),
        )
        patch.setattr("edgeface.storage.door.password.PASSWORD_ROUNDS", 10)
        for name, seconds in (("POLL", 0.3), ("RETRY", 0.3), ("RECONNECT", 2.0)):
            patch.setattr(f"edgeface.web.console.door_supervisor.{name}_INTERVAL_SECONDS", seconds)
        yield LiveSite(directory, stack, network, chip)
