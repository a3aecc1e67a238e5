"""Measures every page and form of the console and of a door, and every API operation."""

import base64
import io
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from flask import Flask
from werkzeug.datastructures import FileStorage

from edgeface.bench.processes import pin_process_to_one_core
from edgeface.config.file import load_config
from edgeface.protocol.client.connection import LOCAL_ADDRESS
from edgeface.site.source_import import refresh_site
from edgeface.storage.console import admins, door_cache, tokens
from edgeface.storage.door import audit
from edgeface.storage.door.password import set_password
from edgeface.web.console.address import ConsoleAddress
from edgeface.web.console.admin_console import AdminConsole
from edgeface.web.console.app import create_app
from edgeface.web.console.door_supervisor import compute_door_id
from edgeface.web.door import app as door_app
from tests.service.harness import wait_until
from tests.web.console.harness import PASSWORD, crawl_pages, create_invitation_link, upload_photo
from tests.web.harness import extract_secret, get_url_path
from tools.growth.clients import DoorPageClient, InProcessClient, RouteRecorder, require_success
from tools.growth.measurement import ResourceUsage
from tools.growth.synthetic_site import FIRST_CARD_NUMBER, SyntheticSite

_PORT = 8443  # used only in URLs; nothing listens on it
_DOOR_PATH = f"/doors/{compute_door_id(LOCAL_ADDRESS)}"
_CONTROLS = ("unlock", "lock", "lockdown", "resume")


def measure_door_pages(site: SyntheticSite) -> RouteRecorder:
    """Request every route of the local door's web page."""
    door, config = site.local_door, load_config(site.local_door.config_path)
    with door.open_database() as database:
        set_password(database, PASSWORD, "bench")
    recorder = RouteRecorder(door_app.create_app(config, config.web, None), "door ")
    client = DoorPageClient(recorder, site.door_web_port, door.process.pid).log_in(PASSWORD)
    person_path = f"/people/{site.site.read_snapshot().find_person_by_name('Mémber 9').id}"
    list(crawl_pages(client))
    for path in ("/login", "/camera.jpg", "/people?q=mber+2", "/expiry/0"):
        client.open(path)
    client.submit(person_path, "/limits", hours="Mon-Fri")
    client.submit(person_path, "/clear/hours")
    for path in (f"{person_path}/revoke", f"{person_path}/reinstate", "/unlock", "/logout"):
        client.post_form(path)
    return recorder


def measure_console(site: SyntheticSite) -> RouteRecorder:
    """Request every route of the console, including the API."""
    console = AdminConsole(site.site, ConsoleAddress(port=_PORT))
    workload = _ConsoleWorkload(site, console, create_app(console))
    # The worker's threads stay stopped: they would retrain and synchronise after every form.
    try:
        with console.open_database() as database:
            admins.set_password(database, "Ada", PASSWORD, "bench")
            secret = tokens.create_token(database, "bench", tokens.SCOPES, "bench")
            workload.run_background_work(database)
            workload.request_pages(secret)
    finally:
        console.worker.stop_threads()
    return workload.recorder


class _ConsoleWorkload:
    def __init__(self, site: SyntheticSite, console: AdminConsole, app: Flask) -> None:
        self._site, self._console = site, console
        self.recorder = RouteRecorder(app, "")
        self._admin = InProcessClient(self.recorder, _PORT)
        self._authorization = {}

    def run_background_work(self, database) -> None:
        with self._site.local_door.open_database() as door_database:
            for details in ({"detail": "card 55"}, {"snapshot": self._read_photos(1)[0]}):
                audit.record_entry(door_database, "deny", "unknown", "reader", **details)
        last_number = self._site.local_door.list_audit_entries("deny")[-1].number
        supervisor = self._console.get_door_supervisor(LOCAL_ADDRESS)
        with self._measure_block("console: replicate the door's log"):
            supervisor.set_site_snapshot(self._site.site.read_snapshot())
            wait_until(
                lambda: (
                    door_cache.read_door_state(database, supervisor.id).last_replicated_number
                    >= last_number
                ),
                600,
                poll_interval_seconds=0.1,
            )
        with self._measure_block("console: scan the photo directory"):
            refresh_site(self._site.site)

    def request_pages(self, api_secret: str) -> None:
        self._authorization = {"Authorization": f"Bearer {api_secret}"}
        self._admin.log_in(PASSWORD, "Ada")
        for run_requests in (
            self._submit_account_forms,
            self._submit_invitation_forms,
            self._read_pages,
            self._submit_person_forms,
            self._submit_event_forms,
            self._submit_rule_forms,
            self._call_person_operations,
            self._call_rule_operations,
            self._submit_door_forms,
            self._import_member_lists,
        ):
            with self._site.record_failure(run_requests.__name__):
                run_requests()
        self._admin.post_form("/logout")

    def _read_pages(self) -> None:
        list(crawl_pages(self._admin))
        person_id, day = self._find_person_id("Mémber 7"), time.strftime("%Y-%m-%d")
        for path in (
            *("/login", "/progress", "/troubles", "/lockdown/bar", "/lockdown/doors", "/expiry/0"),
            *("/people?q=mber+2", "/people?group=Group+1", "/roster/export.csv", "/erasures"),
            *("/events?kind=alarms", f"/events?day={day}", "/events?q=mber+2"),
            *("/events/export.csv", f"/events/export.csv?person={person_id}"),
            *(f"/events?person={person_id}&kind=refusals", f"/history?person={person_id}"),
            *(f"{_DOOR_PATH}/{name}" for name in ("conflict", "camera.jpg", "people?show=denied")),
            *("/schedule-grid?text=Mon-Fri", "/api/v1/openapi.json"),
        ):
            self._admin.open(path)

    def _submit_account_forms(self) -> None:
        admin, visitor = self._admin, InProcessClient(self.recorder, _PORT)
        admin.post_form("/name", name="Club")
        link = get_url_path(extract_secret(admin.post_form("/admins", name="Bo", role="admin")))
        visitor.submit(link, "", password=PASSWORD, again=PASSWORD)
        admin.open("/admins/remove?admin=Bo")
        admin.post_form("/admins/remove", admin="Bo")
        page = admin.post_form("/tokens", name="Spare", scopes="people:read")
        admin.post_form(max(re.findall(r"/tokens/\d+/revoke", page.text)))

    def _submit_invitation_forms(self) -> None:
        admin = self._admin
        link, invitee = self._upload_invitation_photos("Invitee", 1)
        invitee.open(f"{link}/photos/1.jpg")
        invitee.submit(link, "/remove")
        invitee.submit(link, "/send")
        review_page = admin.open(f"/invitations/{self._call_api('GET', '/invitations')[0]['id']}")
        admin.open(re.search(r"/invitations/\w+/photos/\d+\.jpg", review_page.text)[0])
        admin.submit(review_page, "/remove")
        person_page = admin.submit(review_page, "/approve", groups="Group 0")
        admin.open(re.search(r"/people/\w+/photos/\w+\.jpg", person_page.text)[0])
        link, invitee = self._upload_invitation_photos("Withdrawn", 2)
        invitee.submit(link, "/withdraw")
        door_id = compute_door_id(LOCAL_ADDRESS)
        page = admin.post_form("/invitations/at-door", door=door_id, name="Walk-in", agreed="yes")
        admin.open(f"{page.path}/take", admin.token)  # rejected: the camera shows no face
        admin.post_form(f"{page.path}/refuse")

    def _submit_person_forms(self) -> None:
        admin = self._admin
        path = admin.submit(
            "/people/new", "/new", name="Added", mode="card", card="81", groups="Group 0"
        ).path
        admin.submit(f"{path}/edit", "/edit", hours="Mon-Fri")
        admin.post_form(f"{path}/mode", mode="card-or-pin")
        admin.post_form(f"{path}/cards/add", card="82")
        admin.post_form("/cards/block", card="82")
        admin.post_form(f"{path}/revoke")
        erasure_path = admin.post_form(f"{path}/erase", sure="yes").path
        admin.open(f"{erasure_path}/status")
        for action, fields in (("expire", {"last_day": "2098-01-01"}), ("unexpire", {})):
            self._confirm_change(
                f"{action} all",
                lambda: admin.post_form("/people/bulk", person="all", action=action, **fields),  # noqa: B023
            )
        admin.submit(admin.post_form("/people/bulk", person="all", action="revoke"), "/cancel")

    def _submit_event_forms(self) -> None:
        admin, person_id = self._admin, self._find_person_id("Invitee")
        picture_event, card_event = self._call_api("GET", "/events?kind=refusals")["events"][:2]
        admin.open(f"/events/{picture_event['id']}.jpg")
        admin.open(f"/events/{card_event['id']}?q=mber")
        self._call_api("GET", f"/events/{picture_event['id']}/picture")
        admin.post_form(f"/events/{picture_event['id']}/picture", person=person_id, agreed="yes")
        admin.post_form(f"/events/{card_event['id']}/card", person=person_id)
        admin.submit(f"/people/{person_id}", "/remove")

    def _submit_rule_forms(self) -> None:
        admin, confirm = self._admin, self._confirm_change
        confirm(
            "add group", lambda: admin.post_form("/groups", name="New", doors="all", hours="Sun")
        )
        group_names = self._site.site.read_snapshot().group_names
        path = "/groups/" + next(key for key, name in group_names.items() if name == "New")
        confirm("add all", lambda: admin.post_form(f"{path}/members/add", matching=""))
        confirm("edit group", lambda: admin.submit(f"{path}/edit", "/edit", hours="Sat-Sun"))
        admin.submit(path, "/rename", name="Weekend")
        confirm("remove all", lambda: admin.post_form(f"{path}/members/remove", matching=""))
        confirm("delete group", lambda: admin.post_form(f"{path}/delete"))
        fields = {"name": "Closed", "first_day": "2099-01-01", "groups": "all", "doors": "all"}
        page = confirm("add holiday", lambda: admin.post_form("/holidays", **fields))
        path = re.search(r'href="(/holidays/(?!new)[^"]+)"', page.text)[1]
        confirm("edit holiday", lambda: admin.submit(path, "/save", hours="10:00-12:00"))
        confirm("delete holiday", lambda: admin.post_form(f"{path}/delete"))
        page = admin.submit("/deliveries", "/deliveries", name="Parcel", doors="all", once=[])
        admin.open("/deliveries/list")
        admin.submit(page, "/cancel")

    def _submit_door_forms(self) -> None:
        admin = self._admin
        for action in (*_CONTROLS, "recover", "replace"):
            admin.post_form(f"{_DOOR_PATH}/{action}")
        admin.post_form(f"{_DOOR_PATH}/rename", name="Main")
        path = admin.post_form("/doors/new", address="spare", unreachable="yes").path
        admin.post_form(f"{path}/forget", gone="yes")

    def _call_person_operations(self) -> None:
        call = self._call_api
        for path in ("/people", "/people?q=mber+2", "/doors", _DOOR_PATH, "/events"):
            call("GET", path)
        person = {"name": "Created", "mode": "card", "card": "91", "groups": ["Group 0"]}
        path = f"/people/{call('POST', '/people', json=person)['id']}"
        call("GET", path)
        call("PATCH", path, json={"schedule": "Mon-Fri"})
        for action_path in (f"{path}/cards", "/cards/block", "/cards/unblock"):
            call("POST", action_path, json={"card": "92"})
        call("POST", f"{path}/revoke")
        call("POST", f"{path}/reinstate")
        photos = [base64.b64encode(photo).decode() for photo in self._read_photos(2)]
        call("POST", f"{path}/photos", json={"photos": photos, "consent": "on paper"})
        photo_path = f"{path}/photos/{call('GET', f'{path}/photos')[0]}"
        call("GET", photo_path)
        call("DELETE", photo_path)
        call("DELETE", path)
        call("GET", path.replace("people", "erasures"))
        call("DELETE", f"/invitations/{call('POST', '/invitations', json={})['id']}")
        link, invitee = self._upload_invitation_photos("Second Invitee", 3)
        invitee.submit(link, "/send")
        invitation = call("GET", "/invitations")[0]
        path = f"/invitations/{invitation['id']}"
        call("GET", f"{path}/photos/{invitation['photos'][0]}")
        call("POST", f"{path}/approve", json={"groups": ["Group 0"]})

    def _call_rule_operations(self) -> None:
        call = self._call_api
        people = list(self._site.site.read_snapshot().people)
        call("PUT", "/groups/Api", json={"doors": "all", "hours": "Sun", "joining": people})
        call("PATCH", "/groups/Api", json={"name": "Renamed"})
        call("DELETE", "/groups/Renamed")
        call("PUT", "/holidays/Api", json={"first_day": "2099-03-01", "last_day": "2099-03-02"})
        call("DELETE", "/holidays/Api")
        until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
        delivery = call(
            "POST",
            "/deliveries",
            json={"name": "Api", "until": until, "doors": "all", "once": False},
        )
        for path in ("/groups", "/holidays", "/deliveries"):
            call("GET", path)
        call("DELETE", f"/deliveries/{delivery['id']}")
        call("PATCH", _DOOR_PATH, json={"name": "Entrance"})
        call("POST", f"{_DOOR_PATH}/commands", json={"command": "unlock"})
        # These operations report the offline doors with an error status.
        send = partial(self._admin.send_request, headers=self._authorization)
        send("DELETE", f"/api/v1/doors/{compute_door_id(f'door{self._site.size.door_count - 1}')}")
        send("POST", "/api/v1/commands", json={"command": "lock"})

    # With more cores, credentials are hashed on threads whose CPU time is not recorded.
    @pin_process_to_one_core()
    def _import_member_lists(self) -> None:
        roster = self._call_api("GET", "/roster")
        self._call_api("POST", "/roster?whole=true", data=roster.encode())
        rows = [
            f"Imported {index},{2 * FIRST_CARD_NUMBER + index},card,Group {index % 7}"
            for index in range(self._site.size.member_count)
        ]
        upload = FileStorage(
            io.BytesIO("\n".join(["name,card,mode,groups", *rows]).encode()), "a.csv"
        )
        page = self._admin.post_form("/roster/preview", roster=upload)
        self._admin.submit(page, page.path, action="import")
        members = [
            {"name": f"Mémber {index}", "key": str(index), "schedule": "Mon-Fri"}
            for index in range(self._site.size.member_count)
        ]
        self._call_api("PUT", "/members?force=true", json={"members": members})

    def _call_api(self, method: str, path: str, **options):
        response = require_success(
            self._admin.send_request(
                method, f"/api/v1{path}", headers=self._authorization, **options
            )
        )
        is_json = response.headers.get("Content-Type") == "application/json" and response.text
        return json.loads(response.text) if is_json else response.text

    def _confirm_change(self, label: str, open_review):
        self.recorder.label = f"({label})"
        page = open_review()
        if page.path.startswith("/changes/"):
            page = self._admin.submit(page, "/confirm")
        self.recorder.label = ""
        return page

    def _upload_invitation_photos(self, name: str, person_index: int):
        link = create_invitation_link(self._admin, name=name)
        invitee = InProcessClient(self.recorder, _PORT)
        invitee.submit(link, "/agree", agreed="yes")
        for photo in self._read_photos(person_index)[1:]:
            upload_photo(invitee, link, FileStorage(io.BytesIO(photo), "photo.jpg"))
        return link, invitee

    def _read_photos(self, person_index: int) -> list[bytes]:
        paths = sorted(self._site.unenrolled_directories[person_index].iterdir())
        return [path.read_bytes() for path in paths[:4]]

    def _find_person_id(self, name: str) -> str:
        return self._site.site.read_snapshot().find_person_by_name(name).id

    @contextmanager
    def _measure_block(self, name: str) -> Iterator[None]:
        start_time = time.process_time()
        yield
        self.recorder.usages[name] = ResourceUsage(time.process_time() - start_time)
