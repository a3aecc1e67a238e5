"""Validation of MQTT commands, with replay protection for those that grant access."""

from collections import deque
from typing import NamedTuple

import msgspec

from edgeface.access.commands import DoorCommand
from edgeface.common.errors import EdgefaceError
from edgeface.config.integrations import MqttConfig
from edgeface.service.messages import MAX_TIMED_UNLOCK_SECONDS

MAX_COMMAND_AGE_SECONDS = 10.0
MAX_COMMAND_BYTES = 1024
MAX_RECENT_COMMANDS = 32  # accepted commands per action within the replay window
_MIN_UNLOCK_INTERVAL_SECONDS = 1.0
_COMMANDS_BY_ACTION: dict[str, DoorCommand] = {
    "UNLOCK": DoorCommand.UNLOCK,
    "HOLD": DoorCommand.UNLOCK,
    "LOCK": DoorCommand.LOCK,
    "LOCKDOWN": DoorCommand.LOCKDOWN,
    "RESUME": DoorCommand.RESUME,
}
_ACTIONS = (*_COMMANDS_BY_ACTION, "ARRIVE", "CONFIRM", "SCAN")
# Jinja templates, which Home Assistant renders when it publishes a command.
_TIME_FIELD_TEMPLATE = '"time": {{ as_timestamp(now()) }}'
COMMAND_TEMPLATE = '{"action": "{{ value }}", ' + _TIME_FIELD_TEMPLATE + "}"
ARRIVAL_TEMPLATE = (
    '{"action": "ARRIVE", "person": {{ value | tojson }}, ' + _TIME_FIELD_TEMPLATE + "}"
)
CONFIRMATION_TEMPLATE = (
    '{"action": "CONFIRM", "id": {{ value | tojson }}, ' + _TIME_FIELD_TEMPLATE + "}"
)


class CommandRejectedError(EdgefaceError):
    """A command failed validation.

    `cause` is a constant that identifies the failed check, and the key of the log's rate limit.
    The message is written to the audit log, so it may contain numbers and a member of `_ACTIONS`,
    but no other payload text, which is untrusted and may be a person's name.
    """

    code = "command_rejected"

    def __init__(self, message: str, /, *, cause: str, **values: object) -> None:
        super().__init__(message, **values)
        self.cause = cause


class ValidatedCommand(NamedTuple):
    """An accepted command, with the fields that `CommandRequest` takes."""

    command: DoorCommand
    seconds: float | None = None


class ValidatedArrival(NamedTuple):
    """An accepted phone arrival. `person` is the name or id of the phone's owner."""

    person: str


class ValidatedConfirmation(NamedTuple):
    """An accepted confirmation. The policy checks whether `event_id` is confirmable."""

    event_id: str


class ValidatedScan(NamedTuple):
    """An accepted SCAN command."""


type ValidatedMessage = ValidatedCommand | ValidatedArrival | ValidatedConfirmation | ValidatedScan


class _CommandPayload(msgspec.Struct, frozen=True):
    action: str
    time: float | None = None
    seconds: float | None = None
    person: str | None = None
    id: str | None = None


class CommandValidator:
    """Checks each command's permission and age, and rejects replays."""

    def __init__(self, mqtt_config: MqttConfig, start_time: float) -> None:
        self._config = mqtt_config
        self._start_time = start_time
        # Accepted commands by action, as (receive time, (payload time, person or event id)).
        self._recent_commands: dict[str, deque[tuple[float, object]]] = {
            action: deque() for action in _ACTIONS
        }

    def validate_command(self, message: bytes, retained: bool, now: float) -> ValidatedMessage:
        """Parse and validate the payload `message`, or raise `CommandRejectedError`.

        `retained` is the MQTT retain flag, and `now` is the Unix time in seconds.
        """
        if retained:
            raise CommandRejectedError(
                "retained messages are not accepted; publish with retain = false", cause="retained"
            )
        payload = _parse_payload(message)
        if (action := payload.action.upper()) not in _ACTIONS:
            raise CommandRejectedError(
                f"action must be one of {', '.join(_ACTIONS)}, "
                f"got an unknown value of {len(payload.action)} characters",
                cause="unknown_action",
                action=action,
            )
        self._check_permission(action)
        command = self._build_command(action, payload)
        # LOCK and LOCKDOWN only restrict access, so clock skew must not block them.
        if action not in ("LOCK", "LOCKDOWN"):
            self._check_timestamp(payload.time, now)
            subject = None if isinstance(command, ValidatedCommand) else command
            self._check_and_record_nonce(action, (payload.time, subject), now)
        return command

    def _check_permission(self, action: str) -> None:
        if action == "ARRIVE":
            if not self._config.accepts_arrivals:
                raise CommandRejectedError(
                    "arrivals and remote_unlock are both false in [mqtt]", cause="arrivals_disabled"
                )
        elif action == "CONFIRM":
            if not self._config.accepts_confirmations:
                raise CommandRejectedError(
                    "confirmations and remote_unlock are both false in [mqtt]",
                    cause="confirmations_disabled",
                )
        elif action == "SCAN":
            if not self._config.accepts_scans:
                raise CommandRejectedError(
                    "scan and remote_unlock are both false in [mqtt]", cause="scan_disabled"
                )
        elif action != "LOCK" and not self._config.remote_unlock:
            raise CommandRejectedError(
                f"remote_unlock is false in [mqtt], got action {action}",
                cause="remote_unlock_disabled",
                action=action,
            )

    def _build_command(self, action: str, payload: _CommandPayload) -> ValidatedMessage:
        if action == "HOLD":
            seconds = (
                60.0 * self._config.hold_minutes if payload.seconds is None else payload.seconds
            )
            if not 1 <= seconds <= MAX_TIMED_UNLOCK_SECONDS:
                raise CommandRejectedError(
                    f"seconds must be between 1 and {MAX_TIMED_UNLOCK_SECONDS}, got {seconds!r}",
                    cause="seconds_out_of_range",
                    seconds=seconds,
                )
            return ValidatedCommand(DoorCommand.UNLOCK, seconds=seconds)
        if action == "ARRIVE":
            if not (person := (payload.person or "").strip()):
                raise CommandRejectedError(
                    'person is missing or empty; add "person": NAME', cause="missing_person"
                )
            return ValidatedArrival(person)
        if action == "CONFIRM":
            if not (event_id := (payload.id or "").strip()):
                raise CommandRejectedError(
                    'id is missing or empty; add "id": EVENT_ID', cause="missing_id"
                )
            return ValidatedConfirmation(event_id)
        if action == "SCAN":
            return ValidatedScan()
        return ValidatedCommand(_COMMANDS_BY_ACTION[action])

    def _check_timestamp(self, send_time: float | None, now: float) -> None:
        if send_time is None:
            raise CommandRejectedError(
                'time is missing; send {"action": ACTION, "time": UNIX_SECONDS}',
                cause="missing_time",
            )
        # Reject a time before `start_time`: the previous process may have executed the command.
        if (
            not max(now - MAX_COMMAND_AGE_SECONDS, self._start_time - 1)
            <= send_time
            <= now + MAX_COMMAND_AGE_SECONDS
        ):
            raise CommandRejectedError(
                f"time is stale or over {MAX_COMMAND_AGE_SECONDS:g} seconds ahead, "
                f"got {send_time!r} at door time {now:.1f}; "
                "check the sender's clock and the door's clock",
                cause="time_out_of_range",
                time=send_time,
                now=now,
            )

    def _check_and_record_nonce(self, action: str, nonce: object, now: float) -> None:
        recent_commands = self._recent_commands[action]
        while recent_commands and abs(now - recent_commands[0][0]) > 2 * MAX_COMMAND_AGE_SECONDS:
            recent_commands.popleft()
        is_too_soon = (
            recent_commands and abs(now - recent_commands[-1][0]) < _MIN_UNLOCK_INTERVAL_SECONDS
        )
        if (action == "UNLOCK" and is_too_soon) or any(
            nonce == seen_nonce for _, seen_nonce in recent_commands
        ):
            raise CommandRejectedError(
                f"duplicate of a recent command with action {action}",
                cause="duplicate",
                action=action,
            )
        if len(recent_commands) >= MAX_RECENT_COMMANDS:
            raise CommandRejectedError(
                f"rate limit exceeded: {MAX_RECENT_COMMANDS} commands per action "
                f"in {2 * MAX_COMMAND_AGE_SECONDS:g} seconds, for action {action}",
                cause="rate_limit",
                action=action,
            )
        recent_commands.append((now, nonce))


def _parse_payload(message: bytes) -> _CommandPayload:
    if len(message) > MAX_COMMAND_BYTES:
        raise CommandRejectedError(
            f"payload is longer than {MAX_COMMAND_BYTES} bytes, got {len(message)}",
            cause="payload_too_long",
            size=len(message),
        )
    if message.strip().isalpha():
        return _CommandPayload(message.strip().decode())
    try:
        return msgspec.json.decode(message, type=_CommandPayload, strict=False)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise CommandRejectedError(
            "payload must be a JSON object with action and time, "
            f"got {len(message)} bytes that do not match that schema",
            cause="malformed_payload",
        ) from None
