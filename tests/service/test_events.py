"""Audit entries and published events for recognition results and problems."""

import dataclasses

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from edgeface.access.card_formats import encode_card_frame
from edgeface.bundle.archive import pack_bundle, read_bundle
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.storage.door import access_lists, audit, revoked_faces
from edgeface.vision.synthetic_frames import write_clip
from tests.bundle.helpers import repack_bundle
from tests.service.harness import send_wiegand_frames, wait_until


class RecordingListener:
    error_message = None

    def __init__(self):
        self.events, self.snapshots = [], {}

    def handle_snapshot(self, event, jpeg):
        self.snapshots[event.number] = jpeg

    def handle_event(self, event):
        self.events.append(event)

    def update_status(self, status):
        pass

    def wait_for_event(self, event_type, code):
        return wait_until(
            lambda: next(
                (
                    event
                    for event in self.events
                    if (event.event_type, event.code) == (event_type, code)
                ),
                None,
            )
        )


@pytest.mark.parametrize("has_snapshots", [False, True])
@pytest.mark.slow
def test_closest_candidate_is_logged_but_not_published(
    scene, make_door, monkeypatch, has_snapshots
):
    door, listener = make_door(log={"pictures": has_snapshots}), RecordingListener()
    original_process_frame = RecognitionPipeline.process_frame
    door.install_bundle(scene.bundle.read_bytes())
    with door.open_database() as database:
        member = access_lists.resolve_person(database, scene.member)
    monkeypatch.setattr(
        RecognitionPipeline,
        "process_frame",
        lambda *arguments: [
            dataclasses.replace(event, closest_candidate_id=member.id)
            for event in original_process_frame(*arguments)
        ],
    )
    entry = door.start(listeners={"test": listener}).present_face(
        scene.impostor_frames, "deny", "unknown"
    )
    assert (entry.name, entry.guess, entry.code) == (scene.member, True, "unknown")
    event = listener.wait_for_event("deny", "unknown")
    assert (event.person, event.person_id) == (None, None)
    assert (event.number, event.has_snapshot) == (entry.number, has_snapshots)
    with door.open_database() as database:
        assert listener.snapshots.get(entry.number) == audit.read_snapshot(database, entry.number)
    assert bool(listener.snapshots) == has_snapshots


def test_problem_and_recovery_are_published(make_door):
    door, listener = make_door(), RecordingListener()
    door.start(listeners={"test": listener, "extra": (faulty_listener := RecordingListener())})
    faulty_listener.error_message = "device disconnected"
    assert listener.wait_for_event("problem", "extra").reason == "device disconnected"
    faulty_listener.error_message = None
    assert (
        listener.wait_for_event("mended", "extra").number
        == door.wait_for_entry("mended", "extra").number
    )


def test_revoked_face_is_denied_after_enrolment_under_new_name(scene, make_door, run_command):
    door, bundle = make_door(), read_bundle(scene.bundle)
    door.install_bundle(scene.bundle.read_bytes())
    run_command(door, "revoke", scene.member)
    with door.open_database() as database:
        revoked_faces.save_revoked_templates(database, bundle.manifest)

    def rename_member(people):
        alias = {"id": "a" * 16, "name": "Alias"}
        return tuple(
            replace(person, **alias) if person.name == scene.member else person for person in people
        )

    access_list = replace(
        bundle.manifest.access, members=rename_member(bundle.manifest.access.members)
    )
    manifest = replace(
        bundle.manifest, people=rename_member(bundle.manifest.people), access=access_list
    )
    door.install_bundle(pack_bundle(manifest, bundle.networks, scene.key))
    entry = door.start().present_face(scene.member_frames, "deny", "revoked")
    assert (entry.name, entry.code, door.read_lock_pin().activation_count) == (
        "Alias",
        "revoked_face",
        0,
    )


@pytest.mark.slow
def test_monochrome_frames_require_card_as_second_factor(
    live_scene, make_door, chip, signing_key, tmp_path
):
    frames = sorted(live_scene.member_frames.iterdir())
    # Extend the clip with new noise in each frame, or it would be rejected as a replayed loop.
    rng, grey_frames = np.random.default_rng(0), []
    for path in (3 * (frames + frames[::-1]))[:80]:
        pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        grey_frames.append(cv2.add(pixels, rng.integers(0, 4, pixels.shape, np.uint8)))
    monochrome_clip = write_clip(
        tmp_path / "night", (cv2.imencode(".jpg", frame)[1].tobytes() for frame in grey_frames)
    )
    door_without_reader, listener = make_door("plain"), RecordingListener()
    door_with_reader = make_door("reader", reader={"d0": 23, "d1": 24, "wait_seconds": 60})
    for door in (door_without_reader, door_with_reader):
        door.install_bundle(repack_bundle(live_scene.bundle, signing_key, card="77"))

    entry = door_without_reader.start(liveness=True).present_face(
        monochrome_clip, "deny", "inconclusive"
    )
    assert (entry.code, entry.name) == ("liveness_in_doubt", live_scene.member)
    door_without_reader.stop()
    door_with_reader.start(liveness=True, listeners={"test": listener}).set_camera_frames(
        monochrome_clip
    )
    listener.wait_for_event("prompt", "second_factor")
    assert (
        door_without_reader.read_lock_pin().activation_count,
        door_with_reader.read_lock_pin().activation_count,
    ) == (0, 0)
    send_wiegand_frames(chip, [encode_card_frame("77", 26)])
    assert door_with_reader.wait_for_entry("unlock").code == "face_and_card"
