"""Home Assistant MQTT discovery messages for the door's entities."""

from collections.abc import Iterator

import msgspec

from edgeface.access.decisions import DecisionAction
from edgeface.common.version import __version__
from edgeface.config.integrations import MqttConfig
from edgeface.config.schema import Config
from edgeface.service.late_events import LATE_UNLOCK_EVENT_TYPE
from edgeface.service.mqtt import commands

# Problems are not access events; they are published in the state topic.
EVENT_TYPES = tuple(
    action
    for action in DecisionAction
    if action not in (DecisionAction.PROBLEM, DecisionAction.MENDED)
)
_Entity = dict[str, object]


def build_discovery_messages(
    config: Config, mqtt_config: MqttConfig, door_id: str, base_topic: str
) -> dict[str, bytes]:
    """Return the discovery payloads by topic.

    An entity that `config` disables gets an empty payload, which deletes any retained definition.
    """
    node_id = f"edgeface_{door_id}"
    device = {
        "identifiers": [node_id],
        "name": config.door.name,
        "model": "edgeface",
        "sw_version": __version__,
    }
    messages = {}
    for component, name, entity, is_enabled in (
        *_iter_sensor_entities(config, base_topic),
        *_iter_control_entities(config, mqtt_config, base_topic),
    ):
        common_fields = {
            "unique_id": f"{node_id}_{name}",
            "availability_topic": f"{base_topic}/availability",
            "device": device,
        }
        payload = msgspec.json.encode(entity | common_fields) if is_enabled else b""
        messages[f"{mqtt_config.discovery_prefix}/{component}/{node_id}/{name}/config"] = payload
    return messages


def _build_binary_entity(
    base_topic: str, name: str, condition: str, **extra_fields: object
) -> _Entity:
    template = f"{{{{ 'ON' if {condition} else 'OFF' }}}}"
    return {
        "name": name,
        "state_topic": f"{base_topic}/state",
        "value_template": template,
        **extra_fields,
    }


def _iter_sensor_entities(
    config: Config, base_topic: str
) -> Iterator[tuple[str, str, _Entity, bool]]:
    access: _Entity = {
        "name": "Access",
        "state_topic": f"{base_topic}/event",
        "event_types": (*EVENT_TYPES, LATE_UNLOCK_EVENT_TYPE),
    }
    yield "event", "access", access, True

    problem = _build_binary_entity(
        base_topic, "Problem", "value_json.problems", device_class="problem"
    ) | {
        "entity_category": "diagnostic",
        "json_attributes_topic": f"{base_topic}/state",
        "json_attributes_template": "{{ value_json.problems | tojson }}",
    }
    yield "binary_sensor", "problem", problem, True

    has_contact = config.gpio.contact is not None
    door = _build_binary_entity(
        base_topic, "Door", "value_json.door == 'open'", device_class="door"
    )
    yield "binary_sensor", "door", door, has_contact
    alarm = _build_binary_entity(base_topic, "Alarm", "value_json.alarm", device_class="tamper")
    yield "binary_sensor", "alarm", alarm, has_contact

    hold_until: _Entity = {
        "name": "Held open until",
        "device_class": "timestamp",
        "state_topic": f"{base_topic}/state",
        "value_template": "{{ value_json.hold_until | default(None) | as_datetime(None) }}",
    }
    yield "sensor", "hold_until", hold_until, not config.has_panel

    snapshot: _Entity = {
        "name": "Last visitor",
        "image_topic": f"{base_topic}/picture",
        "content_type": "image/jpeg",
    }
    yield "image", "visitor", snapshot, config.log.pictures


def _iter_control_entities(
    config: Config, mqtt_config: MqttConfig, base_topic: str
) -> Iterator[tuple[str, str, _Entity, bool]]:
    """Yield controls under `base_topic`, or sensors if `mqtt_config.remote_unlock` is false."""
    accepts_commands, has_lock = mqtt_config.remote_unlock, not config.has_panel
    command_fields = {
        "command_topic": f"{base_topic}/command",
        "command_template": commands.COMMAND_TEMPLATE,
    }

    def build_switch(binary_entity: _Entity, on_action: str, off_action: str) -> _Entity:
        payloads = {
            "payload_on": on_action,
            "payload_off": off_action,
            "state_on": "ON",
            "state_off": "OFF",
        }
        return binary_entity | command_fields | payloads

    lock: _Entity = {
        "name": None,
        "state_topic": f"{base_topic}/state",
        "value_template": "{{ value_json.lock | upper }}",
    }
    yield "lock", "lock", lock | command_fields, has_lock and accepts_commands
    unlocked = _build_binary_entity(
        base_topic, "Lock", "value_json.lock == 'unlocked'", device_class="lock"
    )
    yield "binary_sensor", "lock", unlocked, has_lock and not accepts_commands

    # Use `get`: a retained state from release 0.1.0 lacks these keys.
    lockdown = _build_binary_entity(
        base_topic, "Lockdown", "value_json.get('lockdown')", icon="mdi:shield-lock"
    )
    yield "switch", "lockdown", build_switch(lockdown, "LOCKDOWN", "RESUME"), accepts_commands
    yield "binary_sensor", "lockdown", lockdown, not accepts_commands

    hold = _build_binary_entity(
        base_topic, "Hold open", "value_json.get('hold_until')", icon="mdi:door-open"
    )
    yield "switch", "hold", build_switch(hold, "HOLD", "LOCK"), has_lock and accepts_commands

    arrival: _Entity = {
        "name": "Phone arrived",
        "command_topic": f"{base_topic}/command",
        "command_template": commands.ARRIVAL_TEMPLATE,
        "icon": "mdi:cellphone-marker",
    }
    # If the mode requires a card or PIN, a phone arrival or confirmation cannot grant access.
    is_hands_free = not config.build_rules().needs_credential
    yield "notify", "arrival", arrival, mqtt_config.accepts_arrivals and is_hands_free

    confirmation: _Entity = {
        "name": "Confirm",
        "command_topic": f"{base_topic}/command",
        "command_template": commands.CONFIRMATION_TEMPLATE,
        "icon": "mdi:account-check",
    }
    yield (
        "notify",
        "confirmation",
        confirmation,
        mqtt_config.accepts_confirmations and is_hands_free,
    )

    scan: _Entity = {"name": "Scan", "payload_press": "SCAN", "icon": "mdi:face-recognition"}
    yield "button", "scan", scan | command_fields, mqtt_config.accepts_scans
