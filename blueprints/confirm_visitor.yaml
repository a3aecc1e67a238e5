blueprint:
  name: "edgeface: ask a phone to confirm a visitor"
  description: >-
    When the door recognises a moving face but cannot judge its liveness, as at night, sends the
    snapshot to a phone with an Unlock button that works once, for one minute. Requires
    `confirmations = true` in the door's [mqtt] settings and `pictures = true` in [log].
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    access:
      name: The door's Access entity
      selector:
        entity:
          filter:
            - integration: mqtt
              domain: event
    picture:
      name: The door's Last visitor entity
      selector:
        entity:
          filter:
            - integration: mqtt
              domain: image
    confirm:
      name: The door's Confirm entity
      selector:
        entity:
          filter:
            - integration: mqtt
              domain: notify
    phone:
      name: Phone
      selector:
        device:
          filter:
            - integration: mobile_app

variables:
  picture: !input picture
  confirm: !input confirm
  phone: !input phone
  notify_action: "notify.mobile_app_{{ device_attr(phone, 'name') | slugify }}"
  # Names this door and phone, so that only one automation responds to the button.
  action_prefix: "EDGEFACE:{{ confirm }}:{{ phone }}:"

triggers:
  - trigger: state
    entity_id: !input access
    id: access
  - trigger: event
    event_type: mobile_app_notification_action
    id: button

conditions:
  # A restart restores the entity's last event, so require a new id and a recent time.
  - >-
    {% if trigger.id == "button" %}
      {{ (trigger.event.data.get("action") | string).startswith(action_prefix) }}
    {% else %}
      {% set before, after = trigger.from_state, trigger.to_state %}
      {{ before is not none and after is not none
         and "unavailable" not in (before.state, after.state)
         and after.attributes.get("id") not in (none, before.attributes.get("id"))
         and (now() - after.attributes.time | as_datetime).total_seconds() | abs < 60
         and (after.attributes.get("confirmable") is true
              or (after.attributes.event_type, after.attributes.actor) == ("deny", "mqtt")) }}
    {% endif %}

actions:
  - choose:
      # The door enforces the timeout, the single use and the access rules.
      - conditions: "{{ trigger.id == 'button' }}"
        sequence:
          - action: notify.send_message
            target:
              entity_id: !input confirm
            data:
              message: "{{ trigger.event.data.action.removeprefix(action_prefix) }}"
      - conditions: "{{ trigger.to_state.attributes.get('confirmable') is true }}"
        sequence:
          - action: "{{ notify_action }}"
            data:
              # Android renders a message as HTML, so a name must not open a tag.
              message: >-
                {% set event = trigger.to_state.attributes %}
                {{- "Is this {} at {}?".format(event.person, event.door) | replace("<", "‹") }}
              # Omit the image if this event has no snapshot: the entity still holds the previous one.
              data: >-
                {% set event = trigger.to_state.attributes %}
                {{ dict(
                     {"image": "/api/image_proxy/" ~ picture} if event.picture else {},
                     actions=[{"action": action_prefix ~ event.id, "title": "Unlock",
                               "authenticationRequired": true}],
                     tag=confirm, timeout=60, ttl=0, priority="high",
                     push={"interruption-level": "time-sensitive"}) }}
    default:
      - action: "{{ notify_action }}"
        data:
          message: "Not unlocked: {{ trigger.to_state.attributes.reason }}"
          data:
            tag: !input confirm

mode: parallel
