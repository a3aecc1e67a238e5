"""The event listener that connects the service to an MQTT broker."""

import math
import time

import msgspec

from edgeface.access.audit_entry import create_service_entry
from edgeface.bundle.signing import compute_fingerprint
from edgeface.common.errors import EdgefaceError, LimitExceededError
from edgeface.config.integrations import MqttConfig
from edgeface.config.schema import Config
from edgeface.drivers.mqtt import MAX_PACKET_BYTES, MqttConnection, MqttMessage
from edgeface.drivers.tls import create_client_context
from edgeface.service.messages import (
    CommandRequest,
    ConfirmationRequest,
    LoopMessage,
    MessageQueue,
    PhoneArrivalMessage,
    PublishedEvent,
    ScanRequest,
    Status,
)
from edgeface.service.mqtt.commands import (
    CommandRejectedError,
    CommandValidator,
    ValidatedArrival,
    ValidatedCommand,
    ValidatedConfirmation,
    ValidatedMessage,
    ValidatedScan,
)
from edgeface.service.mqtt.discovery import EVENT_TYPES, build_discovery_messages
from edgeface.service.mqtt.event_outbox import MqttEventOutbox
from edgeface.service.mqtt.revocation_sync import RevocationSynchronizer
from edgeface.storage.door.database import DoorDatabase

# Republish and refetch revocation lists, in case a message was lost or a key became trusted.
RESYNC_INTERVAL_SECONDS = 60.0
# The retained "unlocked" state is republished periodically, and expires if the service crashes.
UNLOCKED_EXPIRY_SECONDS = 6
_MAX_LIST_BYTES = MAX_PACKET_BYTES - 1024  # reserves bytes for the MQTT header and topic
_REJECTION_DISPLAY_SECONDS = 120.0
_MIN_LOG_INTERVAL_SECONDS = 3600.0  # limits SD card wear from invalid messages


class MqttIntegration:
    """Publishes the door's state and events, and receives commands and revocation lists."""

    def __init__(
        self,
        config: Config,
        mqtt_config: MqttConfig,
        database: DoorDatabase,
        message_queue: MessageQueue,
    ) -> None:
        self._message_queue = message_queue
        self._synchronizer = RevocationSynchronizer(database, config.state_dir, mqtt_config.peers)
        self._validator = CommandValidator(mqtt_config, time.time())
        door_id = mqtt_config.id or compute_fingerprint(self._synchronizer.door_public_key)[:8]
        self._base_topic = f"{mqtt_config.prefix}/{door_id}"
        self._revocations_topic = f"{mqtt_config.prefix}/revocations"
        self._discovery_messages = {}
        if mqtt_config.discovery_prefix:
            self._discovery_messages = build_discovery_messages(
                config, mqtt_config, door_id, self._base_topic
            )
        self._next_log_times: dict[str, float] = {}  # monotonic seconds, by rejection cause
        self._connection_count = 0
        self._state: dict[str, object] = {}  # the last published state
        self._next_refresh_time = math.inf
        self._last_rejection = 0.0, ""  # (display deadline, message) of the last rejection
        # This door's revocation list, as (change token, signed message).
        self._cached_list: tuple[object, bytes] = None, b""
        self._is_list_sent = False
        self._next_resync_time = math.inf
        self._sync_problem: str | None = None
        self._connection = MqttConnection(
            mqtt_config.host,
            mqtt_config.port or (8883 if mqtt_config.uses_tls else 1883),
            create_client_context(mqtt_config.ca_file) if mqtt_config.uses_tls else None,
            (mqtt_config.username, mqtt_config.password),
            f"{self._base_topic}/availability",
            [f"{self._base_topic}/command", f"{self._revocations_topic}/+"],
            self._handle_message,
        )
        self._outbox = MqttEventOutbox(
            self._connection, f"{self._base_topic}/event", mqtt_config.secret, config.state_dir
        )
        self._connection.start_network_thread()

    @property
    def error_message(self) -> str | None:
        return self.connection_error or self._sync_problem

    @property
    def connection_error(self) -> str | None:
        """The reason that events cannot be published, or None while connected."""
        return self._connection.error_message

    def handle_snapshot(self, event: PublishedEvent, jpeg: bytes) -> None:
        # Do not retain: `erase` cannot delete a snapshot that is stored on the broker.
        self._connection.publish(f"{self._base_topic}/picture", jpeg)

    def handle_event(self, event: PublishedEvent) -> None:
        if event.event_type in EVENT_TYPES:
            self._outbox.publish_event(event)

    def update_status(self, status: Status) -> None:
        state = self._build_state(status)
        if self._connection_count != self._connection.connection_count:
            self._connection_count, self._is_list_sent = self._connection.connection_count, False
            self._next_resync_time = time.monotonic() + RESYNC_INTERVAL_SECONDS
            # Publish the state before "online", or subscribers briefly show the previous process's
            # state.
            self._publish_state(state)
            self._connection.publish_online_status()
            for topic, payload in self._discovery_messages.items():
                self._connection.publish(topic, payload, retain=True)
        elif state != self._state or time.monotonic() >= self._next_refresh_time:
            self._publish_state(state)
        self._outbox.resend_lost_events()
        try:
            self._sync_revocations()
        except EdgefaceError as error:
            self._sync_problem = f"cannot synchronise revocations: {error}"

    def close(self) -> None:
        """Publish "locked" if the last published state was "unlocked", then disconnect."""
        if self._state.get("lock") == "unlocked":  # the event loop locks the door on exit
            self._publish_state(self._state | {"lock": "locked", "hold_until": None})
        self._connection.close()

    def _build_state(self, status: Status) -> dict[str, object]:
        problems = {
            component: message
            for component, message in status.problems.items()
            if component != "mqtt"
        }
        # Publish the last rejection, so that Home Assistant shows why a control had no effect.
        display_deadline, rejection_message = self._last_rejection
        if time.monotonic() < display_deadline:
            problems["command"] = rejection_message
        fields = ("lock", "door", "alarm", "lockdown", "hold_until")
        return {field: getattr(status, field) for field in fields} | {"problems": problems}

    def _publish_state(self, state: dict[str, object]) -> None:
        expiry_seconds = UNLOCKED_EXPIRY_SECONDS if state["lock"] == "unlocked" else None
        self._state = state
        self._next_refresh_time = (
            time.monotonic() + expiry_seconds / 3 if expiry_seconds else math.inf
        )
        payload = msgspec.json.encode(state)
        self._connection.publish(
            f"{self._base_topic}/state", payload, retain=True, expiry_seconds=expiry_seconds
        )

    def _sync_revocations(self) -> None:
        self._synchronizer.merge_received_lists()
        if time.monotonic() >= self._next_resync_time:
            self._is_list_sent, self._next_resync_time = (
                False,
                time.monotonic() + RESYNC_INTERVAL_SECONDS,
            )
            self._connection.fetch_retained_messages(f"{self._revocations_topic}/+")
        if (change_token := self._synchronizer.get_change_token()) != self._cached_list[0]:
            self._cached_list, self._is_list_sent = (
                (change_token, self._synchronizer.build_signed_list()),
                False,
            )
        if not self._is_list_sent:
            message, self._is_list_sent = self._cached_list[1], True
            if len(message) > _MAX_LIST_BYTES:
                raise LimitExceededError(
                    f"the revocation list is {len(message)} bytes; "
                    f"the limit is {_MAX_LIST_BYTES} bytes",
                    limit=_MAX_LIST_BYTES,
                    size=len(message),
                )
            self._connection.publish(
                f"{self._revocations_topic}/{self._synchronizer.door_public_key.hex()}",
                message,
                retain=True,
            )
            self._sync_problem = None

    def _handle_message(self, message: MqttMessage) -> None:
        if not message.payload:  # an empty payload only clears a retained message
            return
        if message.topic != f"{self._base_topic}/command":
            if not self._synchronizer.receive_revocation_list(message.payload):
                self._log_ignored_message(
                    "untrusted_list", "revocation list ignored: not signed by a door of this site"
                )
            return
        try:
            accepted = self._validator.validate_command(
                message.payload, message.retained, time.time()
            )
        except CommandRejectedError as error:
            reason = f"command ignored: {error}"
            self._last_rejection = time.monotonic() + _REJECTION_DISPLAY_SECONDS, reason
            self._log_ignored_message(error.cause, reason)
        else:
            self._last_rejection = 0.0, ""
            self._message_queue.put(_build_loop_message(accepted, time.monotonic()))

    def _log_ignored_message(self, cause: str, reason: str) -> None:
        """Log `reason`, at most once per `_MIN_LOG_INTERVAL_SECONDS` for each constant `cause`."""
        if time.monotonic() >= self._next_log_times.get(cause, 0.0):
            self._next_log_times[cause] = time.monotonic() + _MIN_LOG_INTERVAL_SECONDS
            self._message_queue.put(create_service_entry("ignore", reason, "mqtt"))


def _build_loop_message(message: ValidatedMessage, receive_time: float) -> LoopMessage:
    match message:
        case ValidatedArrival(person):
            return PhoneArrivalMessage(receive_time, person, "mqtt")
        case ValidatedConfirmation(event_id):
            return ConfirmationRequest(receive_time, event_id, "mqtt")
        case ValidatedScan():
            return ScanRequest(receive_time)
        case ValidatedCommand(command, seconds):
            return CommandRequest(receive_time, command, "mqtt", seconds=seconds)
