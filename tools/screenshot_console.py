"""Screenshot console pages of a sample site: phone and desktop, light and dark, in one PNG each.

    python -m tools.screenshot_console --out DIR [--state STATE] [--admin NAME] PATH...

In PATH, {door} and {person} are replaced by the path of a door and a member, and {event} by that
of an unknown card. A CSS selector after a space is clicked before the screenshot.
"""

import argparse
import io
import re
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from PIL import Image

from edgeface.access.access_list import Group, Holiday
from edgeface.site import groups
from edgeface.storage.console import events
from tests.service.harness import wait_until
from tests.support import require_program
from tests.web.console.live_site import LiveSite, run_live_site
from tests.web.harness import MobileBrowser, extract_secret, start_mobile_browser

VIEWPORTS = ((360, 740), (1280, 800))
MAX_HEIGHT = 1100


def populate_site(live_site: LiveSite, state: str) -> None:
    """Add groups, members, a PIN and events to `live_site`, and put its doors in `state`."""
    site, admin = live_site.site, live_site.create_client("Bea")
    groups.set_group(site, Group("Members", "all", "always"))
    groups.set_group(site, Group("Cleaners", ("Front",), "Sun 03:00-04:00"))
    tomorrow = date.today() + timedelta(1)
    groups.set_holiday(site, Holiday("Stocktaking", tomorrow, tomorrow, "never", "all", "all"))
    names = ("Noor Haddad", "José Müller", "Mei Tanaka", "Pat O'Brien", "Sam Lindqvist")
    for number, name in enumerate(names, 100):
        group_name = "Cleaners" if number == 100 else "Members"
        live_site.add_member(name, card=str(number), groups=(group_name,))
    pin = extract_secret(admin.submit("/deliveries", "/deliveries", name="Parcel", doors="Front"))
    admin.submit("/deliveries", "/deliveries", name="Plumber", doors="Back", until=str(tomorrow))
    admin.submit("/tokens", "/tokens", name="Membership system", scopes="people:write")
    live_site.wait_for_sync()
    live_site.present_credential(pin=pin)
    for card in ("101", "100", "4711", "102"):
        live_site.present_credential(card=card)
    admin.submit(live_site.back.path, "/hold")
    if state == "lockdown":
        admin.submit(live_site.front.path, "/lockdown")
    if state != "online":
        live_site.disconnect_door(live_site.back)
    if state == "lockdown":
        admin.submit("/lockdown", "/all/lockdown")
    wait_until(lambda: len(events.search_events(live_site.db, kind="refusals")) == 2)


def capture_variants(browser: MobileBrowser) -> Image.Image:
    """Return the open page at each of `VIEWPORTS`: the light theme above the dark one."""
    images = []
    for scheme in ("light", "dark"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        for width, height in VIEWPORTS:
            browser.set_viewport(width, height)
            page_height = browser.execute_script("return document.documentElement.scrollHeight")
            browser.set_viewport(width, min(page_height, MAX_HEIGHT))
            time.sleep(0.1)
            images.append(Image.open(io.BytesIO(browser.get_screenshot_as_png())))
    row_height = max(image.height for image in images) + 10
    sheet = Image.new("RGB", (sum(width + 10 for width, _ in VIEWPORTS), 2 * row_height), "gray")
    for index, image in enumerate(images):
        sheet.paste(image, (index % 2 * (VIEWPORTS[0][0] + 10), index // 2 * row_height))
    return sheet


def main() -> None:
    """Save one PNG for each path on the command line."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--state", choices=("online", "offline", "lockdown"), default="online")
    parser.add_argument("--admin", choices=("Ada", "Bea", "Vic"), default="Ada")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    programs = require_program("chromium"), require_program("chromedriver")
    with (
        tempfile.TemporaryDirectory() as directory,
        run_live_site(Path(directory)) as live_site,
        start_mobile_browser(*programs, Path(directory) / "profile") as browser,
    ):
        populate_site(live_site, args.state)
        live_site.log_in(browser, args.admin)
        browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        person = live_site.site.read_snapshot().find_person_by_name("Noor Haddad")
        placeholders = {
            "door": live_site.front.path,
            "person": f"/people/{person.id}",
            "event": f"/events/{events.search_events(live_site.db, kind='refusals')[0].id}",
        }
        for argument in args.paths:
            path, _, selector = argument.partition(" ")
            browser.get(live_site.url + path.format(**placeholders))
            if selector:
                browser.click_element(selector)
                time.sleep(1)
            file_stem = re.sub(r"\W+", "-", argument).strip("-") or "home"
            capture_variants(browser).save(output_path := args.out / f"{file_stem}.png")
            print(output_path)


if __name__ == "__main__":
    main()
