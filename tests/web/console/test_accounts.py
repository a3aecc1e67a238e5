import io
import random
import re
import ssl
from urllib.parse import urlencode

import pytest

from edgeface.access.access_list import Group
from edgeface.site import groups, people
from edgeface.storage.console import admins, events, invitations, tokens
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.web.console.address import ConsoleAddress
from edgeface.web.console.app import create_app
from edgeface.web.console.door_supervisor import compute_door_id
from tests.web.console.harness import PASSWORD, dump_databases, read_stored_bytes
from tests.web.harness import HtmlFormParser, HttpFormClient, extract_secret, get_url_path

PASSWORD_FIELDS = {"password": PASSWORD, "again": PASSWORD}


def test_first_admin_requires_newest_single_use_link(start_console):
    console = start_console(with_admins=False)
    client = console.create_anonymous_client()
    assert "There is no admin yet" in client.open("/people").visible_text
    superseded_link, link = (
        f"/welcome/{admins.create_first_admin_link(console.db)}" for _ in range(2)
    )
    for invalid_link in (superseded_link, "/welcome/" + "0" * 40):
        assert client.open(invalid_link, {"name": "Eve", **PASSWORD_FIELDS}).status == 404
    assert (
        "differ" in client.submit(link, "", name="Ada", password=PASSWORD, again="x").visible_text
    )
    assert "10 to 256" in client.submit(link, "", name="Ada", password="x", again="x").visible_text
    assert "Welcome, Ada" in client.submit(link, "", name="Ada", **PASSWORD_FIELDS).visible_text
    assert (
        console.create_anonymous_client().open(link, {"name": "Eve", **PASSWORD_FIELDS}).status
        == 404
    )
    assert [admin.name for admin in admins.list_admins(console.db)] == ["Ada"]
    assert admins.create_first_admin_link(console.db) is None


def test_admin_is_added_by_link_logged_by_name_and_logged_out_on_removal(console):
    ada, bea = console.log_in("ada"), console.create_anonymous_client()
    link = get_url_path(extract_secret(ada.submit("/admins", "/admins", name="Bea", role="admin")))
    bea.submit(link, "", **PASSWORD_FIELDS)
    bea.submit("/people/new", "/new", name="Cy", card="7")
    assert console.site.read_journal()[0].actor == "console:Bea"
    ada.submit("/admins/remove?admin=Bea", "/remove")
    assert bea.open("/people").path.startswith("/login")
    assert (
        "only admin who can log in"
        in ada.submit("/admins/remove?admin=Ada", "/remove").visible_text
    )
    log_entries = [(event.actor, event.reason) for event in events.search_events(console.db)]
    assert ("console:Ada", "Bea was removed") in log_entries


def test_expired_password_link_changes_nothing(console):
    link = f"/welcome/{admins.create_password_link(console.db, 'Ada', 'test')}"
    console.db.query("UPDATE admin_links SET expires = 1")
    initial_state = dump_databases(console)
    assert (
        console.create_anonymous_client()
        .open(link, {"password": "x" * 12, "again": "x" * 12})
        .status
        == 404
    )
    assert dump_databases(console) == initial_state


def test_unknown_name_and_wrong_password_are_indistinguishable(console):
    responses = [
        console.create_anonymous_client().send("/login", {"name": name, "password": "wrong"})
        for name in ("Ada", "my secret")
    ]
    assert [
        (response.status, "Wrong name or password" in response.visible_text)
        for response in responses
    ] == [(403, True)] * 2
    assert b"my secret" not in read_stored_bytes(console)


def test_token_is_shown_once_stored_hashed_and_revocable(console):
    ada = console.log_in()
    assert (
        "Scopes must be one or more" in ada.submit("/tokens", "/tokens", name="Shop").visible_text
    )
    secret = extract_secret(ada.submit("/tokens", "/tokens", name="Shop", scopes="people:read"))
    assert tokens.authenticate_token(console.db, secret).scopes == ("people:read",)
    ada.open("/more")
    assert secret not in ada.open("/tokens").text and secret.encode() not in read_stored_bytes(
        console
    )
    ada.submit("/tokens", "/revoke")
    assert tokens.authenticate_token(console.db, secret) is None


def iter_routes(console):
    """Populate the site, and yield each page's URL rule with a concrete path."""
    groups.set_group(console.site, Group("Members", "all", "always"))
    person = people.add_person(console.site, "Cy", people.PersonEdit(mode="card", card="987654"))
    invitation, _ = invitations.create_invitation(console.db, "Di", 1, "test")
    values = {
        "person_id": person.id,
        "door_id": compute_door_id("local"),
        "invitation_id": invitation.id,
        "url_key": b"members".hex(),
    }
    for rule in create_app(console).url_map.iter_rules():
        path = re.sub(r"<any\((\w+)[^>]*>", r"\1", rule.rule)
        path = re.sub(r"<(?:[^>]*:)?(\w+)>", lambda match: str(values.get(match[1], 1)), path)
        if rule.endpoint not in ("login", "logout", "static") and not path.startswith("/api"):
            yield rule, path


@pytest.mark.slow
def test_viewer_and_anonymous_client_cannot_change_state_on_any_route(
    console, start_connected_door
):
    door, routes = start_connected_door(), list(iter_routes(console))
    vic, anonymous_client = console.log_in("Vic"), console.create_anonymous_client()
    initial_state, post_route_count, viewer_html = dump_databases(console), 0, ""
    for rule, path in routes:
        if "POST" in rule.methods:
            post_route_count += 1
            form = vic.token | {"name": "Eve", "sure": "yes", "agreed": "yes", **PASSWORD_FIELDS}
            assert vic.send(path, form).status in (403, 404), path
            assert anonymous_client.open(path, form).path.startswith(
                ("/login", "/join", "/welcome")
            ), path
        else:
            assert anonymous_client.send(path).status in (303, 401, 404), path
            page = vic.send(path)
            assert page.status in (200, 403, 404), path
            assert page.text.count('method="post"') <= 1, path  # only the logout form
            viewer_html += page.text
    final_state = dump_databases(console)
    assert post_route_count > 25 and "Members" in viewer_html and "987654" not in viewer_html
    assert (final_state[0].revision_number, final_state[1]) == (
        initial_state[0].revision_number,
        initial_state[1],
    )
    assert door.list_audit_entries("unlock", "lockdown", "enrol", "view") == []


@pytest.mark.slow
def test_malformed_field_values_cause_no_server_error_and_are_escaped(
    console, start_connected_door
):
    start_connected_door()
    ada, rng = console.log_in(), random.Random(0)
    edge_case_values = [
        "",
        "<i>x</i>",
        "\0",
        "9" * 30,
        "-1",
        "0001-01-01",
        "9999-12-31",
        "2040-01-01",
        "all",
    ]
    edge_case_values += ["always", "../..", "{{ 7*7 }}", "é" * 300, "12:00", "yes", "card", "²"]
    query_parameters = ["q", "page", "group", "person", "door", "kind", "day", "before", "card"]
    skipped_action_suffixes = (
        "/erase",
        "/forget",
        "/doors/new",
        "/remove",
        "/role",
        "/refuse",
        "/delete",
    )
    for path in [path for rule, path in iter_routes(console) if "GET" in rule.methods]:
        for _ in range(3):
            query = urlencode(
                {name: rng.choice(edge_case_values) for name in rng.sample(query_parameters, 3)}
            )
            assert ada.open(f"{path}?{query}").status != 500, (path, query)
        page = ada.open(path)
        for action, fields in HtmlFormParser(page.text).fields.items():
            names = [name for name in fields if name not in ("token", "shown")]
            for _ in range(
                8 if names and action and not action.endswith(skipped_action_suffixes) else 0
            ):
                field_values = {
                    name: rng.choice(edge_case_values) for name in names if rng.random() < 0.5
                }
                response = ada.open(action, fields | {"doors": "all"} | field_values)
                assert response.status != 500 and "<i>" not in response.text, (action, field_values)


def test_non_loopback_console_uses_tls_with_stored_certificate(site, start_console, monkeypatch):
    monkeypatch.setattr("edgeface.web.console.address.is_loopback", lambda _: False)
    console = start_console()
    pem_path = site.state_dir / "console.pem"
    client = HttpFormClient(console.address.port, ssl.create_default_context(cafile=pem_path))
    assert "; Secure" in client.log_in(PASSWORD, "Ada").last_set_cookie_header
    assert pem_path.stat().st_mode & 0o077 == 0


def test_proxied_console_uses_public_url_and_forwarded_client_address(start_console):
    console = start_console(url="https://example.org/doors/", proxies=("127.0.0.1",))
    client, origin = console.create_anonymous_client(), "https://example.org"
    assert client.send("/people").headers["Location"] == "/doors/login?next=/doors/people"
    form = {"name": "Ada", "password": PASSWORD}
    assert client.send("/doors/login", form, Origin="https://other.example").status == 403
    home_page = client.open(
        "/doors/login", form, Origin=origin, X_Forwarded_For="10.0.0.9, 192.0.2.7"
    )
    assert home_page.path == "/doors/" and "; Secure" in client.last_set_cookie_header
    assert events.search_events(console.db)[0].reason.endswith("from 192.0.2.7")
    link = extract_secret(client.submit("/doors/invitations", "/invitations"))
    assert link.startswith("https://example.org/doors/join/")
    assert client.send("/", Host="other.example").status == 421


def test_forwarded_address_is_ignored_without_trusted_proxy(console):
    console.create_anonymous_client().send("/login", {"name": "Ada"}, X_Forwarded_For="192.0.2.7")
    assert events.search_events(console.db)[0].reason.endswith("from 127.0.0.1")


@pytest.mark.parametrize(
    "url", ["doors.example", "http://doors.example", "https://", "https://a:b"]
)
def test_invalid_public_url_is_rejected(url):
    with pytest.raises(Exception, match="https://"):
        ConsoleAddress(url=url)


def test_admin_command_manages_links_passwords_and_accounts(site, console, edgeface, monkeypatch):
    photos_option = "--photos", site.photo_directory
    output = edgeface(
        "admin", "link", "Bea", "--role", "viewer", "--url", "https://a.example", *photos_option
    )
    link = get_url_path(re.search("https://a.example/\\S+", output)[0])
    assert (
        "Welcome, Bea"
        in console.create_anonymous_client().submit(link, "", **PASSWORD_FIELDS).visible_text
    )
    monkeypatch.setattr("sys.stdin", io.StringIO("another password\n"))
    edgeface("admin", "password", "bea", *photos_option)
    console.create_anonymous_client().log_in("another password", "Bea")
    assert "Bea: viewer" in edgeface("admin", *photos_option)
    edgeface("admin", "remove", "Bea", *photos_option)
    assert "Bea" not in edgeface("admin", "list", "--json", *photos_option)
    assert "only admin" in edgeface("admin", "remove", "Ada", *photos_option, status=1)


def test_token_command_creates_lists_and_revokes(site, console, edgeface):
    def run_token_command(*arguments, status=0):
        return edgeface("token", *arguments, "--photos", site.photo_directory, status=status)

    (secret,) = run_token_command("create", "Shop", "--scopes", "doors:read, events:read").split()
    assert tokens.authenticate_token(console.db, secret).scopes == ("doors:read", "events:read")
    assert "already exists" in run_token_command("create", "shop", "--scopes=invitations", status=1)
    assert "doors:open" in run_token_command("create", "Other", "--scopes=doors:open", status=2)
    assert run_token_command("list").startswith("Shop: doors:read,events:read")
    assert secret not in run_token_command("revoke", secret, status=1)
    run_token_command("revoke", "shop")
    assert tokens.authenticate_token(console.db, secret) is None


@pytest.mark.parametrize("arguments", [("remove", "Eve"), ("link", "Eve", "--role", "viewer")])
def test_admin_command_revokes_what_a_revoked_token_created(site, console, edgeface, arguments):
    admins.add_admin(console.db, "Eve", "admin", "test")
    secret = tokens.create_token(console.db, "club", tokens.SCOPES, "console:Eve")
    delivery = {"name": "Parcel", "until": "2990-01-01T00:00:00Z", "doors": "all"}
    api_client = create_app(console).test_client()
    for path, body in (("deliveries", delivery), ("invitations", {})):
        headers = {"Authorization": f"Bearer {secret}"}
        assert api_client.post(f"/api/v1/{path}", json=body, headers=headers).status_code == 201
    tokens.revoke_token(console.db, tokens.require_token(console.db, "club").id, "console:Eve")
    options = "--photos", site.photo_directory
    edgeface("admin", *arguments, "--hand-over-to", "Vic", *options, status=1)
    assert site.read_snapshot().people and invitations.list_invitations(console.db)
    assert "delivery PIN Parcel: revoked" in edgeface("admin", *arguments, *options)
    assert not site.read_snapshot().people and not invitations.list_invitations(console.db)


def test_upgrade_deletes_password_links_and_tokens_of_removed_admins(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ConsoleDatabase, "migrations", ConsoleDatabase.migrations[:1])
        with ConsoleDatabase(tmp_path) as db:
            for name, creator in (("Ada", "Eve"), ("Bea", "Ada")):
                admins.add_admin(db, name, "admin", "test")
                db.query("INSERT INTO admin_links VALUES (?, ?, 9e9)", name.lower(), name.encode())
                reason = f"a password link was made for {name}"
                events.record_console_event(db, "admin", reason, f"console:{creator}")
                db.query(
                    "INSERT INTO tokens VALUES (NULL, ?, ?, 'people:read', 0, ?, NULL)",
                    *(name.encode(), f"token of {creator}", f"console:{creator}"),
                )
    with ConsoleDatabase(tmp_path) as db:
        assert db.query("SELECT key, made_by FROM admin_links") == [("bea", "console:Ada")]
        assert db.query("SELECT name FROM tokens") == [("token of Ada",)]
