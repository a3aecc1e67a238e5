"""No page shows internals: actor strings, revisions, recipes, paths, ssh output or commands."""

import re

import pytest

from edgeface.access.audit_entry import AuditEntry
from edgeface.storage.console import events
from edgeface.web.console.app import create_app
from tests.service.harness import wait_until
from tests.web.console.harness import crawl_pages, create_invitation_link

pytestmark = pytest.mark.slow

INTERNALS_PATTERN = re.compile(
    r"\b(console|api|command|web):\S|[Rr]evision|\bdeep\b|[Bb]undle|(?<![\w:/])/\w+/\w|\bssh\b"
    r"|kex_|[Cc]onnection (closed|refused|reset)|\bsudo\b|\bedgeface [a-z]|`| --[a-z]|\bid [0-9a-f]"
)
LOGGED_REASONS = {
    "access": "rights are now revision 25; gains access: 8",
    "install": "installed the bundle of 2097-06-03 10:00:07 UTC",
    "problem": "cannot open /dev/video0; run `edgeface doctor`",
    "start": "edgeface 0.2.0 started, locked",
}


def test_no_page_or_form_error_shows_internals(live_site):
    ada = live_site.create_client()
    ada.submit("/people/new", "/new", name="Crawler", card="3001", doors="all")
    ada.submit("/tokens", "/tokens", name="Crawler", scopes="doors:read")
    ada.submit("/deliveries", "/deliveries", name="Crawled parcel", doors="Back")
    ada.submit(live_site.front.path, "/hold")
    create_invitation_link(ada, name="Crawled guest")
    with live_site.site.open_transaction() as transaction:
        transaction.append_journal_entry("train", detail="deep")
    for action, reason in LOGGED_REASONS.items():
        entry = AuditEntry(time_ms=2**42, action=action, reason=reason, actor="command:root")
        events.insert_door_entries(live_site.db, "removed door", [entry])
    live_site.disconnect_door(live_site.back)
    wait_until(lambda: "Held open by Ada" in ada.open("/").visible_text)

    pages = list(crawl_pages(ada))
    url_map = create_app(live_site.console).url_map.bind("")
    crawled_endpoints = {url_map.match(page.path.partition("?")[0])[0] for page in pages}
    assert len(crawled_endpoints) > 25
    for path, action_suffix in (
        (live_site.back.path, "/unlock"),
        ("/deliveries", "/deliveries"),
        ("/tokens", "/tokens"),
        ("/people/new", "/new"),
        ("/doors/new", "/new"),
        ("/invitations", "/at-door"),
    ):
        pages.append(ada.submit(path, action_suffix))
        assert "notice error" in pages[-1].text, path
    findings = {
        (page.path, page.visible_text[max(0, match.start() - 40) : match.end() + 40])
        for page in pages
        for match in INTERNALS_PATTERN.finditer(page.visible_text)
    }
    assert not findings
