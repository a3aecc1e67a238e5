import re
import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest
from PIL import Image

import edgeface
from edgeface.cli.main import COMMANDS, main
from edgeface.site.site_discovery import list_known_photo_directories
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.vision.image import read_photo
from edgeface.vision.synthetic_frames import compose_portrait_frame
from tests.ports import reserve_port
from tests.service.harness import EDGEFACE_COMMAND
from tests.support import REPOSITORY_ROOT, run_json_command
from tests.web.harness import HttpFormClient

ENROLLED_SUBJECT, IMPOSTOR_SUBJECT = SUBJECTS[0], SUBJECTS[-1]


@pytest.mark.parametrize("scenario_fixture", ["scene", "lean_scene"])
def test_identify_matches_enrolled_subjects_and_rejects_impostors(
    request, orl, capsys, scenario_fixture
):
    bundle = request.getfixturevalue(scenario_fixture).bundle
    genuine_paths = [
        orl / subject / f"{image_number}.pgm"
        for subject in SUBJECTS[:6]
        for image_number in range(6, 11)
    ]
    first_faces = [
        record["faces"][:1]
        for record in run_json_command(capsys, "identify", bundle, *genuine_paths)
    ]
    is_correct = [
        faces[0]["person"] == path.parent.name
        for faces, path in zip(first_faces, genuine_paths, strict=True)
        if faces
    ]
    assert sum(is_correct) >= (29 if scenario_fixture == "scene" else 18)
    records = run_json_command(
        capsys, "identify", bundle, *(orl / subject for subject in SUBJECTS[6:])
    )
    assert len(records) == 70
    accepted_impostors = [face for record in records for face in record["faces"] if face["person"]]
    assert len(accepted_impostors) <= (0 if scenario_fixture == "scene" else 1)


def test_identify_continues_after_unreadable_file(scene, orl, tmp_path, capsys):
    (tmp_path / "corrupt.jpg").write_text("no")
    image_paths = (
        tmp_path / "corrupt.jpg",
        tmp_path / "missing.jpg",
        orl / ENROLLED_SUBJECT / "6.pgm",
    )
    corrupt_record, missing_record, valid_record = run_json_command(
        capsys, "identify", scene.bundle, *image_paths, expected_status=1
    )
    assert set(corrupt_record) == set(missing_record) == {"file", "error"}
    assert (
        valid_record["faces"][0]["person"]
        == valid_record["faces"][0]["nearest"]
        == ENROLLED_SUBJECT
    )


def test_boxes_use_full_resolution_coordinates_after_exif_rotation(scene, orl, tmp_path, capsys):
    frame, exif = (
        compose_portrait_frame(read_photo(orl / ENROLLED_SUBJECT / "6.pgm").pixels),
        Image.Exif(),
    )
    exif[0x0112] = 6
    large_image = Image.fromarray(frame).resize((4480, 3360)).rotate(90, expand=True)
    large_image.save(tmp_path / "phone.jpg", exif=exif)
    (reference_face,) = edgeface.load(scene.bundle).identify(frame)
    (record,) = run_json_command(
        capsys, "identify", scene.bundle, tmp_path, "--draw", tmp_path / "drawn"
    )
    assert record["faces"][0]["box"] == pytest.approx(7 * np.array(reference_face.box), abs=70)
    annotated_image = cv2.imread(str(tmp_path / "drawn/phone.jpg")).astype(int)
    assert (
        annotated_image[..., 1] - annotated_image[..., 2] > 60
    ).any()  # a green box in a greyscale image


def test_python_api_accepts_paths_and_arrays(scene, orl):
    recognizer, path = edgeface.load(str(scene.bundle)), orl / ENROLLED_SUBJECT / "6.pgm"
    greyscale_image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    for image in (str(path), greyscale_image, cv2.cvtColor(greyscale_image, cv2.COLOR_GRAY2BGRA)):
        assert recognizer.identify(image) == recognizer.identify(path) != []
    for shape in ((1, 1), (1, 5000), (480, 640, 3)):
        assert recognizer.identify(np.zeros(shape, np.uint8)) == []
    with pytest.raises(edgeface.EdgefaceError, match="uint8"):
        recognizer.identify(greyscale_image / 255)


def test_readme_python_example_runs(scene, orl, tmp_path, monkeypatch, capsys, warm_home):
    (tmp_path / "photos").symlink_to(scene.photos)
    Image.open(orl / ENROLLED_SUBJECT / "6.pgm").save(tmp_path / "visitor.jpg")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"(?s)```python\n(.*?)```", (REPOSITORY_ROOT / "README.md").read_text())[1], {})
    assert re.match(rf"{ENROLLED_SUBJECT} [01]\.", capsys.readouterr().out)


def test_inspect_reports_bundle_settings_and_people(scene, capsys):
    (record,) = run_json_command(capsys, "inspect", scene.bundle)
    assert (record["format"], record["recipe"], record["liveness"]) == (3, "deep", False)
    assert {person["name"] for person in record["people"]} == set(SUBJECTS[:6])
    assert main(["inspect", str(scene.bundle)]) == 0
    assert record["people"][0]["id"] in capsys.readouterr().out


def test_evaluate_counts_misidentifications_and_false_accepts(scene, orl, tmp_path, capsys):
    (tmp_path / "door.edgeface").write_bytes(scene.bundle.read_bytes())
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / ENROLLED_SUBJECT).symlink_to(orl / ENROLLED_SUBJECT)
    (tmp_path / "photos" / SUBJECTS[1]).symlink_to(orl / ENROLLED_SUBJECT)
    arguments = (
        tmp_path / "door.edgeface",
        tmp_path / "photos",
        "--strangers",
        orl / IMPOSTOR_SUBJECT,
    )
    (record,) = run_json_command(capsys, "evaluate", *arguments)
    counts = {
        name: (rate["count"], rate["total"]) for name, rate in record.items() if name != "report"
    }
    assert counts["strangers_accepted"] == (0, 10)
    assert counts["members_misnamed"] == (10, 20)
    assert "<svg" in (tmp_path / "door.evaluation.html").read_text()


@pytest.mark.parametrize("recipe", ["deep", "lean"])
def test_demo_grants_enrolled_subject_and_denies_impostor_and_photo(
    orl, home, monkeypatch, capsys, warm_home, recipe
):
    (home / "cache/demo").mkdir()
    (home / "cache/demo/samples").symlink_to(orl)
    if recipe == "lean":
        monkeypatch.setenv("EDGEFACE_MODELS", str(home / "no-models"))
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    decisions = re.findall(r"(?m)^  (\w+) +(not recognised|recognised).*(unlock|deny):", output)
    assert decisions == [
        ("member", "recognised", "unlock"),
        ("stranger", "not recognised", "deny"),
        ("photo", "recognised", "deny"),
    ]
    assert ("Using the lean recipe" in output) == (recipe == "lean")
    assert "\\n" not in output and "://" not in output


@pytest.mark.skipif(sys.platform != "linux", reason="the door service requires Linux")
@pytest.mark.slow
def test_demo_console_serves_setup_link_and_runs_simulated_door(orl, home, warm_home):
    (home / "cache/demo").mkdir()
    (home / "cache/demo/samples").symlink_to(orl)
    port = reserve_port()
    command = [*EDGEFACE_COMMAND, "demo", "--console", "--port", str(port)]
    popen_options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **popen_options) as demo_process:
        timeout_timer = threading.Timer(180, demo_process.terminate)
        timeout_timer.start()
        try:
            setup_url = next(
                match[0]
                for line in demo_process.stdout
                if (match := re.search(r"http\S+/welcome/\S+", line))
            )
            assert HttpFormClient(port).open(setup_url).status == 200
            assert any(
                re.search(rf"^\d.* unlock +{ENROLLED_SUBJECT}:", line)
                for line in demo_process.stdout
            )
        finally:
            timeout_timer.cancel()
            demo_process.terminate()
    assert demo_process.returncode == 0
    assert not list_known_photo_directories()


@pytest.mark.parametrize(
    ("scenario_fixture", "extra_blocked_modules"), [("scene", []), ("lean_scene", ["onnxruntime"])]
)
def test_replay_runs_without_training_dependencies(
    request, scenario_fixture, extra_blocked_modules
):
    scene = request.getfixturevalue(scenario_fixture)
    blocked_modules = ["scipy", "sklearn", "onnx", "edgeface.train", *extra_blocked_modules]
    script = (
        f"import sys, runpy; sys.modules |= dict.fromkeys({blocked_modules}); "
        "runpy.run_module('edgeface')"
    )
    arguments = ["replay", scene.bundle, scene.member_frames, "--no-liveness"]
    assert "unlock" in subprocess.check_output(
        [sys.executable, "-c", script, *arguments], text=True
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"edgeface {command}" in capsys.readouterr().out


def test_usage_error_exits_with_2_and_other_errors_with_1(tmp_path, capsys):
    assert main(["train", str(tmp_path), "-o", str(tmp_path / "a"), "--false-accept", "5"]) == 2
    assert main(["inspect", str(tmp_path / "missing")]) == 1
    assert capsys.readouterr().out == ""
