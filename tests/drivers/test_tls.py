"""The MQTT and webhook clients against servers whose CA is made as mosquitto-tls(7) describes."""

import ssl
import subprocess
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest

from edgeface.drivers.mqtt import MqttConnection
from edgeface.drivers.tls import create_client_context
from edgeface.drivers.webhook import WebhookClient
from tests.drivers.http_server import run_http_server
from tests.service.harness import MosquittoBroker, wait_until
from tests.support import require_program

NEW_KEY_OPTIONS = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
REJECTED_SETTINGS = pytest.mark.parametrize(
    ("ca_name", "host", "expected_message"),
    [
        (None, "localhost", "set `ca_file`"),
        ("other.crt", "localhost", "other.crt does not contain the authority"),
        ("ca.crt", "127.0.0.1", "use a host name that the certificate lists"),
    ],
)


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """A directory with server.crt for localhost, signed by ca.crt, which lacks keyUsage."""
    directory = tmp_path_factory.mktemp("certificates")
    for arguments in (
        f"req -x509 -extensions v3_ca {NEW_KEY_OPTIONS} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req -x509 {NEW_KEY_OPTIONS} -subj /CN=other -keyout other.key -out other.crt",
        f"req {NEW_KEY_OPTIONS} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        command = [require_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture(scope="module")
def get_mqtt_error(certificate_directory):
    """Return a function that connects to Mosquitto, and returns the error message or None."""
    directory = certificate_directory
    settings = f"certfile {directory}/server.crt\nkeyfile {directory}/server.key"
    broker = MosquittoBroker(
        require_program("mosquitto"), directory, f"allow_anonymous true\n{settings}"
    )

    def connect_to_broker(ca_name, host):
        context = create_client_context(ca_name and directory / ca_name)
        with closing(
            MqttConnection(host, broker.port, context, (None, None), "status", ["set"], print)
        ) as connection:
            connection.start_network_thread()
            wait_until(lambda: "not connected yet" not in str(connection.error_message))
            return connection.error_message

    yield connect_to_broker
    broker.stop()


@pytest.fixture(scope="module")
def get_webhook_error(certificate_directory):
    """Return a function that posts to an HTTPS server, and returns the error message or None."""
    directory, request_paths = certificate_directory, []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            request_paths.append(self.path)
            self.send_response(204)
            self.end_headers()

    def post_event(ca_name, host):
        request_paths.clear()
        url, ca_file = f"https://{host}:{port}/hook", ca_name and directory / ca_name
        with closing(WebhookClient(url, "secret", ca_file)) as client:
            client.enqueue_event(b"{}")
            wait_until(lambda: request_paths or client.error_message)
            return client.error_message

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.crt", directory / "server.key")
    with run_http_server(WebhookHandler, context) as port:
        yield post_event


@pytest.fixture(params=["get_mqtt_error", "get_webhook_error"])
def get_client_error(request):
    return request.getfixturevalue(request.param)


def test_ca_without_key_usage_is_accepted(get_client_error):
    assert get_client_error("ca.crt", "localhost") is None


@REJECTED_SETTINGS
def test_rejected_certificate_error_names_the_applicable_fix(
    get_client_error, ca_name, host, expected_message
):
    error_message = get_client_error(ca_name, host)
    assert expected_message in error_message
    assert ("set `ca_file`" in error_message) == (ca_name is None)
