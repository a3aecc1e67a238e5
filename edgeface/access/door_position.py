"""Alarms from the door position switch (door contact)."""

from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason

# The switch can report an opening just after the relock time; this is not a forced-open alarm.
RELOCK_GRACE_SECONDS = 1.0


class DoorPositionMonitor:
    """Generates the door-forced-open and door-held-open alarms."""

    def __init__(self, held_open_seconds: float, forced_alarm: bool) -> None:
        self._held_open_seconds = held_open_seconds
        self._forced_alarm = forced_alarm
        self._opened_time: float | None = None
        self.is_open: bool | None = None  # None until the switch has been read
        self.alarm: DecisionReason | None = None  # latched until the door closes

    def update_position(
        self, time_seconds: float, is_open: bool, unlocked_until: float
    ) -> list[AccessDecision]:
        """Record the switch state `is_open`, and return an alarm if the door was forced open.

        The first call sets the initial state and never returns an alarm.
        """
        was_open, self.is_open = self.is_open, is_open
        if is_open == was_open:
            return []
        self._opened_time, self.alarm = time_seconds if is_open else None, None
        if (
            was_open is False
            and self._forced_alarm
            and time_seconds > unlocked_until + RELOCK_GRACE_SECONDS
        ):
            return self._trigger_alarm(time_seconds, DecisionReason.FORCED)
        return []

    def reset_held_open_timer(self, time_seconds: float) -> None:
        """Restart the held-open timer at `time_seconds`, and clear `alarm`."""
        self._opened_time, self.alarm = time_seconds if self.is_open else None, None

    def check_held_open_timeout(self, time_seconds: float) -> list[AccessDecision]:
        """Return an alarm, once, if the door is open for `held_open_seconds` at `time_seconds`."""
        if self._opened_time is None or time_seconds < self._opened_time + self._held_open_seconds:
            return []
        self._opened_time = None
        return self._trigger_alarm(time_seconds, DecisionReason.HELD_OPEN)

    def _trigger_alarm(self, time_seconds: float, reason: DecisionReason) -> list[AccessDecision]:
        self.alarm = self.alarm or reason
        return [AccessDecision(time_seconds, DecisionAction.ALARM, reason, actor="contact")]
