"""Other MQTT clients for the tests: a recording client and Home Assistant."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from paho.mqtt import client as paho

from tests.ports import reserve_port
from tests.service.harness import wait_until
from tests.support import REPOSITORY_ROOT, require_program

COMMAND_TOPIC, STATE_TOPIC = "edgeface/front/command", "edgeface/front/state"


class RecordingMqttClient:
    """Records every message on the broker, and publishes commands."""

    def __init__(self, port):
        self.received_messages, subscription_acks = [], []
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.on_connect = lambda client, *_: client.subscribe("#")
        self.client.on_subscribe = lambda *_: subscription_acks.append(True)
        self.client.on_message = lambda _, __, message: self.received_messages.append(message)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        wait_until(lambda: subscription_acks)

    def get_payloads(self, topic):
        return [
            message.payload.decode() for message in self.received_messages if message.topic == topic
        ]

    def get_state(self):
        return json.loads(wait_until(lambda: self.get_payloads(STATE_TOPIC))[-1])

    def list_events(self, **expected_fields):
        events = map(json.loads, self.get_payloads("edgeface/front/event"))
        return [event for event in events if expected_fields.items() <= event.items()]

    def wait_for_event(self, **expected_fields):
        return wait_until(lambda: self.list_events(**expected_fields))[-1]

    def send_command(self, action, **fields):
        self.client.publish(COMMAND_TOPIC, encode_command(action, time.time(), **fields))

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


def make_mqtt_settings(broker, **settings):
    return {"host": "127.0.0.1", "port": broker.port, "id": "front", **settings}


def encode_command(action, timestamp, **fields):
    return json.dumps({"action": action, "time": timestamp, **fields})


class HomeAssistantProcess:
    """A Home Assistant subprocess with the project's blueprints installed."""

    def __init__(self, config_directory: Path, broker_port):
        self._config_directory, self._process = config_directory, None
        python = Path(require_program("hass")).resolve().with_name("python")
        runner = Path(__file__).with_name("run_home_assistant.py")
        self._command = [
            python,
            "-I",
            runner,
            config_directory,
            str(broker_port),
            str(reserve_port()),
        ]
        shutil.copytree(
            REPOSITORY_ROOT / "blueprints", config_directory / "blueprints/automation/edgeface"
        )
        (config_directory / "configuration.yaml").write_text("{}")

    def start(self):
        with (self._config_directory / "errors").open("a") as error_log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": error_log}
            self._process = subprocess.Popen(self._command, text=True, **pipes)
        return self

    def stop(self):
        if self._process:
            try:
                self._process.communicate(timeout=60)
            finally:
                self._process.kill()
                self._process = None

    def send_request(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        response = self._process.stdout.readline()
        assert response, self.read_error_log()
        return json.loads(response)

    def read_error_log(self):
        return (self._config_directory / "errors").read_text()

    def get_states(self):
        return {
            entity: state_object["state"]
            for entity, state_object in self.send_request("states").items()
        }

    def get_attributes(self, entity):
        return self.send_request("states")[entity]["attributes"]

    def wait_for_state(self, entity, state):
        try:
            wait_until(lambda: self.get_states().get(entity) == state, poll_interval_seconds=0.05)
        except AssertionError:
            raise AssertionError(
                f"timed out waiting for {entity} to be {state!r}: {self.get_states()}"
            ) from None

    def call_action(self, action, entity, **data):
        self.send_request("call", action, {"entity_id": entity, **data})

    def load_blueprints(self, inputs_by_alias, *other_automations):
        """Create an automation from the blueprint that each alias starts with."""
        blueprint_automations = [
            {
                "alias": alias,
                "use_blueprint": {"path": f"edgeface/{alias.split()[0]}.yaml", "input": inputs},
            }
            for alias, inputs in inputs_by_alias.items()
        ]
        (self._config_directory / "configuration.yaml").write_text(
            json.dumps({"automation": [*blueprint_automations, *other_automations]})
        )
        self.send_request("call", "automation.reload", {})

    def list_events(self, event_type):
        """Return the recorded events of `event_type`, including those from before a restart."""
        lines = (self._config_directory / "journal").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["type"] == event_type]

    def get_state_history(self, entity):
        changes = (
            event["new_state"] for event in self.list_events("state_changed") if event["new_state"]
        )
        return [state["state"] for state in changes if state["entity_id"] == entity]

    def list_action_calls(self, action):
        calls = self.list_events("call_service")
        return [
            call["service_data"]
            for call in calls
            if f"{call['domain']}.{call['service']}" == action
        ]
