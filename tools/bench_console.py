"""Measure the response times of the console, which runs as a separate process.

    python -m tools.bench_console changes MEMBERS --work DIR
    python -m tools.bench_console pages --work DIR

`changes` times approvals and revocations from form submission until a running door applies them.
MEMBERS contains one photo directory per person, for at least 303 people. `pages` times every linked
page of a synthetic site. DIR caches generated data, so a second run is faster.
"""

import argparse
import contextlib
import io
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from werkzeug.datastructures import FileStorage

from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.bundle.trust import write_trusted_keys
from edgeface.protocol.client.connection import LOCAL_ADDRESS
from edgeface.site import deliveries, door_status
from edgeface.site.site_discovery import open_site
from edgeface.storage.console import admins, events
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.door import access_lists
from edgeface.storage.site.database import Site
from edgeface.web.console.door_supervisor import compute_door_id
from tests.ports import reserve_port
from tests.service.harness import EDGEFACE_COMMAND, DoorHarness, wait_until
from tests.web.console.harness import PASSWORD, crawl_pages, create_invitation_link, upload_photo
from tests.web.harness import HttpFormClient
from tools.growth.synthetic_site import SiteSize, add_members_and_rules, generate_events

MEMBER_COUNT, INVITEE_COUNT, PHOTOS_PER_PERSON = 300, 3, 4
LARGE_MEMBER_COUNT, LARGE_EVENT_COUNT = 3000, 1_000_000
REVIEW_SECONDS = 3.0  # simulated time for an admin to review the photos


@contextlib.contextmanager
def run_console_and_door(
    site: Site, work_directory: Path
) -> Iterator[tuple[HttpFormClient, DoorHarness, int]]:
    """Start a console and a door; yield a logged-in client, the door and the console's port."""
    shutil.rmtree(work_directory / "door", ignore_errors=True)
    door, port = DoorHarness(work_directory / "door", door={"name": "Door 0"}), reserve_port()
    # The state outlives the harness, because a cached site remembers its door.
    (work_directory / "door-state").mkdir(exist_ok=True)
    door.state_dir.symlink_to(work_directory / "door-state")
    write_trusted_keys(door.state_dir, [get_public_key(load_signing_key())])
    with ConsoleDatabase(site.state_dir) as console_database:
        if not admins.has_admin(console_database):
            admins.set_password(
                console_database,
                admins.add_admin(console_database, "Ada", "admin", "bench").name,
                PASSWORD,
                "bench",
            )
    command = [
        *EDGEFACE_COMMAND,
        "serve",
        str(site.photo_directory),
        "--port",
        str(port),
        "--door",
        LOCAL_ADDRESS,
    ]
    environment = os.environ | {"EDGEFACE_CONFIG": str(door.config_path)}
    with contextlib.ExitStack() as stack:
        stack.callback(door.spawn().stop)
        console = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        stack.enter_context(console)
        stack.callback(console.terminate)
        console.stdout.readline()
        yield HttpFormClient(port).log_in(PASSWORD, "Ada"), door, port


def wait_until_synchronized(site: Site, *, with_faces: bool) -> None:
    """Wait until the door is up to date and, if `with_faces`, has a bundle."""

    def is_synchronized() -> bool:
        snapshot = site.read_snapshot()
        door = snapshot.doors[LOCAL_ADDRESS]
        return bool(door.release or not with_faces) and door_status.is_up_to_date(snapshot, door)

    wait_until(is_synchronized, 3600, poll_interval_seconds=0.5)


def time_changes(members_directory: Path, work_directory: Path) -> None:
    """Print the latency of approvals and revocations, measured at the door."""
    person_directories = [
        person_directory
        for person_directory in sorted(members_directory.iterdir())
        if person_directory.is_dir()
    ]
    for directory_name in ("photos", "door-state"):
        shutil.rmtree(work_directory / directory_name, ignore_errors=True)
    (work_directory / "photos.edgeface").unlink(missing_ok=True)
    for person_directory in person_directories[:MEMBER_COUNT]:
        (target_directory := work_directory / "photos" / person_directory.name).mkdir(parents=True)
        for photo in sorted(person_directory.iterdir())[:PHOTOS_PER_PERSON]:
            shutil.copy2(photo, target_directory)
    site, approval_seconds, revocation_seconds = (
        open_site(work_directory / "photos", "bench", new_site=True),
        [],
        [],
    )
    with run_console_and_door(site, work_directory) as (admin, door, port):
        wait_until_synchronized(site, with_faces=True)
        for person_directory in person_directories[MEMBER_COUNT : MEMBER_COUNT + INVITEE_COUNT]:
            invitee, link = (
                HttpFormClient(port),
                create_invitation_link(admin, name=person_directory.name),
            )
            invitee.submit(link, "/agree", agreed="yes")
            for photo in sorted(person_directory.iterdir())[:PHOTOS_PER_PERSON]:
                upload_photo(invitee, link, FileStorage(io.BytesIO(photo.read_bytes()), photo.name))
            invitee.submit(link, "/send")
            invitation_id = admin.open("/invitations").text.partition('href="/invitations/')[2][:16]
            review_page, member_count = (
                admin.open(f"/invitations/{invitation_id}"),
                door.send_request()["bundle"]["people"],
            )
            time.sleep(REVIEW_SECONDS)

            start_time, page = time.monotonic(), admin.submit(review_page, "/approve")
            wait_until(
                lambda previous_count=member_count: (
                    (door.send_request()["bundle"] or {}).get("people", 0) > previous_count
                ),
                600,
                0.1,
            )
            approval_seconds.append(time.monotonic() - start_time)
            wait_until_synchronized(site, with_faces=True)

            with door.open_database() as database:
                start_time, person_id = time.monotonic(), page.path.rpartition("/")[2]
                admin.submit(page, "/revoke")
                wait_until(
                    lambda person_id=person_id, database=database: (
                        access_lists.find_effective_access_by_id(database, person_id).is_revoked
                    )
                )
                revocation_seconds.append(time.monotonic() - start_time)
    for name, durations in (("approval", approval_seconds), ("revocation", revocation_seconds)):
        print(
            f"{name}: {', '.join(f'{duration:.2f}' for duration in durations)} s "
            f"at {MEMBER_COUNT} members"
        )


def build_large_site(photo_directory: Path) -> Site:
    """Open the synthetic site in `photo_directory`, generating its data on first use."""
    photo_directory.mkdir(parents=True, exist_ok=True)
    site = open_site(photo_directory, "bench")
    if site.read_snapshot().people:
        return site
    add_members_and_rules(site, SiteSize(LARGE_MEMBER_COUNT, 10, 12, door_count=1))
    for number in range(30):
        deliveries.issue_delivery(site, f"Parcel {number}", until=time.time() + 400 * 86_400)
    with ConsoleDatabase(site.state_dir) as console_database:
        console_database.query("PRAGMA cache_size = -300000")
        events.insert_door_entries(
            console_database,
            compute_door_id(LOCAL_ADDRESS),
            generate_events(site, LARGE_EVENT_COUNT, first_number=1000),
        )
    return site


def time_pages(work_directory: Path) -> None:
    """Print the median and maximum response time of each console page."""
    # The review page preloads the networks. This site needs none, so prevent their download.
    os.environ["EDGEFACE_MODELS"] = str(work_directory / "no-networks")
    site = build_large_site(work_directory / "large")
    with (
        run_console_and_door(site, work_directory) as (admin, _, _),
        ConsoleDatabase(site.state_dir) as console_database,
    ):
        wait_until_synchronized(site, with_faces=False)
        person_id, door_id = next(iter(site.read_snapshot().people)), compute_door_id(LOCAL_ADDRESS)
        old_event = events.search_events(console_database, until=time.time() - 30 * 86_400)[0]
        day = time.strftime("%Y-%m-%d", time.localtime(old_event.time_ms / 1000))
        filters = ("", "kind=alarms", f"day={day}", f"door={door_id}&kind=refusals", "q=mber+12")
        filters += (
            f"person={person_id}&kind=refusals",
            "before={}-{}".format(*old_event.pagination_cursor),
        )
        filters += (f"since={day}T08:00&until={day}T12:00", f"person={person_id}&door=console")
        create_invitation_link(admin, name="Invitee")
        pages = [page.path for page in crawl_pages(admin)]
        pages += ["/people?q=member+299", "/people?page=60", f"/doors/{door_id}/people?page=60"]
        pages += [f"/events/{old_event.id}", *(f"/events?{query}" for query in filters)]
        pages.append(f"/events/export.csv?person={person_id}")
        print(
            f"{LARGE_MEMBER_COUNT} members, "
            f"{console_database.query_scalar('SELECT count(*) FROM events')} events"
        )
        medians = {}
        for page in pages:
            durations = []
            for _ in range(7):
                start_time = time.monotonic()
                assert admin.open(page).status == 200, page
                durations.append(time.monotonic() - start_time)
            medians[page] = statistics.median(durations)
            print(f"median {medians[page]:.3f} s, max {max(durations):.3f} s  {page}")
        slowest_page = max(medians, key=medians.get)
        print(f"slowest of {len(medians)} pages: {medians[slowest_page]:.3f} s  {slowest_page}")


def main() -> None:
    """Run the benchmark that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("benchmark", choices=("changes", "pages"))
    parser.add_argument("members", nargs="?", type=Path, metavar="MEMBERS")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    work_directory = args.work.resolve() / args.benchmark
    os.environ["EDGEFACE_HOME"] = str(work_directory / "home")
    if args.benchmark == "pages":
        time_pages(work_directory)
    elif args.members:
        time_changes(args.members, work_directory)
    else:
        parser.error("`changes` requires the MEMBERS argument")


if __name__ == "__main__":
    main()
