import contextlib
import select
import socket
import ssl
import threading
import time

import pytest

from edgeface.drivers.cpu_throttle import CpuThrottle
from edgeface.storage.door.password import set_password
from edgeface.web.common import login_sessions
from tests.service.harness import make_certificate, wait_until
from tests.support import require_program
from tests.web.harness import HttpFormClient

ADA_PATH = f"/people/{0:016x}"


def test_unauthenticated_requests_read_and_change_nothing(page_door):
    door = page_door()
    client = HttpFormClient(door.port)
    for path in (
        "/",
        "/health",
        "/recent",
        "/events",
        "/people",
        ADA_PATH,
        "/camera",
        "/camera.jpg",
    ):
        assert client.send(path).status in (303, 401)
    for path in ("/unlock", f"{ADA_PATH}/revoke"):
        assert client.send(path, {}).headers["Location"].startswith("/login")
    assert door.list_audit_entries("unlock", "revoke") == []


def test_clearing_password_ends_sessions_and_disables_login(page_door):
    door = page_door()
    client = door.log_in()
    with door.open_database() as db:
        set_password(db, None, "test")
    assert client.send("/").status == 303
    response = client.send("/login", {"password": ""})
    assert "No password has been set" in response.text
    assert "Set-Cookie" not in response.headers


def test_cross_origin_requests_and_unknown_hosts_are_rejected(page_door):
    door = page_door(hostnames=["Door.example"])
    client = door.log_in()
    assert "HttpOnly" in client.last_set_cookie_header
    assert "SameSite=Strict" in client.last_set_cookie_header
    assert client.send("/unlock", {}).status == 403
    assert client.send("/unlock", {"token": "ü"}).status == 403
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        assert client.send("/unlock", client.token, Origin=origin).status == 403
    assert client.send("/unlock").status == 405
    assert client.send("/", Host=f"other.example:{door.port}").status == 421
    assert client.send("/", Host=f"door.example:{door.port}").status == 200
    assert door.read_lock_pin().activation_count == 0
    assert "frame-ancestors 'none'" in client.send("/").headers["Content-Security-Policy"]
    client.send("/logout", client.token)
    assert client.send("/").status == 303


def test_malformed_input_is_rejected_without_server_error(page_door):
    client = page_door().log_in()
    assert client.send("/events?before=" + "9" * 30).status == 404
    assert client.send("/people/nobody").status == 404
    assert client.send("/people?q=%ff%00&page=-1").status == 200
    assert client.send(f"{ADA_PATH}/limits", client.token).status == 400
    assert client.send("/login", {"password": "x" * 17_000}).status == 413
    assert "Invalid time &#39;&lt;b&gt;" in client.submit(ADA_PATH, "/limits", since="<b>").text


@pytest.mark.parametrize(
    "next_url", ["//other.example", "/\\other.example", "https://other.example"]
)
def test_login_does_not_redirect_to_another_origin(page_door, next_url):
    door = page_door()
    response = HttpFormClient(door.port).send(
        f"/login?next={next_url}", {"password": door.password}
    )
    assert response.headers["Location"] == "/"


def test_live_view_is_logged_once(page_door):
    door = page_door()
    client = door.log_in()
    wait_until(lambda: client.send("/camera.jpg").status == 200)
    client.send("/camera.jpg")
    assert [entry.actor for entry in door.list_audit_entries("view")] == ["web:127.0.0.1"]


def test_login_attempts_are_rate_limited(page_door):
    door = page_door()
    client = HttpFormClient(door.port)
    assert [client.send("/login", {"password": "no"}).status for _ in range(6)] == [403] * 5 + [429]
    assert client.send("/login", {"password": door.password}).status == 429
    assert len(door.list_audit_entries("login")) == 5


def test_global_rate_limit_spans_addresses_and_idle_sessions_expire():
    rate_limiter = login_sessions.LoginRateLimiter()
    assert sum(not rate_limiter.acquire_attempt(str(address), 0) for address in range(1000)) == 20
    assert (rate_limiter.acquire_attempt("new", 5), rate_limiter.acquire_attempt("new", 10)) == (
        5,
        0,
    )
    sessions = login_sessions.SessionStore()
    cookie = sessions.create_session("", "hash", 0)
    assert sessions.find_session(cookie, lambda _: "hash", 3000)
    assert not sessions.find_session(cookie, lambda _: "hash", 4000)


def test_server_uses_tls_when_certificate_is_configured(page_door, tmp_path):
    cert_path, key_path = make_certificate(require_program("openssl"), tmp_path)
    door = page_door(cert_file=cert_path, key_file=key_path)
    client = door.log_in(ssl.create_default_context(cafile=cert_path))
    assert "; Secure" in client.last_set_cookie_header
    assert "https://" in HttpFormClient(door.port).send("/").text
    with socket.create_connection(("127.0.0.1", door.port)) as idle_socket:
        assert client.send("/").status == 200
        assert (
            select.select([idle_socket], [], [], 0)[0] == []
        )  # the idle connection has not timed out


def test_web_server_start_failure_does_not_stop_door_service(page_door):
    door = page_door(cert_file="missing.crt", key_file="missing.key")
    assert "cert_file" in door.get_problems()["web"]
    assert door.send_request("unlock")["lock"] == "unlocked"


def test_slow_clients_do_not_block_unlock(page_door, scene):
    door = page_door(scene.bundle)
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            slow_socket = stack.enter_context(socket.create_connection(("127.0.0.1", door.port)))
            slow_socket.sendall(b"GET /login HTTP/1.1\r\nHost: loc")
        door.present_face(scene.member_frames, "unlock")
        wait_until(lambda: door.read_lock_pin()[:2] == (False, 1))


def test_cpu_throttle_limits_total_usage_of_threads(monkeypatch):
    monkeypatch.setattr("edgeface.drivers.cpu_throttle._BURST_SECONDS", 0.0)
    cpu_throttle, start_time = CpuThrottle(), time.monotonic()

    def consume_cpu():
        while time.thread_time() < 0.02:
            pass
        cpu_throttle.limit_cpu_share()

    threads = [threading.Thread(target=consume_cpu) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert time.monotonic() - start_time >= 0.6
