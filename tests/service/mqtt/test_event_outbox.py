import signal
import time
from contextlib import closing

import pytest

from edgeface.drivers.mqtt import MqttConnection
from edgeface.service.messages import PublishedEvent
from edgeface.service.mqtt.event_outbox import MqttEventOutbox
from edgeface.storage.door import members
from edgeface.storage.door.database import DoorDatabase
from tests.service.harness import wait_until
from tests.service.mqtt.harness import RecordingMqttClient

ADA, BO = ("Ada", "a" * 16), ("Bo", "b" * 16)


def make_event(event_id, event_type, person=(None, None)):
    return PublishedEvent(event_id, str(time.time()), "Front", event_type, *person, "", "", "")


@pytest.mark.slow
def test_events_of_outage_are_delivered_late_and_never_as_unlock(broker, tmp_path):
    connection = MqttConnection(
        "127.0.0.1", broker.port, None, (None, None), "availability", ["command"], print
    )
    outbox = MqttEventOutbox(connection, "edgeface/front/event", None, tmp_path)
    with closing(connection):
        connection.start_network_thread()
        wait_until(lambda: connection.error_message is None)
        outbox.publish_event(make_event("delivered", "unlock"))
        receipt = connection.publish_with_receipt("sentinel", b"end")
        wait_until(lambda: receipt.state == "received")
        broker.send_signal(signal.SIGSTOP)  # unresponsive, with its connection open
        outbox.publish_event(make_event("unconfirmed", "unlock", ADA))
        broker.stop()
        wait_until(lambda: connection.error_message)
        outbox.publish_event(make_event("transient", "seen"))
        outbox.publish_event(make_event("offline", "deny", BO))
        with DoorDatabase(tmp_path) as database:
            members.erase_person(database, BO[1], "test")
        broker.start()
        with closing(RecordingMqttClient(broker.port)) as subscriber:
            wait_until(lambda: connection.error_message is None)
            outbox.publish_event(make_event("new", "unlock"))
            subscriber.wait_for_event(id="new")
    assert [
        (event["id"], event["event_type"], event["late"]) for event in subscriber.list_events()
    ] == [
        ("unconfirmed", "late_unlock", True),
        ("offline", "deny", True),
        ("new", "unlock", False),
    ]
    people = [(event["person"], event["person_id"]) for event in subscriber.list_events()]
    assert people[:2] == [ADA, (None, None)]
