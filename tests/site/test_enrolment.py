import itertools
import logging
import shutil
from datetime import date
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from edgeface import load
from edgeface.common.errors import EdgefaceError
from edgeface.common.photo_directory import read_consent
from edgeface.site import guided_capture
from edgeface.train.embedder_validation import create_face_extractor
from edgeface.train.population_statistics import load_population_statistics
from edgeface.vision.image import read_photo
from edgeface.vision.synthetic_frames import compose_portrait_frame


def identify_names(bundle, image_path):
    return [face.person for face in load(bundle).identify(image_path)]


def build_frame(image_path):
    return compose_portrait_frame(read_photo(image_path).pixels)


@pytest.fixture
def short_pose_timeout(monkeypatch):
    monkeypatch.setattr(guided_capture, "POSE_TIMEOUT_SECONDS", 0.6)


@pytest.mark.slow
def test_enrol_with_deploy_grants_access_in_one_command(
    edgeface, site, network, new_door, scene, tmp_path
):
    door = network.connect_door(new_door().start())
    (invalid_file := tmp_path / "junk.jpg").write_text("not an image")
    cv2.imwrite(str(blank_image := tmp_path / "wall.png"), np.full((99, 99), 128, np.uint8))
    sources = [
        *site.list_sample_images(0),
        invalid_file,
        blank_image,
        *site.list_sample_images(4, [1]),
    ]

    output = edgeface(
        "enrol",
        "Ada",
        "--consent-note",
        "form 17",
        *sources,
        "--photos",
        site.photo_directory,
        "--deploy",
        "front",
    )

    assert "3 new images" in output
    assert "on Ada, Grace, Linus" in output
    assert output.count("skipped") == 3
    assert len(list((site.photo_directory / "Ada").glob("*.pgm"))) == 3
    assert read_consent(site.photo_directory / "Ada").method == "form 17"
    assert site.read_enrolled_people()["Ada"].consent == date.today().isoformat()
    assert door.present_face(scene.member_frames, "unlock").name == "Ada"

    assert "1 new image" in edgeface(
        "enrol", " ada", *site.list_sample_images(0, [3, 4]), "--deploy"
    )
    assert site.read_enrolled_people()["Ada"].photos == 4
    assert door.send_request()["bundle"]["release"] == load(site.bundle).manifest.release


@pytest.mark.slow
def test_first_enrolment_needs_no_prior_training(edgeface, untrained_site, home):
    site = untrained_site
    edgeface("enrol", "Ada", *site.list_sample_images(0), "--consent", "--target", "pi4")
    edgeface("enrol", "Bo", *site.list_sample_images(3), "--consent")
    manifest = load(home / "photos.edgeface").manifest
    assert ([person.name for person in manifest.people], manifest.target) == (["Ada", "Bo"], "pi4")


@pytest.mark.parametrize("name", ["a.avi", "a.gif"])
@pytest.mark.slow
def test_enrol_from_video(edgeface, site, tmp_path, name):
    path, frames = (
        tmp_path / name,
        [build_frame(image_path) for image_path in site.list_sample_images(0, [1, 2, 3, 4, 5] * 3)],
    )
    if path.suffix == ".gif":
        first_image, *other_images = map(Image.fromarray, frames)
        first_image.save(path, save_all=True, append_images=other_images, duration=100)
    else:
        video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 9, (640, 480))
        for pixels in frames:
            video.write(pixels)
        video.release()
    edgeface("enrol", "Ada", path, "--consent")
    assert (
        guided_capture.MIN_USABLE_FRAME_COUNT
        <= site.read_enrolled_people()["Ada"].photos
        <= guided_capture.SELECTED_FRAME_COUNT
    )
    assert identify_names(site.bundle, *site.list_sample_images(0, [6])) == ["Ada"]


@pytest.mark.slow
def test_enrol_from_camera(edgeface, site, scene, short_pose_timeout, monkeypatch):
    # Frames are dropped under CPU load.
    monkeypatch.setattr(guided_capture, "MIN_USABLE_FRAME_COUNT", 1)
    output = edgeface("enrol", "Ada", "--camera", scene.member_frames, "--consent")
    assert "Look straight" in output
    assert identify_names(site.bundle, *site.list_sample_images(0, [6])) == ["Ada"]


@pytest.mark.parametrize("address", ["front", "local"])
@pytest.mark.slow
def test_enrol_from_door_camera(
    edgeface, site, network, new_door, scene, short_pose_timeout, monkeypatch, address
):
    door = network.connect_door(new_door())
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    assert "not running" in edgeface("enrol", "Ada", "--at", address, "--consent", status=1)
    door.set_camera_frames(scene.member_frames)
    door.start()
    edgeface(
        "enrol",
        "Ada",
        "--at",
        address,
        "--consent",
        "--photos",
        site.photo_directory,
        "--deploy",
        address,
    )
    assert door.wait_for_entry("unlock").name == "Ada"
    assert door.list_audit_entries("enrol")


@pytest.mark.slow
def test_frame_selector_excludes_other_people(site):
    extractor, same_face_threshold = (
        create_face_extractor("deep"),
        load_population_statistics(True).same_face_threshold,
    )
    ada_images, bo_images = (
        [build_frame(image_path) for image_path in site.list_sample_images(subject, range(1, 10))]
        for subject in (0, 3)
    )
    two_face_frame = np.hstack([ada_images[0], bo_images[0]])

    def select_frames(frames):
        return guided_capture.capture_from_frames(
            guided_capture.EnrolmentFrameSelector(extractor, same_face_threshold), frames
        )

    assert set(select_frames([*ada_images, two_face_frame, bo_images[0]])) <= set(
        map(guided_capture.encode_jpeg, ada_images)
    )
    with pytest.raises(EdgefaceError, match="more than one person"):
        select_frames(ada_images[:4] + bo_images[:4])
    with pytest.raises(EdgefaceError, match="more than one face in 3"):
        select_frames([two_face_frame] * 3)


def test_guided_capture_waits_for_both_yaw_directions(caplog):
    caplog.set_level(logging.INFO, "edgeface")
    yaws = ["too dark"] * 2 + [0] * 8 + [0.2] * 9 + [-0.2] * 6 + [0] * 12 + ["never reached"]
    camera, clock_ticks = iter(yaws), itertools.count(0, 0.3)
    fake_selector = SimpleNamespace(
        add_frame=lambda yaw: yaw if isinstance(yaw, str) else SimpleNamespace(yaw=yaw),
        select_best_frames=list,
    )
    guided_capture.run_guided_capture(fake_selector, camera, lambda: next(clock_ticks))
    assert list(camera) == ["never reached"]
    assert caplog.text.count("too dark") == 1


@pytest.mark.slow
def test_rejected_enrolment_changes_no_file(edgeface, site, tmp_path):
    (invalid_file := tmp_path / "junk.jpg").write_text("not an image")
    ada_images, original_contents = site.list_sample_images(0), site.read_file_contents()
    for argv, expected_status, expected_message in (
        (["Ada", *ada_images], 2, "consent"),
        (["Ada", "--consent"], 2, "photos or a video"),
        (["Ada", "--consent", invalid_file], 1, "no usable image"),
        (["Ada", "--consent", tmp_path / "missing"], 1, "no such file"),
        (
            ["Ada", "--consent", "--camera", tmp_path / "missing"],
            1,
            "no frames from the camera",
        ),
        (["Ada", "--consent", *ada_images, "--deploy"], 2, "no doors yet"),
        (["Ada", "--consent", *ada_images, "--recipe", "best"], 2, "unknown recipe"),
        (["Grace", "--consent", *site.list_sample_images(0, range(1, 10))], 1, "someone other"),
        (["Grace", "--consent", ada_images[0]], 1, "no usable image"),
        (["Ada", "--consent", *site.list_sample_images(1, [5, 6])], 1, "the face of Grace"),
        (["Linus", "--consent", *site.list_sample_images(1, [5])], 1, "the face of Grace"),
        *(
            ([name, "--consent", *ada_images], 2, "name")
            for name in ("../x", "a/#", ".x", "", "a\x1b")
        ),
    ):
        assert expected_message in edgeface("enrol", *argv, status=expected_status)
        assert site.read_file_contents() == original_contents
    site.write_roster("name,paid\nGrace,no\n")
    assert "unknown columns" in edgeface("enrol", "Ada", "--consent", *ada_images, status=1)
    assert not (site.photo_directory / "Ada").exists()


def test_commands_warn_about_credential_that_mode_does_not_accept(edgeface, site):
    assert "the card of Grace opens no door on its own" in edgeface("people", "card", "Grace", "7")
    assert "warning" not in edgeface("people", "set", "Grace", "--mode", "face-or-card")
    edgeface("people", "add", "Ada", "--mode", "card", "--card", "8")
    output = edgeface("enrol", "Ada", *site.list_sample_images(0), "--consent", "--no-train")
    assert "the face of Ada opens no door on its own" in output and "face-or-card" in output


@pytest.mark.slow
def test_enrolment_completes_and_reports_rejected_roster_row(edgeface, site):
    site.write_roster("name,expires\nAda,\nGrace,03/04/2031\nLinus,\n")
    output = edgeface("enrol", "Ada", "--consent", *site.list_sample_images(0), status=1)
    assert "warning: line 3" in output
    assert site.read_active_names() == {"Ada", "Linus"}


@pytest.mark.slow
def test_enrol_requires_photos_option_with_two_sites(edgeface, site, tmp_path):
    shutil.copytree(site.photo_directory, tmp_path / "club")
    edgeface("train", tmp_path / "club", "-o", tmp_path / "club.edgeface")
    assert "--photos" in edgeface(
        "enrol", "Ada", *site.list_sample_images(0), "--consent", status=2
    )
    edgeface(
        "enrol", "Ada", *site.list_sample_images(0), "--consent", "--photos", tmp_path / "club"
    )
    assert "Ada" not in site.read_enrolled_people()


@pytest.mark.slow
def test_names_with_metacharacters_are_escaped(edgeface, site, network, new_door):
    door, names = network.connect_door(new_door()), ["<script>x", "=1+1", "$(true); '#\""]
    for subject, name in enumerate(names, 3):
        edgeface("enrol", name, *site.list_sample_images(subject), "--consent", "--no-train")
    edgeface(
        "enrol",
        "Ada",
        *site.list_sample_images(0),
        "--consent",
        "--photos",
        site.photo_directory,
        "--deploy",
        "front",
    )
    assert "<script>x" not in site.bundle.with_suffix(".html").read_text("utf-8")
    for name in names:
        edgeface("revoke", name, at=door)
    assert [entry.name for entry in door.list_audit_entries("revoke")] == names
    assert ",=1+1" not in edgeface("log", "--csv", at=door)
    edgeface("erase", names[2], "--delete-photos")
    assert set(site.read_enrolled_people()) == {"Ada", "Grace", "Linus", *names[:2]}


@pytest.mark.slow
def test_duplicate_face_needs_override_and_revoked_face_stays_rejected(edgeface, site):
    argv = ["--consent", "--no-train", *site.list_sample_images(1, [5, 6])]
    assert "--allow-duplicate-face" in edgeface("enrol", "Twin", *argv, status=1)
    assert "2 new images" in edgeface("enrol", "Twin", *argv, "--allow-duplicate-face")
    edgeface("revoke", "Grace")
    output = edgeface("enrol", "Triplet", *argv, "--allow-duplicate-face", status=1)
    assert "Grace, whose access is revoked" in output
    assert not (site.photo_directory / "Triplet").exists()


@pytest.mark.slow
def test_first_deploy_of_implicit_site_needs_confirmation(
    edgeface, site, front_door, get_authorized_names
):
    argv = "enrol", "Ada", *site.list_sample_images(3), "--consent", "--deploy", "front"
    assert "also has Grace, Linus" in edgeface(*argv, status=2)
    assert not (site.photo_directory / "Ada").exists()
    assert get_authorized_names(front_door) == set()
    edgeface(*argv, "--photos", site.photo_directory)
    assert get_authorized_names(front_door) == {"Ada", "Grace", "Linus"}
