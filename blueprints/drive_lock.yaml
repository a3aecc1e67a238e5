blueprint:
  name: "edgeface: open another lock"
  description: >-
    Unlocks a smart lock whenever the door unlocks, and locks it again, but not during a hold. Set
    `driver = "hub"` in the door's [lock] settings. Only an event that the door has signed with its
    secret unlocks, and only once.
  domain: automation
  homeassistant:
    min_version: 2025.4.0
  input:
    access:
      name: The door's Access entity
      selector:
        entity:
          filter:
            - integration: mqtt
              domain: event
    lock:
      name: The other lock
      description: The smart lock, not the lock entity of the edgeface device.
      selector:
        entity:
          filter:
            - domain: lock
    secret:
      name: The door's secret
      description: The value of `secret` in the [mqtt] section of /etc/edgeface/door.toml.
      selector:
        text:
          type: password
    relock_seconds:
      name: Lock it again after
      description: 0 disables relocking by this automation.
      default: 30
      selector:
        number:
          min: 0
          max: 3600
          unit_of_measurement: s

variables:
  access: !input access
  lock: !input lock
  secret: !input secret
  relock_seconds: !input relock_seconds
  # The door's only sensor is "Held open until", whose state is a time during a hold.
  hold_sensor: >-
    {{ device_entities(device_id(access)) | select("match", "sensor[.]") | first | default("") }}

triggers:
  - trigger: state
    entity_id: !input access
  # A restart cancels a pending relock, so schedule one at every start.
  - trigger: homeassistant
    event: start
    id: start

conditions:
  - or:
      - "{{ trigger.id == 'start' and relock_seconds > 0 }}"
      - and:
          - "{{ trigger.id != 'start' }}"
          # A restart restores the entity's last event, so require a new id and a recent time.
          - >-
            {% set before, after = trigger.from_state, trigger.to_state %}
            {{ before is not none and after is not none
               and "unavailable" not in (before.state, after.state)
               and after.attributes.get("id") not in (none, before.attributes.get("id"))
               and (now() - after.attributes.time | as_datetime).total_seconds() | abs < 10 }}
          # Any client of the broker can publish an event. An unlock needs the door's signature,
          # and must be newer than this automation's last run, which rejects a replay.
          - >-
            {% set event = trigger.to_state.attributes %}
            {% if event.event_type == "unlock" %}
              {% set fields = [secret, event.id, event.time, "unlock", event.get("unlock_seconds")] %}
              {% set signature = [secret, fields | join("|") | sha256] | join("|") | sha256 %}
              {{ secret | length >= 32 and event.get("signature") == signature
                 and as_timestamp(event.time) > as_timestamp(this.attributes.last_triggered, 0) }}
            {% else %}
              {{ event.event_type in ("lock", "lockdown") and relock_seconds > 0 }}
            {% endif %}
  # Unlocking the door's own lock entity would trigger this automation again.
  - "{{ device_id(lock) != device_id(access) }}"

actions:
  - variables:
      event_type: "{{ 'start' if trigger.id == 'start' else trigger.to_state.attributes.event_type }}"
      # `hold_sensor` is not signed, so it can end a hold early, but not extend it past this time.
      hold_deadline: >-
        {{ now().timestamp()
           + (trigger.to_state.attributes.unlock_seconds | int if event_type == "unlock" else 86400) }}
  - if: "{{ event_type == 'unlock' }}"
    then:
      # An error must not skip the relock: the lock may have opened, now or in the cancelled run.
      - action: lock.unlock
        continue_on_error: true
        target:
          entity_id: !input lock
  - condition: template
    value_template: "{{ relock_seconds > 0 }}"
  - if: "{{ event_type in ('unlock', 'start') }}"
    then:
      - delay:
          seconds: !input relock_seconds
      # A hold normally ends with a `lock` event, which restarts this automation. If the door goes
      # offline instead, lock unless it is back, and still held, within `relock_seconds`.
      - repeat:
          while: "{{ hold_sensor != '' and has_value(hold_sensor) and now().timestamp() < hold_deadline }}"
          sequence:
            - wait_template: "{{ not has_value(hold_sensor) }}"
              timeout: "{{ [hold_deadline - now().timestamp(), 0] | max }}"
            - delay:
                seconds: !input relock_seconds
  # Home Assistant drops an action on an entity that is not loaded yet, or unavailable.
  - wait_template: "{{ states[lock] is not none and states(lock) != 'unavailable' }}"
  - action: lock.lock
    target:
      entity_id: !input lock

mode: restart
