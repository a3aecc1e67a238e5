"""`--new-site` on an unusable site database, and the paths at which SQLite opens one."""

import contextlib
import sqlite3
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from edgeface.site.site_discovery import open_site
from edgeface.storage.site import database
from edgeface.storage.site.database import SITE_DATABASE_FILE_NAME, build_database_uri


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [("BEGIN EXCLUSIVE", "locked"), ("PRAGMA user_version = 999", "newer release")],
)
def test_new_site_keeps_intact_database(
    edgeface, site_without_photos, monkeypatch, tmp_path, statement, expected_message
):
    site, bundle = site_without_photos, tmp_path / "door.edgeface"
    path = site.state_dir / SITE_DATABASE_FILE_NAME
    inode = path.stat().st_ino
    monkeypatch.setattr(database, "_BUSY_TIMEOUT_SECONDS", 0.01)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)
        output = edgeface("train", site.photo_directory, "-o", bundle, "--new-site", status=1)
    assert expected_message in output
    assert path.stat().st_ino == inode and not any(site.state_dir.glob("damaged*"))


def test_new_site_keeps_every_corrupt_database(site_without_photos):
    site, contents = site_without_photos, {b"first" * 100, b"second" * 100}
    for content in contents:
        (site.state_dir / SITE_DATABASE_FILE_NAME).write_bytes(content)
        open_site(site.photo_directory, "test", new_site=True)
    assert {path.read_bytes() for path in site.state_dir.glob("damaged*")} == contents


@pytest.mark.parametrize(
    ("path", "expected_uri"),
    [
        (PureWindowsPath(r"\\nas\share\a b\r.db"), "file:////nas/share/a%20b/r.db?mode=rw"),
        (PureWindowsPath(r"C:\photos\r.db"), "file:///C:/photos/r.db?mode=rw"),
        (PurePosixPath("/é?#%/r.db"), "file:///%C3%A9%3F%23%25/r.db?mode=rw"),
    ],
)
def test_database_uri_has_no_authority(path, expected_uri):
    assert build_database_uri(path) == expected_uri


def test_sqlite_opens_uri_of_share_path(tmp_path):
    (tmp_path / "r.db").touch()
    # POSIX resolves //tmp/x as /tmp/x, so the first component can serve as the share's host.
    uri = build_database_uri(PureWindowsPath(f"/{tmp_path}/r.db"))
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (0,)
