"""Helper functions shared by the console's tests."""

import html
import json
import re
from collections import deque
from urllib.parse import parse_qs, urljoin

from edgeface.storage.door import access_lists
from tests.web.harness import extract_secret, get_url_path

PASSWORD = "open the pod bay"


def create_invitation_link(admin, **fields):
    """Create an invitation, and return the path of its link."""
    return get_url_path(extract_secret(admin.submit("/invitations", "/invitations", **fields)))


def upload_photo(invitee, link, photo):
    """Upload `photo` to the invitation at `link`, and return the decoded JSON response."""
    return json.loads(invitee.send(f"{link}/photos", {"photo": photo}).text)


def submit_invitation_photos(admin, invitee, name, photos):
    """Create an invitation and submit `photos`.

    Return the paths of the link and the review page.
    """
    link = create_invitation_link(admin, name=name)
    invitee.submit(link, "/agree", agreed="yes")
    for photo in photos:
        result = upload_photo(invitee, link, photo)
        assert result["kept"], result["verdict"]
    assert "Thank you" in invitee.submit(link, "/send").visible_text
    list_html = admin.open("/invitations").text
    return link, "/invitations/" + list_html.partition('href="/invitations/')[2][:16]


def crawl_pages(client):
    """Yield the pages and fragments that links lead to, one for each route and set of parameters.

    Each door's pages are distinct. Downloads and images are skipped.
    """
    pending_paths, visited_keys = deque(["/"]), set()
    while pending_paths:
        base_path, _, query = (path := pending_paths.popleft()).partition("?")
        route = re.sub(r"(?<!/doors)/[0-9a-f]+(?=/|$)", "/ID", base_path)
        if (key := (route, frozenset(parse_qs(query)))) in visited_keys or "." in route:
            continue
        visited_keys.add(key)
        page = client.open(path)
        assert page.status == 200, path
        links = re.findall(r'(?:href|data-refresh)="([/?][^"#]*)', page.text)
        pending_paths += [urljoin(path, html.unescape(link)) for link in links]
        yield page


def read_effective_access(door, name):
    """Return the effective access of `name` in the door's database, or None."""
    with door.open_database() as db:
        return next(iter(access_lists.list_people(db, name)), None)


def dump_databases(console):
    """Return the site snapshot and the console's account and invitation tables."""
    tables = ("admins", "admin_links", "tokens", "invitations", "photos")
    return console.site.read_snapshot(), [
        console.db.query(f"SELECT * FROM {table}") for table in tables
    ]


def read_stored_bytes(console):
    """Return the concatenated files of the photo directory, including the databases."""
    files = [path for path in console.site.photo_directory.rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files if not path.name.endswith("-shm"))
