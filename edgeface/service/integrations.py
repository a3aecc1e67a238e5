"""Start-up of the configured integrations. Each is imported only if it is configured."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from edgeface.config.integrations import MqttConfig
from edgeface.config.schema import Config
from edgeface.drivers.lock import LockDriver
from edgeface.service.hub_lock import HubLock
from edgeface.service.messages import (
    EventListener,
    MessageQueue,
    PublishedEvent,
    Status,
)
from edgeface.service.repository import DoorRepository
from edgeface.service.request_dispatcher import RequestDispatcher
from edgeface.service.simulation_filter import SimulatedUnlockFilter
from edgeface.storage.door.database import StorageError

if TYPE_CHECKING:
    from edgeface.service.mqtt.integration import MqttIntegration

log = logging.getLogger(__name__)


def open_integrations(
    config: Config,
    repository: DoorRepository,
    message_queue: MessageQueue,
    dispatcher: RequestDispatcher,
    lock: LockDriver,
    stack: ExitStack,
    *,
    is_simulation: bool,
) -> dict[str, EventListener]:
    """Open the configured integrations and return them by component name. `stack` closes them.

    With `is_simulation`, MQTT and webhooks receive only the unlocks that were requested explicitly.
    A hub `lock` that depends on MQTT alone reports a lost connection as its fault.
    """

    def open_mqtt_integration(mqtt_config: MqttConfig) -> MqttIntegration:
        from edgeface.service.mqtt.integration import MqttIntegration

        return stack.enter_context(
            closing(MqttIntegration(config, mqtt_config, repository.database, message_queue))
        )

    listeners: dict[str, EventListener] = {}
    if config.mqtt:
        mqtt = _DeferredIntegration(functools.partial(open_mqtt_integration, config.mqtt))
        listeners["mqtt"] = mqtt
        if isinstance(lock, HubLock) and not config.has_unlock_webhook:
            lock.get_connection_error = mqtt.get_connection_error
    for number, webhook in enumerate(config.webhook, 1):
        from edgeface.service.webhooks import WebhookIntegration

        integration = WebhookIntegration(webhook, config.state_dir)
        listeners[f"webhook {number}"] = stack.enter_context(closing(integration))
    if is_simulation and listeners:
        log.warning(
            "a recording, a BUNDLE argument or --no-liveness makes this a simulation: "
            "its unlocks are not sent to MQTT or webhooks"
        )
        listeners = {name: SimulatedUnlockFilter(listener) for name, listener in listeners.items()}
    if config.monitor:
        from edgeface.service.metrics_exporter import MetricsExporter

        exporter = stack.enter_context(closing(MetricsExporter(config.monitor)))
        listeners["monitor"] = (
            SimulatedUnlockFilter(exporter, forwards_all_events=True) if is_simulation else exporter
        )
    if config.web:
        from edgeface.web.door.listener import DoorWebServer

        listeners["web"] = stack.enter_context(
            closing(DoorWebServer(config, config.web, dispatcher))
        )
    return listeners


class _DeferredIntegration:
    """Defers `open_integration` until the door key can be read from the door database."""

    def __init__(self, open_integration: Callable[[], MqttIntegration]) -> None:
        self._open_integration = open_integration
        self._integration: MqttIntegration | None = None
        self._try_open_integration()

    @property
    def error_message(self) -> str | None:
        return (
            self._integration.error_message
            if self._integration
            else "MQTT is disabled until the door database is readable"
        )

    def get_connection_error(self) -> str | None:
        """Return the reason that events cannot be published, or None."""
        return self._integration.connection_error if self._integration else self.error_message

    def handle_event(self, event: PublishedEvent) -> None:
        if self._integration:
            self._integration.handle_event(event)

    def handle_snapshot(self, event: PublishedEvent, jpeg: bytes) -> None:
        if self._integration:
            self._integration.handle_snapshot(event, jpeg)

    def update_status(self, status: Status) -> None:
        self._try_open_integration()
        if self._integration:
            self._integration.update_status(status)

    def _try_open_integration(self) -> None:
        with suppress(StorageError):
            self._integration = self._integration or self._open_integration()
