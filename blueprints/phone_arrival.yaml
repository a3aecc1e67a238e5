blueprint:
  name: "edgeface: tell the door that a phone has arrived"
  description: >-
    For `phone_minutes` after this person arrives home, their phone is their second factor: in the
    mode face+phone, and when liveness is inconclusive, as at night. It never unlocks without a face.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    tracker:
      name: Person or phone
      selector:
        entity:
          filter:
            - domain: [person, device_tracker]
    member:
      name: Their name at the door
      description: As `edgeface status --people` lists it, or their id.
      selector:
        text:
    doors:
      name: Doors
      description: The "Phone arrived" entity of each door.
      selector:
        entity:
          multiple: true
          filter:
            - integration: mqtt
              domain: notify

triggers:
  # A restart moves a tracker through these states without a real arrival.
  - trigger: state
    entity_id: !input tracker
    not_from: [unavailable, unknown]
    to: home

conditions:
  - "{{ trigger.from_state is not none }}"

actions:
  - action: notify.send_message
    target:
      entity_id: !input doors
    data:
      message: !input member

mode: queued
