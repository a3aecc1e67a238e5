import signal

import pytest

from edgeface.common.errors import EdgefaceError
from edgeface.config.file import load_config
from edgeface.service import lifecycle_log
from edgeface.service.daemon import run_service


def list_stop_reasons(door):
    return [entry.reason for entry in door.list_audit_entries("stop")]


@pytest.mark.slow
def test_killed_service_is_logged_once_at_the_next_start(make_door):
    door = make_door().spawn().wait_until_ready()
    door.stop(signal.SIGKILL)
    door.start().stop()
    door.start()
    entries = door.list_audit_entries("start", "stop")
    assert [entry.action for entry in entries] == ["start", "stop", "start", "stop", "start"]
    assert [entry.number for entry in entries if entry.code == "unclean_stop"] == [
        entries[1].number
    ]
    assert "process was killed" in entries[1].reason


def test_marker_from_a_previous_boot_is_logged_as_a_system_restart(make_door):
    door = make_door()
    door.state_dir.mkdir(exist_ok=True)
    (door.state_dir / lifecycle_log.RUN_MARKER_FILE).write_text("a previous boot id")
    (reason,) = list_stop_reasons(door.start())
    assert "power failure or watchdog reset" in reason


def test_fatal_error_is_logged_with_its_message(make_door):
    def raise_fatal_error():
        raise EdgefaceError("the camera thread hangs")

    door = make_door()
    with pytest.raises(EdgefaceError):
        run_service(load_config(door.config_path), raise_fatal_error)
    assert list_stop_reasons(door.start()) == [
        "the service stopped uncleanly: the camera thread hangs"
    ]
