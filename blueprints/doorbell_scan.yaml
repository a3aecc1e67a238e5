blueprint:
  name: "edgeface: scan when the doorbell is pressed"
  description: >-
    Presses the door's Scan button at each doorbell press. With `scan = true` in the door's [mqtt]
    settings, faces are evaluated only after a press.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    doorbell:
      name: The doorbell's button
      description: An event entity, or a binary sensor that turns on.
      selector:
        entity:
          filter:
            - domain: [event, binary_sensor]
    scan:
      name: The door's Scan entity
      selector:
        entity:
          filter:
            - integration: mqtt
              domain: button

triggers:
  # A restart restores the entity's state from "unavailable" without a press.
  - trigger: state
    entity_id: !input doorbell
    not_from: [unavailable]
    not_to: [unavailable, unknown]

conditions:
  # The state of an event entity is the time of its last event.
  - >-
    {% set before, after = trigger.from_state, trigger.to_state %}
    {% if before is none or after is none %}
      {{ false }}
    {% elif after.domain == "event" %}
      {{ (now() - after.state | as_datetime).total_seconds() | abs < 10 }}
    {% else %}
      {{ (before.state, after.state) == ("off", "on") }}
    {% endif %}

actions:
  - action: button.press
    target:
      entity_id: !input scan

mode: queued
