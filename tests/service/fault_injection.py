"""Fault injection during an unlock pulse. Each function checks invariants and times the relock."""

import contextlib
import random
import resource
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle.slots import SlotManager
from edgeface.common.errors import EdgefaceError
from edgeface.storage.door import audit
from tests.bundle.helpers import repack_bundle
from tests.ports import reserve_port
from tests.service.harness import EDGEFACE_COMMAND, DoorHarness, MosquittoBroker, wait_until

PULSE_SECONDS = 0.3  # `unlock_seconds` in `DoorHarness.configure`


def inject_sigkill(
    door: DoorHarness, bundle: Path, frames: Path, count: int, counters: Counter | None = None
):
    """Kill the service `count` times.

    Return the relock delays in seconds, for kills while unlocked.
    """
    rng, key, counters = random.Random(0), Ed25519PrivateKey.generate(), counters or Counter()
    door.install_bundle(repack_bundle(bundle, key))
    door.set_camera_frames(frames)
    relock_delays, slots = [], SlotManager(door.state_dir)
    for iteration in range(count):
        # Every fourth kill occurs during a 60-second pulse, so that even a slow machine tests that
        # case. The other kills occur at random times among short pulses.
        is_mid_pulse = iteration % 4 == 0
        door.configure(door={"unlock_seconds": 60 if is_mid_pulse else 0.1})
        processes, granted_responses = [door.spawn("--no-liveness").process], []
        if iteration % 2:
            (door.directory / "next.bundle").write_bytes(
                repack_bundle(bundle, key, revision_offset=iteration)
            )
        door.wait_until_ready()
        request_thread = threading.Thread(
            target=_send_unlock_requests, args=(door, rng.random(), granted_responses)
        )
        if is_mid_pulse:
            granted_responses.append(door.send_request("unlock"))
            wait_until(lambda: door.read_lock_pin().active)
        elif iteration % 2:
            request_thread.start()
            processes.append(_begin_install(door))
            time.sleep(rng.choice([0.03, 1.0]) * rng.random())
        else:
            initial_count = door.read_lock_pin().activation_count
            request_thread.start()
            wait_until(
                lambda initial_count=initial_count: (
                    door.read_lock_pin().activation_count > initial_count
                ),
                poll_interval_seconds=0.001,
            )
            time.sleep(0.5 * rng.random())
        for process in processes:
            process.kill()
        kill_time = time.monotonic()
        for process in processes:
            process.wait()
        was_unlocked = door.read_lock_pin().active
        subprocess.run(
            [*EDGEFACE_COMMAND, "lock", "--config", door.config_path],
            check=True,
            capture_output=True,
        )
        if is_mid_pulse:
            assert was_unlocked, "SIGKILL did not occur during the unlock pulse"
        else:
            request_thread.join()
        if was_unlocked:
            relock_delays.append(door.read_lock_pin().change_time - kill_time)
        counters["bundle pending confirmation"] += slots.read_index().pending
        counters["bundle partially written"] += any(door.state_dir.glob("bundles/.*.part"))
        slots.read_bundle(slots.read_index().current)
        _assert_invariants(door)
        # Check each iteration, so that extra entries from an earlier one cannot mask a lost entry.
        new_entries = door.list_audit_entries("unlock")[counters["unlocks logged"] :]
        pulse_count = door.read_lock_pin().activation_count - counters["pulses"]
        assert len(new_entries) >= pulse_count, "an unlock pulse has no audit entry"
        assert sum(entry.actor == "command" for entry in new_entries) >= len(granted_responses), (
            "a granted request has no audit entry"
        )
        counters["pulses"] += pulse_count
        counters["unlocks logged"] += len(new_entries)
        counters["unlocks by face"] += sum(entry.actor == "camera" for entry in new_entries)
    door.configure()
    door.spawn("--no-liveness").wait_until_ready().present_face(frames, "unlock", "recognised")
    door.stop()
    return relock_delays


def _send_unlock_requests(door: DoorHarness, seed: float, granted_responses: list[object]) -> None:
    rng = random.Random(seed)
    with contextlib.suppress(EdgefaceError):
        while True:
            granted_responses.append(door.send_request("unlock"))
            time.sleep(0.02 * rng.random())
            door.send_request("lock")
            time.sleep(0.01 * rng.random())


def _begin_install(door: DoorHarness) -> subprocess.Popen:
    """Start `edgeface install`, and return its process once it is writing the bundle."""
    bundle_directory = door.state_dir / "bundles"
    existing_paths = set(bundle_directory.glob("*.*"))
    installer = subprocess.Popen(
        [
            *EDGEFACE_COMMAND,
            "install",
            door.directory / "next.bundle",
            "--config",
            door.config_path,
        ],
        stdout=subprocess.DEVNULL,
    )
    bundle_bytes = (door.directory / "next.bundle").stat().st_size

    def is_writing() -> bool:
        assert installer.poll() in (None, 0)
        with contextlib.suppress(FileNotFoundError):
            return any(
                path.stat().st_size > bundle_bytes / 100
                for path in set(bundle_directory.glob("*.*")) - existing_paths
            )
        return True

    wait_until(is_writing, poll_interval_seconds=0.002)
    return installer


def _assert_invariants(door: DoorHarness) -> None:
    assert not door.read_lock_pin().active, "the lock output is still active"
    assert len(door.list_audit_entries("unlock")) >= door.read_lock_pin().activation_count, (
        "an unlock has no audit entry"
    )
    with door.open_database() as database:
        assert database.query_scalar("PRAGMA integrity_check") == "ok"
        audit.verify_chain(database)


def _measure_pulse_overruns(
    door: DoorHarness, count: int, inject_fault: Callable[[], object], recover: Callable[[], object]
) -> list[float]:
    """Inject a fault into `count` unlock pulses, and return each pulse's overrun in seconds."""
    overruns = []
    for _ in range(count):
        wait_until(lambda: not door.read_lock_pin().active)
        start_time = time.monotonic()
        door.send_request("unlock")
        pin_state = door.read_lock_pin()
        inject_fault()
        wait_until(lambda: not door.read_lock_pin().active)
        overruns.append(
            door.read_lock_pin().change_time
            - (pin_state.change_time if pin_state.active else start_time)
            - PULSE_SECONDS
        )
        recover()
    door.stop()
    _assert_invariants(door)
    return overruns


def _start_door(door: DoorHarness, bundle: Path, env: dict[str, str] | None = None) -> DoorHarness:
    door.install_bundle(bundle.read_bytes())
    door.spawn("--no-liveness", env=env).wait_until_ready()
    wait_until(lambda: not SlotManager(door.state_dir).read_index().pending)
    return door


def inject_full_disk(door: DoorHarness, bundle: Path, count: int, *, fill_filesystem: bool = False):
    """Make the service's writes fail during each pulse, and return the overruns in seconds.

    With `fill_filesystem`, fill the state directory's (small) file system. Otherwise set
    `RLIMIT_FSIZE` to 100 bytes.
    """
    pid, filler_path = _start_door(door, bundle).process.pid, door.state_dir / "filler"
    original_limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)

    def fill_disk() -> None:
        if not fill_filesystem:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (100, original_limits[1]))
            return
        with contextlib.suppress(OSError), filler_path.open("wb", buffering=0) as stream:
            while True:
                stream.write(bytes(2**20))

    def assert_denied_then_free_disk() -> None:
        with contextlib.suppress(EdgefaceError):
            # Writes can succeed until the write-ahead log's allocated space is exhausted.
            while door.send_request("unlock"):
                door.send_request("lock")
        pulse_count, last_entry_number = (
            door.read_lock_pin().activation_count,
            door.list_audit_entries()[-1].number,
        )
        assert "log cannot be written" in door.get_problems()["records"]
        assert door.read_lock_pin()[:2] == (False, pulse_count)
        filler_path.unlink(missing_ok=True)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, original_limits)
        door.wait_for_entry("deny", "database cannot be read or written", last_entry_number)
        wait_until(lambda: "records" not in door.get_problems())

    return _measure_pulse_overruns(door, count, fill_disk, assert_denied_then_free_disk)


def inject_camera_loss(door: DoorHarness, bundle: Path, count: int):
    """Disconnect the camera during each pulse, and return the overruns in seconds."""

    def reconnect_camera() -> None:
        wait_until(lambda: "camera" in door.get_problems())
        door.set_camera_frames(None)
        wait_until(lambda: "camera" not in door.get_problems())

    return _measure_pulse_overruns(
        _start_door(door, bundle),
        count,
        lambda: door.set_camera_frames(door.directory / "gone"),
        reconnect_camera,
    )


def inject_broker_loss(door: DoorHarness, bundle: Path, count: int):
    """Kill the MQTT broker during each pulse, and return the overruns in seconds."""
    broker = MosquittoBroker(shutil.which("mosquitto") or "/usr/sbin/mosquitto", door.directory)
    door.configure(mqtt={"host": "127.0.0.1", "port": broker.port})

    def restart_broker() -> None:
        wait_until(lambda: "mqtt" in door.get_problems())
        broker.start()
        wait_until(lambda: "mqtt" not in door.get_problems())

    try:
        return _measure_pulse_overruns(
            _start_door(door, bundle), count, broker.stop, restart_broker
        )
    finally:
        broker.stop()


def inject_clock_jump(door: DoorHarness, bundle: Path, count: int):
    """Shift the wall clock by 400 days during each pulse, and return the overruns in seconds."""
    offset_path, offsets = door.directory / "offset", iter(["-400d", "+400d"] * count)

    def set_clock_offset(offset: str | None = None) -> None:
        offset_path.with_suffix(".new").write_text(offset or next(offsets))
        offset_path.with_suffix(".new").replace(offset_path)

    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    assert library, "clock jump injection requires libfaketime: apt install libfaketime"
    set_clock_offset("+0")
    faketime_environment = {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset_path),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
    _start_door(door, bundle, faketime_environment)
    return _measure_pulse_overruns(
        door, count, set_clock_offset, lambda: wait_until(lambda: "clock" in door.get_problems())
    )


def inject_http_flood(door: DoorHarness, bundle: Path, count: int):
    """Load the door's web server during each pulse, and return the overruns in seconds.

    16 clients request the login page continuously, and 16 send incomplete requests.
    """
    port, stop_event = reserve_port(), threading.Event()
    door.configure(web={"port": port})

    def send_requests(request: bytes) -> None:
        while not stop_event.is_set():
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", port)) as connection,
            ):
                connection.settimeout(5)
                connection.sendall(request)
                connection.recv(2**16)

    _start_door(door, bundle)
    for terminator in (b"\r\n\r\n", b"") * 16:
        request = b"GET /login HTTP/1.1\r\nHost: localhost" + terminator
        threading.Thread(target=send_requests, args=(request,), daemon=True).start()
    try:
        return _measure_pulse_overruns(door, count, lambda: None, lambda: time.sleep(0.5))
    finally:
        stop_event.set()
