"""A face is enrolled under one name, from genuine snapshots, and then opens a running door."""

import pytest

from edgeface.access.access_list import Group
from edgeface.site import enrolment, groups, people, person_photos
from edgeface.site.people import ConflictError, PersonEdit
from edgeface.storage.console import events
from edgeface.storage.door import audit
from tests.service.harness import wait_until
from tests.web.console.harness import submit_invitation_photos

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_home")]


@pytest.fixture
def open_page(console, browser):
    """Return a function that opens a path in the browser, with the cookies of an HTTP client."""
    url = console.address.get_public_url()

    def open_path(client, path):
        for name, value in client.cookies.items():
            browser.execute_cdp_cmd("Network.setCookie", {"name": name, "value": value, "url": url})
        browser.get(url + path)

    return open_path


@pytest.fixture
def enrol_photos(console, make_photo):
    """Return a function that enrols sample photos of `subject` as `name`."""

    def enrol_subject(name, subject, numbers):
        images = [
            enrolment.EnrolmentImage("photo", ".jpg", make_photo(subject, number).read())
            for number in numbers
        ]
        consent = enrolment.create_consent(console.site)
        return enrolment.enrol_person(
            console.site, name, images, consent, image_filter=console.photo_validator
        ).person

    return enrol_subject


def test_card_member_enrols_face_and_duplicate_face_is_rejected(
    console, start_connected_door, browser, open_page, make_photo, scene
):
    door, ada, invitee = start_connected_door(), console.log_in(), console.create_anonymous_client()
    people.add_person(console.site, "Pat", PersonEdit(mode="card", card="7"))
    photos = [make_photo(scene.member, number) for number in (1, 2, 3)]
    link, review_path = submit_invitation_photos(ada, invitee, "Pat", photos)
    open_page(ada, review_path)
    browser.click_element("[name=is_member]")
    browser.click_element("#approve button")
    browser.wait_for_text("Approved, but one step is missing")
    browser.wait_for_text("up to date", 120)
    browser.click_element("#allow-face button")
    browser.wait_for_text("Change Pat")
    browser.click_element("#confirm button")
    browser.wait_for_text("Granted By face", 120)
    assert door.present_face(scene.member_frames, "unlock").name == "Pat"
    open_page(invitee, link)
    browser.wait_for_text("Approved")
    assert console.create_anonymous_client().open(link).status == 404

    link, review_path = submit_invitation_photos(
        ada, invitee, "Dora", [make_photo(scene.member, 5)]
    )
    open_page(ada, review_path)
    browser.click_element("#approve button")
    browser.wait_for_text("This is the face of Pat")
    assert [person.name for person in console.site.read_snapshot().people.values()] == ["Pat"]
    browser.confirm_action("#reject")
    browser.wait_for_text("The link no longer works")
    assert "Not approved" in invitee.open(link).visible_text


@pytest.mark.usefixtures("disable_training")
def test_snapshot_of_other_member_spoof_or_duplicate_is_rejected_and_photo_is_removed(
    console, start_connected_door, browser, open_page, make_photo, enrol_photos
):
    door, ada = start_connected_door(log={"pictures": True}), console.log_in()
    pat, dora = enrol_photos("Pat", "s11", (1, 2)), enrol_photos("Dora", "s5", (1,))
    carl = people.add_person(console.site, "Carl", PersonEdit(mode="card", card="7"))

    def record_denial(code, photo_number):
        jpeg = make_photo("s11", photo_number).read()
        with door.open_database() as db:
            audit.record_entry(db, "deny", code, "camera", code=code, snapshot=jpeg)
        (event,) = wait_until(
            lambda: [event for event in events.search_events(console.db) if event.code == code]
        )
        return f"/events/{event.id}"

    def add_snapshot(event_path, person, expected_text):
        open_page(ada, event_path)
        browser.click_element(f"[value='{person.id}']")
        if person is carl:
            browser.click_element("[name=agreed]")
        browser.click_element("#enrol-snapshot button")
        browser.wait_for_text(expected_text)

    def count_photos(person):
        return len(
            person_photos.list_photos(console.site, console.site.read_snapshot().people[person.id])
        )

    event_path = record_denial("unknown", 3)
    add_snapshot(event_path, dora, "This is the face of Pat")
    add_snapshot(event_path, carl, "This is the face of Pat")
    add_snapshot(event_path, pat, "The snapshot is added")
    add_snapshot(event_path, pat, "already among the photos of Pat")
    for code in ("photo", "wrong_background"):
        open_page(ada, spoof_path := record_denial(code, 4))
        browser.wait_for_text("this snapshot cannot be added")
        page = ada.open(f"{spoof_path}/picture", ada.token | {"person": pat.id})
        assert "cannot be enrolled" in page.visible_text
    assert list(map(count_photos, (pat, dora, carl))) == [3, 1, 0]

    for person in (pat, dora):
        open_page(ada, f"/people/{person.id}")
        wait_until(lambda: browser.find_by_selector(".avatar").get_property("naturalWidth"))
        browser.confirm_action(".photos details")
        browser.wait_for_text("The photo is removed")
    assert list(map(count_photos, (pat, dora))) == [2, 0]
    assert browser.find_by_selector("h1 + div").text == "no photos"
    assert not (console.site.photo_directory / "Dora").exists()


@pytest.mark.usefixtures("disable_training")
def test_only_usable_photo_is_kept_while_unusable_files_remain(console, enrol_photos):
    pat = enrol_photos("Pat", "s11", (1,))
    (photo_id,) = person_photos.list_photos(console.site, pat)
    (console.site.photo_directory / "Pat" / "broken.jpg").write_text("not an image")
    with pytest.raises(ConflictError, match="remove the unusable ones first"):
        console.remove_photo(pat.id, photo_id, "test")
    (broken_id,) = person_photos.list_photos(console.site, pat).keys() - {photo_id}
    console.remove_photo(pat.id, broken_id, "test")
    assert list(person_photos.list_photos(console.site, pat)) == [photo_id]


def test_group_checkboxes_name_unrestricted_access_and_default_to_none(console, browser, open_page):
    groups.set_group(console.site, Group("Members", "all", "always"))
    open_page(console.log_in(), "/people/new")
    assert browser.find_by_selector("label:has([name=groups][value=all])").text.startswith(
        "Unrestricted: every door"
    )
    browser.fill_fields(name="Nia", card="5")
    browser.click_element("#person > button")
    browser.wait_for_text("in no group")


def test_twin_is_approved_with_override_and_page_names_the_other_twin(
    console, make_photo, enrol_photos
):
    ada, pat = console.log_in(), enrol_photos("Pat", "s11", (1, 2, 3))
    photos = [make_photo("s11", number) for number in (4, 5)]
    _, path = submit_invitation_photos(ada, console.create_anonymous_client(), "Dora", photos)
    assert "twin" not in ada.open(path).visible_text
    page = ada.open(f"{path}/approve", ada.token | {"name": "Dora"})
    assert "This is not Pat" in page.visible_text and "give each a card" in page.visible_text
    page = ada.open(f"{path}/approve", ada.token | {"name": "Dora", "allow_duplicate_face": "yes"})
    assert "Approved" in page.visible_text and "Gain access 1 person" in page.visible_text
    wait_until(lambda: console.site.read_snapshot().people[pat.id].duplicate_face_ids, 120)
    text = ada.open(f"/people/{pat.id}").visible_text
    assert "also enrolled as Dora" in text and "remove the wrong photos" in text
