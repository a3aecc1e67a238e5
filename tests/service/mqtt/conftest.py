import contextlib

import pytest

from tests.service.mqtt.harness import HomeAssistantProcess, RecordingMqttClient


@pytest.fixture
def mqtt_client(broker):
    with contextlib.closing(RecordingMqttClient(broker.port)) as client:
        yield client


@pytest.fixture
def home_assistant(broker, tmp_path):
    process = HomeAssistantProcess(tmp_path / "home-assistant", broker.port).start()
    yield process
    process.stop()
