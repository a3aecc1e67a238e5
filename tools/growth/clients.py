"""HTTP clients that record the server's CPU time for each route."""

import re
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from flask import Flask
from werkzeug.datastructures import MultiDict

from tests.web.harness import HttpFormClient
from tools.growth.measurement import ResourceUsage, UsageByOperation

_GET_REPETITIONS = 2  # the first request may compile a template


class RouteRecorder:
    """Collects the highest CPU time of each route of `app`, with the key prefix `prefix`."""

    def __init__(self, app: Flask, prefix: str) -> None:
        self.app, self._prefix = app, prefix
        self.usages: UsageByOperation = {}
        self.label = ""  # distinguishes the requests of one route
        self._visited_routes: set[tuple[str, str]] = set()

    def measure_request(self, method: str, url: str, send: Callable, read_clock: Callable):
        """Return the response of `send`, and record how far it advances `read_clock`."""
        responses, durations = [], []
        for _ in range(_GET_REPETITIONS if method == "GET" else 1):
            start_time = read_clock()
            responses.append(send())
            durations.append(read_clock() - start_time)
        url_parts = urlsplit(url)
        rule, _ = self.app.url_map.bind("").match(url_parts.path, method, return_rule=True)
        self._visited_routes.add((method, rule.rule))
        route = re.sub(r"<any\(.*?\):|<\w+(\(.*?\))?:", "<", rule.rule)
        query = "?" + "&".join(sorted(parse_qs(url_parts.query))) if url_parts.query else ""
        label = self.label if method != "GET" or route.startswith("/changes") else ""
        key = f"{self._prefix}{method} {route}{query} {label}".strip()
        previous_seconds = self.usages.get(key, ResourceUsage(0)).cpu_seconds
        self.usages[key] = ResourceUsage(max(min(durations), previous_seconds))
        return responses[0]

    def list_unvisited_routes(self) -> list[str]:
        """Return each route of `app` that no request has used, as "METHOD RULE"."""
        return [
            f"{self._prefix}{method} {rule.rule}"
            for rule in self.app.url_map.iter_rules()
            for method in sorted(rule.methods - {"HEAD", "OPTIONS"})
            if (method, rule.rule) not in self._visited_routes and rule.endpoint != "static"
        ]


class CheckedFormClient(HttpFormClient):
    """A form client that raises RuntimeError when a submission fails."""

    def post_form(self, path: str, **fields):
        """Post `fields` and the CSRF token to `path`, and return the page that follows."""
        return require_success(self.open(path, self.token | fields))

    def submit(self, page, action_suffix, **field_values):
        return require_success(super().submit(page, action_suffix, **field_values))


class InProcessClient(CheckedFormClient):
    """Calls `recorder.app` on this thread, so that background threads are not measured."""

    def __init__(self, recorder: RouteRecorder, port: int) -> None:
        super().__init__(port)
        self._recorder, self._client = recorder, recorder.app.test_client()

    def send_request(self, method: str, path: str, **options):
        """Send a request with the Werkzeug test client's `options`."""
        options |= {
            "method": method,
            "base_url": f"http://127.0.0.1:{self._port}",
            "buffered": True,
        }
        response = self._recorder.measure_request(
            method, path, lambda: self._client.open(path, **options), time.thread_time
        )
        return SimpleNamespace(
            path=path,
            status=response.status_code,
            headers=response.headers,
            text=response.data.decode(errors="replace"),
        )

    def send(self, path, form=None, **headers):
        method = "GET" if form is None else "POST"
        return self.send_request(method, path, data=form and MultiDict(form), headers=headers)


class DoorPageClient(CheckedFormClient):
    """Sends requests to the door service with `process_id`, and reads its CPU clock."""

    def __init__(self, recorder: RouteRecorder, port: int, process_id: int) -> None:
        super().__init__(port)
        self._recorder = recorder
        self._clock_id = ~process_id << 3 | 2  # Linux's clock_getcpuclockid, which Python lacks

    def send(self, path, form=None, **headers):
        return self._recorder.measure_request(
            "GET" if form is None else "POST",
            path,
            partial(super().send, path, form, **headers),
            lambda: time.clock_gettime(self._clock_id),
        )


def require_success(response):
    """Return `response`, or raise RuntimeError if it has an error status or an error notice."""
    notice = re.search(r'class="notice error *" role="status".{0,400}', response.text, re.DOTALL)
    if response.status >= 400 or notice:
        details = notice[0] if notice else response.text[-400:]
        raise RuntimeError(f"{response.path} failed with status {response.status}: {details}")
    return response
