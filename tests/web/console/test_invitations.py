import io

import pillow_heif
import pytest
from PIL import Image
from werkzeug.datastructures import FileStorage

from edgeface.access.access_list import Group
from edgeface.site import groups, people
from edgeface.storage.console import invitations
from tests.web.console.harness import (
    create_invitation_link,
    dump_databases,
    read_stored_bytes,
    submit_invitation_photos,
    upload_photo,
)

pytestmark = pytest.mark.usefixtures("disable_training")


def read_stored_photos(console):
    return [jpeg for (jpeg,) in console.db.query("SELECT jpeg FROM photos")]


def test_each_upload_is_validated_and_stripped_of_metadata(console, make_photo):
    invitee, link = console.create_anonymous_client(), create_invitation_link(console.log_in())
    assert invitee.send(f"{link}/photos", {"photo": make_photo("s11")}).status == 404
    assert "Consent is required" in invitee.submit(link, "/agree", name="Bea").visible_text
    invitee.submit(link, "/agree", name="Bea", agreed="yes")
    assert "add a photo first" in invitee.open(f"{link}/send", {}).visible_text

    exif = Image.Exif()
    exif.update({0x010F: "Secret Phone", 0x0112: 6})
    assert upload_photo(
        invitee, link, make_photo("s11", rotation_degrees=90, exif=exif, comment="Secret Place")
    )["kept"]
    heic, content = Image.open(make_photo("s11", 2).stream), io.BytesIO()
    pillow_heif.from_pillow(heic).save(content)
    assert upload_photo(invitee, link, FileStorage(io.BytesIO(content.getvalue()), "IMG_1.HEIC"))[
        "kept"
    ]

    blank_image = io.BytesIO()
    Image.new("RGB", (400, 400), "gray").save(blank_image, "PNG")
    for invalid_upload, expected_message in (
        (FileStorage(io.BytesIO(blank_image.getvalue()), "wall.png"), "No face found"),
        (FileStorage(io.BytesIO(b"%PDF-1.7"), "me.jpg"), "Not an image"),
        (make_photo("s11", rotation_degrees=90, exif=exif), "already been added"),
        (make_photo("s5"), "somebody other"),
    ):
        result = upload_photo(invitee, link, invalid_upload)
        assert not result["kept"] and expected_message in result["verdict"]
    assert [Image.open(io.BytesIO(jpeg)).size for jpeg in read_stored_photos(console)] == [
        (480, 640)
    ] * 2
    assert b"Secret P" not in read_stored_bytes(console)


def test_upload_size_and_count_limits_are_enforced(console, make_photo, monkeypatch):
    monkeypatch.setattr(invitations, "MAX_PHOTOS", 1)
    monkeypatch.setattr(invitations, "MAX_UPLOADS", 1)
    invitee, link = (
        console.create_anonymous_client(),
        create_invitation_link(console.log_in(), name="Bea"),
    )
    invitee.submit(link, "/agree", agreed="yes")
    assert invitee.send(f"{link}/photos", {}, Content_Length=str(26 * 2**20)).status == 413
    upload_photo(invitee, link, make_photo("s11"))
    assert "limit is 1 photos" in upload_photo(invitee, link, make_photo("s11", 2))["verdict"]
    invitee.submit(link, "/remove")
    assert "has reached its limit" in upload_photo(invitee, link, make_photo("s11", 2))["verdict"]


def test_used_expired_or_unknown_link_changes_nothing(console, make_photo):
    ada, owner = console.log_in(), console.create_anonymous_client()
    submitted_link, _ = submit_invitation_photos(ada, owner, "Bea", [make_photo("s11")])
    consented_link, expired_link = (
        create_invitation_link(ada, name="Cy"),
        create_invitation_link(ada, name="Di"),
    )
    console.create_anonymous_client().submit(consented_link, "/agree", agreed="yes")
    console.db.query("UPDATE invitations SET expires = 1 WHERE name = 'Di'")
    initial_state = dump_databases(console)
    for link in (submitted_link, consented_link, expired_link, "/join/" + "0" * 40):
        assert console.create_anonymous_client().send(link).status == 404
        for client in (owner, console.create_anonymous_client()):
            assert client.send(f"{link}/photos/1.jpg").status == 404
            for step in ("agree", "photos", "photos/1/remove", "send", "withdraw"):
                form = (
                    {"agreed": "yes", "name": "Eve", "photo": make_photo("s6")}
                    if step == "photos"
                    else {"agreed": "yes", "name": "Eve"}
                )
                assert client.send(f"{link}/{step}", form).status == 404
    assert dump_databases(console) == initial_state


@pytest.mark.parametrize("final_state", ["rejected", "expired"])
def test_unapproved_photos_are_removed_from_storage(console, make_photo, final_state):
    ada = console.log_in()
    _, review_path = submit_invitation_photos(
        ada, console.create_anonymous_client(), "Beatrix", [make_photo("s11")]
    )
    (jpeg,) = read_stored_photos(console)
    assert jpeg[1000:1032] in read_stored_bytes(console) and not console.site.read_snapshot().people
    if final_state == "rejected":
        ada.submit(review_path, "/refuse")
    else:
        console.db.query("UPDATE invitations SET expires = 1")
        invitations.delete_expired_invitations(console.db)
    stored_bytes = read_stored_bytes(console)
    assert jpeg[1000:1032] not in stored_bytes and b"Beatrix" not in stored_bytes


def test_approval_grants_selected_groups_and_does_not_overwrite_same_name_member(
    console, make_photo
):
    for name in ("Members", "Staff"):
        groups.set_group(console.site, Group(name, "all", "always"))
    people.add_person(
        console.site, "Bea", people.PersonEdit(mode="card", card="1", groups=("Staff",))
    )
    ada = console.log_in()
    _, review_path = submit_invitation_photos(
        ada, console.create_anonymous_client(), "bea", [make_photo("s11")]
    )
    assert "already exists" in ada.submit(review_path, "/approve", groups="Members").visible_text
    assert (
        "Select at least one group"
        in ada.submit(review_path, "/approve", name="Bea Two").visible_text
    )
    assert (
        "not both"
        in ada.submit(review_path, "/approve", name="Bo", groups=["Staff", "all"]).visible_text
    )
    ada.submit(review_path, "/approve", name="Bea Two", groups="Members")
    snapshot = console.site.read_snapshot()
    assert snapshot.find_person_by_name("Bea").directory_name is None
    assert (
        snapshot.find_person_by_name("Bea Two").access_attributes.groups == ("Members",)
        and snapshot.find_person_by_name("Bea Two").consent
    )
    assert read_stored_photos(console) == [] and ada.open(review_path).status == 404
