import time
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edgeface.drivers import lock
from edgeface.drivers.fake import FakeChip, FakePin, read_fake_pin
from edgeface.drivers.lock import RelayLock
from tests.service.harness import wait_until


@pytest.mark.parametrize("active_low", [False, True])
def test_relay_starts_locked_and_relocks_after_pulse(active_low):
    chip = FakeChip()
    with closing(RelayLock(chip.request_output(17, active_low=active_low), 0.1)) as relay:
        start_time = time.monotonic()
        relay.unlock_door(None)
        wait_until(lambda: not relay.is_unlocked)
    assert [edge.low for edge in chip.transitions] == [not active_low, active_low, not active_low]
    assert chip.transitions[2].timestamp - start_time >= 0.1


def test_close_during_pulse_deactivates_relay(tmp_path):
    with closing(RelayLock(FakePin(tmp_path / "pin"), 60)) as relay:
        relay.unlock_door(None)
        assert read_fake_pin(tmp_path / "pin").active
    assert read_fake_pin(tmp_path / "pin")[:2] == (False, 1)


def test_failed_relock_is_retried_until_it_succeeds(tmp_path):
    class FailingPin(FakePin):
        should_fail = False

        def set_active(self, active):
            if self.should_fail:
                raise OSError("no such device")
            super().set_active(active)

    pin = FailingPin(tmp_path / "pin")
    with closing(RelayLock(pin, 60)) as relay:
        relay.unlock_door(None)
        pin.should_fail = True
        relay.force_lock()
        assert "cannot deactivate the lock relay" in relay.fault_message
        pin.should_fail = False
        wait_until(lambda: relay.error_message is None)
        assert not read_fake_pin(tmp_path / "pin").active


def test_timed_unlock_is_shortened_by_another_timed_unlock_but_not_by_pulse(tmp_path):
    with closing(RelayLock(FakePin(tmp_path / "pin"), 0.1)) as relay:
        relay.unlock_door(None, 3600)
        end_time = relay.unlocked_until
        relay.unlock_door(None)
        assert relay.unlocked_until == end_time
        relay.unlock_door(None, 0.1)
        wait_until(lambda: not relay.is_unlocked)


def test_relock_ends_timed_unlock_after_exit_pulse(tmp_path):
    with closing(RelayLock(FakePin(tmp_path / "pin"), 0.2)) as relay:
        relay.unlock_door(None, 3600)
        start_time = time.monotonic()
        relay.unlock_for_exit()
        relay.relock_door()
        wait_until(lambda: not relay.is_unlocked)
        assert read_fake_pin(tmp_path / "pin").change_time - start_time >= 0.19


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(["entry", "exit", "relock", "force_lock", 1, 8, 60]), max_size=8))
@example(["exit", 1])
@example(["entry", 1])
@example([60, "exit", 1])
def test_door_locks_when_the_last_overlapping_unlock_ends(operations):
    """A number is a timed unlock in seconds. Operations are 2 s apart, and a pulse lasts 5 s."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    end_time_by_source = {}
    with (
        mock.patch.object(lock, "time", clock),
        closing(RelayLock(FakeChip().request_output(17), 5)) as relay,
    ):
        for operation in operations:
            clock.now += 2
            match operation:
                case "entry":
                    relay.unlock_door(None)
                    end_time_by_source["entry"] = clock.now + 5
                case "exit":
                    relay.unlock_for_exit()
                    end_time_by_source["exit"] = clock.now + 5
                case "relock":
                    relay.relock_door()
                    end_time_by_source = {"exit": end_time_by_source.get("exit", 0)}
                case "force_lock":
                    relay.force_lock()
                    end_time_by_source = {}
                case duration_seconds:
                    relay.unlock_door(None, duration_seconds)
                    end_time_by_source["timed"] = clock.now + duration_seconds
            expected_end_time = max([clock.now, *end_time_by_source.values()])
            assert max(clock.now, relay.unlocked_until) == expected_end_time
