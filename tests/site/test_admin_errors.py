"""Tests of admin errors made through the commands. None may grant unintended access."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pillow_heif
import pytest
from PIL import Image

from edgeface.bundle.archive import read_bundle
from edgeface.site import person_erasure, training
from tests.service.harness import wait_until

pytestmark = pytest.mark.slow

EXPIRED_ROSTER = "name,expires\nGrace,\nLinus,2020-01-01\n"


def test_missing_roster_row_or_column_grants_no_access(
    edgeface, site, local_door, get_authorized_names
):
    roster = site.write_roster(EXPIRED_ROSTER)
    assert "loses access: Linus" in site.train()
    edgeface("deploy", site.bundle, "local")

    renamed_roster = roster.rename(site.photo_directory / "roster (1).csv")
    assert "is missing" in site.train(expected_exit_code=1)
    renamed_roster.rename(roster)
    site.write_roster("name,card\nGrace,1\nLinus,2\n")
    assert "no longer has the column 'expires'" in site.train(expected_exit_code=1)
    site.write_roster("name,expires\nGrace,\n")
    assert "access denied (not on the roster): Linus" in site.train()
    output = edgeface("enrol", "Ada", *site.list_sample_images(0), "--consent", "--deploy")

    assert "ACCESS DENIED for Ada: not on the roster" in output
    assert (
        get_authorized_names(local_door)
        == get_authorized_names(local_door, "2019-01-01")
        == {"Grace"}
    )
    assert set(site.read_enrolled_people()) == {"Ada", "Grace", "Linus"}


def test_misnamed_roster_is_not_ignored(untrained_site):
    misnamed_roster = untrained_site.write_roster(EXPIRED_ROSTER, "members.csv")
    assert "possible roster files" in untrained_site.train(expected_exit_code=1)
    misnamed_roster.rename(old_roster := untrained_site.photo_directory / "roster.csv")
    untrained_site.train()
    os.utime(old_roster, (0, 0))
    untrained_site.write_roster("name,expires\nGrace,\n", "roster (1).csv")
    assert "is newer than the roster" in untrained_site.train(expected_exit_code=1)


def test_omitted_security_options_are_inherited(edgeface, untrained_site, tmp_path):
    site, roster, impostor_directory = untrained_site, tmp_path / "list.csv", tmp_path / "strangers"
    roster.write_text("name,expires\nLinus,2020-01-01\n")
    impostor_directory.mkdir()
    shutil.copy(*site.list_sample_images(9, [1]), impostor_directory)
    site.train("--roster", roster, "--false-accept", "0.00001", "--strangers", impostor_directory)

    edgeface("train", site.photo_directory, "-o", other_bundle := tmp_path / "other.edgeface")
    assert read_bundle(other_bundle).manifest.false_accept == 0.00001
    shutil.rmtree(impostor_directory)
    assert "--no-strangers" in site.train(expected_exit_code=1)
    roster.unlink()
    site.train("--no-strangers", "--no-roster")

    assert site.read_active_names() == {"Linus"}
    assert str(site.read_access_entries()["Linus"].last_day) == "2020-01-01"
    assert read_bundle(site.bundle).manifest.false_accept == 0.00001


def test_days_and_hours_are_both_enforced(
    edgeface, untrained_site, local_door, get_authorized_names
):
    untrained_site.write_roster("Name,Days,Hours\nGrace,Mon-Fri,08:00-18:00\nLinus,Sat,\n")
    untrained_site.train()
    edgeface("deploy", untrained_site.bundle, "local")
    assert get_authorized_names(local_door, "2030-01-07 09:00") == {"Grace"}
    assert get_authorized_names(local_door, "2030-01-07 19:00") == set()
    assert get_authorized_names(local_door, "2030-01-12 09:00") == {"Linus"}


def test_revoked_face_is_denied_under_any_name(edgeface, site, new_door, scene, monkeypatch):
    door = new_door().start()
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    edgeface(
        "enrol",
        "Bob",
        *site.list_sample_images(0),
        "--consent",
        "--photos",
        site.photo_directory,
        "--deploy",
        "local",
    )
    assert door.present_face(scene.member_frames, "unlock").name == "Bob"
    assert "loses access: Bob" in edgeface("revoke", "Bob")

    (site.photo_directory / "Bob").rename(site.photo_directory / "Robert")
    argv = ["enrol", "Rob", *site.list_sample_images(0, [4, 5, 7]), "--consent"]
    assert "this is the face of Robert" in edgeface(*argv, status=1)
    site.add_person_photos("Rob", 0, [4, 5, 7])
    assert "face matches Robert, whose access is revoked" in site.train()
    shutil.rmtree(site.photo_directory / "Robert")
    site.train()
    edgeface("deploy", site.bundle)

    assert site.read_active_names() == {"Grace", "Linus"}
    door.present_face(scene.member_frames, "deny", "revoked")
    assert len(door.list_audit_entries("unlock")) == 1


def test_restrictions_follow_face_to_new_directory(edgeface, site):
    edgeface("people", "set", "Linus", "--expires", "2020-01-01")
    shutil.rmtree(site.photo_directory / "Linus")
    site.add_person_photos("L. Torvalds", 2, [4, 5, 6])
    assert "has the face of 'Linus'" in site.train()
    assert site.read_active_names() == {"Grace"}
    edgeface("people", "admit", "L. Torvalds")
    site.train()
    assert site.read_active_names() == {"Grace", "L. Torvalds"}


def test_killed_enrolment_leaves_no_image(edgeface, site):
    original_contents, staging_directory = (
        site.read_file_contents(),
        site.photo_directory / ".edgeface-site" / "staging",
    )
    argv = ["enrol", "Linus", *site.list_sample_images(5, range(1, 11)), "--consent"]
    with subprocess.Popen([sys.executable, "-m", "edgeface", *argv]) as enrol_process:
        wait_until(lambda: any(staging_directory.glob("*.pgm")), poll_interval_seconds=0.002)
        enrol_process.kill()
    assert site.read_file_contents() == original_contents
    edgeface("enrol", "Dee", *site.list_sample_images(3), "--consent")
    assert site.read_enrolled_people()["Linus"].photos == 3
    assert not staging_directory.exists()


def test_deleted_data_directory_loses_no_member_or_door(
    edgeface, site, local_door, get_authorized_names, home, tmp_path
):
    edgeface("deploy", site.bundle, "local")
    edgeface("key", "backup", tmp_path / "key.backup")
    for path in home.iterdir():
        if path.name != "cache":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    edgeface("key", "restore", tmp_path / "key.backup")
    enrol_argv = ["enrol", "Cy", *site.list_sample_images(0), "--consent", "--deploy", "local"]

    assert "--photos" in edgeface(*enrol_argv, status=2)
    assert "--photos" in edgeface("erase", "Linus", status=2)
    edgeface(*enrol_argv, "--photos", site.photo_directory)
    edgeface("erase", "Linus")

    assert get_authorized_names(local_door) == {"Cy", "Grace"}


def test_erasure_is_incomplete_with_restored_key_and_no_door(edgeface, site, tmp_path):
    edgeface("key", "backup", tmp_path / "key.backup")
    edgeface("key", "restore", tmp_path / "key.backup")
    assert "MAY STILL GRANT ACCESS" in edgeface("erase", "Linus", status=1)


@pytest.mark.parametrize("failure_mode", ["deleted", "emptied", "copied without database"])
def test_lost_site_database_does_not_widen_access(edgeface, untrained_site, tmp_path, failure_mode):
    site = untrained_site
    site.add_person_photos("Ada", 0)
    edgeface("revoke", "Linus", "--photos", site.photo_directory)
    edgeface("schedule", "Grace", "Sat")
    if failure_mode == "emptied":
        (site.photo_directory / ".edgeface-site" / "register.db").write_bytes(b"")
    else:
        shutil.rmtree(site.photo_directory / ".edgeface-site")
    if failure_mode == "copied without database":
        site.photo_directory = site.photo_directory.rename(tmp_path / "copy")
    assert "--new-site" in site.train(expected_exit_code=1)
    assert "access denied (not admitted): Grace" in site.train("--new-site")
    assert site.read_active_names() == {"Ada"}


def test_sigint_does_not_prevent_erasure(
    edgeface, site, local_door, get_authorized_names, monkeypatch
):
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # background jobs start with SIGINT ignored
    edgeface("deploy", site.bundle, "local")
    original_begin_erasure = person_erasure.begin_erasure

    def begin_erasure_and_interrupt(*args, **kwargs):
        person_id = original_begin_erasure(*args, **kwargs)
        signal.raise_signal(signal.SIGINT)
        return person_id

    with monkeypatch.context() as patch:
        patch.setattr(person_erasure, "begin_erasure", begin_erasure_and_interrupt)
        patch.setattr(
            person_erasure, "finish_erasure", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        assert "interrupted" in edgeface("erase", "Linus", "--delete-photos", status=1)
    assert get_authorized_names(local_door) == {"Grace"}
    assert "has been erased" in edgeface("deploy", site.bundle, status=1)
    site.train()
    assert list(site.read_access_entries()) == ["Grace"]
    assert not (site.photo_directory / "Linus").exists()


def test_training_does_not_restore_concurrently_erased_person(site, monkeypatch):
    opened_site, fit_model, reports = site.open_site(), training.fit_model, []
    erasure_thread = threading.Thread(
        target=lambda: reports.append(
            person_erasure.finish_erasure(
                opened_site, person_erasure.begin_erasure(opened_site, "Linus")
            )
        )
    )

    def fit_model_during_erasure(*args, **kwargs):
        trained_model = fit_model(*args, **kwargs)
        if erasure_thread.ident is None:
            erasure_thread.start()
            wait_until(lambda: opened_site.read_snapshot().erasures)
        return trained_model

    monkeypatch.setattr(training, "fit_model", fit_model_during_erasure)
    site.train()
    erasure_thread.join()
    assert list(site.read_enrolled_people()) == list(site.read_access_entries()) == ["Grace"]
    assert reports[0].is_complete


def test_stale_site_copy_requires_replace_option(
    edgeface, site, local_door, get_authorized_names, tmp_path
):
    edgeface("deploy", site.bundle, "local")
    stale_directory = shutil.copytree(site.photo_directory, tmp_path / "second admin" / "photos")
    edgeface("enrol", "Ada", *site.list_sample_images(0), "--consent", "--deploy")
    edgeface(
        "train", stale_directory, "-o", stale_bundle := stale_directory.with_name("door.edgeface")
    )

    output = edgeface("deploy", stale_bundle, "local", status=1)
    assert "--replace" in output and "loses access: Ada" in output
    assert get_authorized_names(local_door) == {"Ada", "Grace", "Linus"}
    assert "loses access: Ada" in edgeface("deploy", stale_bundle, "local", "--replace")
    assert get_authorized_names(local_door) == {"Grace", "Linus"}


def test_training_with_clock_one_year_ahead_has_no_lasting_effect(
    edgeface, site, local_door, get_authorized_names, monkeypatch
):
    site.write_roster(
        f"name,expires\nGrace,{time.strftime('%F', time.gmtime(time.time() + 1e7))}\n"
    )
    real_time, real_time_ns = time.time, time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: real_time() + 365 * 86_400)
        patch.setattr(time, "time_ns", lambda: real_time_ns() + 365 * 86_400 * 10**9)
        site.train()
    edgeface("deploy", site.bundle, "local")
    assert get_authorized_names(local_door) == {"Grace"}
    site.train()
    assert "installed" in edgeface("deploy", site.bundle)
    assert read_bundle(site.bundle).manifest.release < 1000 * (time.time() + 1)


def test_door_older_than_revision_history_is_updated(
    edgeface, site, local_door, get_authorized_names
):
    edgeface("deploy", site.bundle, "local")
    with site.open_site().open_transaction() as transaction:
        for _ in range(300):
            transaction.save_snapshot(force_revision=True)
    edgeface("revoke", "Linus")
    assert get_authorized_names(local_door) == {"Grace"}
    assert "already has the bundle" in edgeface("deploy", site.bundle)


def test_read_only_photo_directory_trains_and_persists_state(edgeface, untrained_site):
    site, original_contents = untrained_site, set(untrained_site.photo_directory.rglob("*"))
    site.photo_directory.chmod(0o500)
    site.train()
    edgeface("revoke", "Linus")
    site.train()
    assert set(site.photo_directory.rglob("*")) == original_contents
    site.photo_directory.chmod(0o700)
    site.train()
    assert site.read_active_names() == {"Grace"}


def test_copy_with_wrong_extension_does_not_invalidate_original(untrained_site):
    grace_directory = untrained_site.photo_directory / "Grace"
    shutil.copy(grace_directory / "1.pgm", grace_directory / "z.mp4")
    pillow_heif.from_pillow(Image.open(grace_directory / "2.pgm").convert("RGB")).save(
        grace_directory / "a.HEIC"
    )
    shutil.copy(grace_directory / "a.HEIC", grace_directory / "z.jpg")
    output = untrained_site.train()
    assert "1.pgm" not in output and "a.HEIC" not in output and "z.jpg" not in output


def test_failed_training_writes_no_marker_and_registers_no_site(edgeface, site, tmp_path):
    (unrelated_directory := tmp_path / "documents" / "taxes").mkdir(parents=True)
    edgeface("train", unrelated_directory.parent, "-o", tmp_path / "x.edgeface", status=1)
    assert not any(unrelated_directory.iterdir())
    (site.photo_directory / "misc").mkdir()
    site.train(expected_exit_code=1)
    (site.photo_directory / "misc").rmdir()
    site.train()
    assert [line.partition(":")[0] for line in edgeface("people").splitlines()] == [
        "Grace",
        "Linus",
    ]


def test_copied_directory_becomes_separate_site_with_new_site_option(edgeface, site, tmp_path):
    copied_directory, output_path = (
        shutil.copytree(site.photo_directory, tmp_path / "club"),
        tmp_path / "club.edgeface",
    )
    assert "is a copy of the site" in edgeface("train", copied_directory, "-o", output_path)
    edgeface("train", copied_directory, "-o", output_path, "--new-site")
    assert read_bundle(output_path).manifest.access.site != site.open_site().read_access_list().site
