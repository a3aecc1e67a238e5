"""Signatures of MQTT events, so that a hub need not trust every client of the broker."""

import hashlib

import msgspec

from edgeface.service.messages import PublishedEvent


def encode_event(event: PublishedEvent, secret: str | None) -> bytes:
    """Return `event` as JSON, with a `signature` if `secret` is set.

    blueprints/drive_lock.yaml verifies it. Home Assistant's templates can hash only text, which
    rules out HMAC; the outer hash prevents length extension in the same way.
    """
    if secret is None:
        return msgspec.json.encode(event)
    digest = f"{event.id}|{event.time}|{event.event_type}|{event.unlock_seconds}"
    for _ in range(2):
        digest = hashlib.sha256(f"{secret}|{digest}".encode()).hexdigest()
    return msgspec.json.encode(msgspec.to_builtins(event) | {"signature": digest})
