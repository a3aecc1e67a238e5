blueprint:
  name: "edgeface: send a stranger's picture to a phone"
  description: >-
    Notifies a phone when the door denies access to an unknown face. The snapshot requires
    `pictures = true` in the door's [log] settings.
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
    phone:
      name: Phone
      selector:
        device:
          filter:
            - integration: mobile_app
    quiet_seconds:
      name: Pause after a notification
      default: 60
      selector:
        number:
          min: 0
          max: 3600
          unit_of_measurement: s

variables:
  picture: !input picture
  phone: !input phone

triggers:
  - trigger: state
    entity_id: !input access

conditions:
  # A restart restores the entity's last event, so require a new id and a recent time.
  - >-
    {% set before, after = trigger.from_state, trigger.to_state %}
    {{ before is not none and after is not none
       and "unavailable" not in (before.state, after.state)
       and after.attributes.get("id") not in (none, before.attributes.get("id"))
       and (now() - after.attributes.time | as_datetime).total_seconds() | abs < 60 }}
  - >-
    {{ trigger.to_state.attributes.event_type == "deny"
       and trigger.to_state.attributes.code == "unknown" }}

actions:
  - action: "notify.mobile_app_{{ device_attr(phone, 'name') | slugify }}"
    data:
      # Android renders a message as HTML, so the door's name must not open a tag.
      message: "A stranger is at {{ trigger.to_state.attributes.door | replace('<', '‹') }}"
      # Omit the image if this event has no snapshot: the entity still holds the previous one.
      data: >-
        {{ {"image": "/api/image_proxy/" ~ picture} if trigger.to_state.attributes.picture else {} }}
  - delay:
      seconds: !input quiet_seconds

mode: single
max_exceeded: silent
