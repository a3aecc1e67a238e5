from edgeface.access.decisions import DecisionReason
from edgeface.access.door_position import DoorPositionMonitor


def make_closed_door_monitor():
    monitor = DoorPositionMonitor(held_open_seconds=30, forced_alarm=True)
    monitor.update_position(0, False, unlocked_until=0)
    return monitor


def test_opening_locked_door_sets_forced_alarm_until_it_closes():
    monitor = make_closed_door_monitor()
    assert [alarm.reason for alarm in monitor.update_position(10, True, 5)] == [
        DecisionReason.FORCED
    ]
    assert monitor.update_position(12, False, 5) == []
    assert monitor.alarm is None


def test_held_open_alarm_triggers_once_after_unlock():
    monitor = make_closed_door_monitor()
    assert (
        monitor.update_position(10, True, unlocked_until=9.5)
        == monitor.check_held_open_timeout(39)
        == []
    )
    assert [alarm.reason for alarm in monitor.check_held_open_timeout(40)] == [
        DecisionReason.HELD_OPEN
    ]
    assert monitor.check_held_open_timeout(100) == []


def test_door_open_at_startup_triggers_no_forced_alarm():
    assert DoorPositionMonitor(30, True).update_position(100, True, unlocked_until=0) == []


def test_held_open_timer_starts_when_timed_unlock_ends():
    monitor = make_closed_door_monitor()
    assert monitor.update_position(10, True, unlocked_until=1000) == []
    monitor.reset_held_open_timer(1000)
    assert monitor.check_held_open_timeout(1029) == []
    assert [alarm.reason for alarm in monitor.check_held_open_timeout(1030)] == [
        DecisionReason.HELD_OPEN
    ]
