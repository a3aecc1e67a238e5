"""Tests of tools/install-door.sh under DESTDIR, with stubs for Python, uv, pip and systemd.

tools/guest runs the installer with the real programs.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import REPOSITORY_ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the installer requires Linux")

PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
# A stub exits with an error at the step that $FAILING_STEP names.
SYSTEM_STUBS = {
    "id": "echo 0",
    "sync": ":",
    "getconf": "echo ${LONG_BIT:-64}",
    "python3": '[ "$2" != venv ] || { mkdir "$3" && cp -r "$DESTDIR/stubs/uv" "$3/bin"; }',
    # The new release migrates the state to format 2 when it starts.
    "systemctl": """
        executable=$(readlink "$DESTDIR/usr/local/bin/edgeface")
        case $1:$executable in
        stop:*) rm -f "$DESTDIR/running-release" ;;
        *env-old/* | */opt/edgeface/bin/*) echo old >"$DESTDIR/running-release" ;;
        *) echo 2 >"$DESTDIR/var/lib/edgeface/format"
           [ "$FAILING_STEP" != start ] && echo new >"$DESTDIR/running-release" ;;
        esac""",
}
LOG_COMMAND = 'echo "${0##*/} $*" >>"$DESTDIR/commands.log"'
UV_STUBS = {
    "pip": f'{LOG_COMMAND}; [ "$FAILING_STEP" != install-uv ]',
    "uv": f"""{LOG_COMMAND}
        echo "$TMPDIR" >"$DESTDIR/tmpdir"
        while [ "$1" != --install-dir ]; do shift; done
        mkdir -p "$2/cpython-$3.1-linux"
        [ "$FAILING_STEP" != download ] || exit 1
        ln -s "cpython-$3.1-linux" "$2/cpython-$3-linux"
        install -m 666 /dev/null "$2/.lock"
        cp -r "$DESTDIR/stubs/interpreter" "$2/cpython-$3.1-linux/bin"
        chmod -R go= "$2/cpython-$3.1-linux"
        """,
}
INTERPRETER_STUBS = {
    "python3": f"""
        case $3 in
        *sys.executable*) realpath "$0" ;;
        *sys.version_info*) echo "${{REPORTED_VERSION:-{PYTHON_VERSION}}}" ;;
        venv) cp -r "$DESTDIR/stubs/environment" "$4/bin" && echo "$0" >"$4/pyvenv.cfg" ;;
        esac""",
}
EDGEFACE_STUB = f"""{LOG_COMMAND}
    case $1 in status) echo '{{"bundle": {{"people": 2}}}}' ;; setup) systemctl restart ;; esac"""
ENVIRONMENT_STUBS = {
    "pip": f'{LOG_COMMAND}; [ "$FAILING_STEP" != install-packages ]',
    "python": '[ "$FAILING_STEP" != preflight ]',
    "edgeface": f'[ "$FAILING_STEP" != "$1" ] || exit 1\n{EDGEFACE_STUB}',
}


def write_executables(directory, scripts):
    directory.mkdir(parents=True)
    for name, script in scripts.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)


def read_commands(root, executable_name):
    lines = (root / "commands.log").read_text().splitlines()
    return [line for line in lines if line.split()[0] == executable_name]


def read_service_state(root):
    """Return the running release and the format version of the state directory."""
    assert [path.name for path in (root / "var/lib").iterdir()] == ["edgeface"]
    paths = (root / "running-release", root / "var/lib/edgeface/format")
    return tuple(path.read_text().strip() for path in paths)


def get_active_environment(root):
    return (root / "usr/local/bin/edgeface").resolve(strict=True).parents[1]


def get_interpreter(environment):
    return (environment / "pyvenv.cfg").read_text().strip()


def list_installed_paths(root):
    return sorted((root / "opt/edgeface").rglob("*"))


@pytest.fixture
def run_installer(tmp_path):
    write_executables(tmp_path / "stubs/system", SYSTEM_STUBS)
    write_executables(tmp_path / "stubs/uv", UV_STUBS)
    write_executables(tmp_path / "stubs/interpreter", INTERPRETER_STUBS)
    write_executables(tmp_path / "stubs/environment", ENVIRONMENT_STUBS)

    def run_script(*arguments, **variables):
        search_path = f"{tmp_path / 'stubs/system'}:{os.environ['PATH']}"
        env = {"PATH": search_path, "DESTDIR": str(tmp_path), "FAILING_STEP": "", **variables}
        command = ["sh", REPOSITORY_ROOT / "tools/install-door.sh", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run_script


@pytest.fixture(params=["opt/edgeface", "opt/edgeface/env-old"], ids=["0.1.0", "0.2.0"])
def old_environment(request, tmp_path):
    """The environment of a running service, in the directory layout of an earlier release."""
    environment = tmp_path / request.param
    write_executables(environment / "bin", {"edgeface": EDGEFACE_STUB})
    for name, text in {
        "etc/edgeface/door.toml": "",
        "etc/systemd/system/edgeface.service": "",
        "run/systemd/system/.keep": "",
        "usr/local/bin/.keep": "",
        "var/lib/edgeface/format": "1",
        "running-release": "old",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "usr/local/bin/edgeface").symlink_to(environment / "bin/edgeface")
    return environment


def test_first_installation_uses_only_pinned_wheels(run_installer, tmp_path):
    assert "Next: sudo edgeface setup" in run_installer("train").stdout
    uv_command, packages_command, edgeface_command = read_commands(tmp_path, "pip")
    assert re.search(r"--require-hashes --only-binary=:all: -r .*/uv\.txt$", uv_command)
    assert re.search(r"--require-hashes --only-binary=:all: -r .*/train\.txt$", packages_command)
    assert "--no-index --no-deps" in edgeface_command


def test_interpreter_is_inside_the_environment_and_read_only_for_other_users(
    run_installer, tmp_path
):
    assert run_installer().returncode == 0
    environment = get_active_environment(tmp_path)
    release_directory = environment / f"python/cpython-{PYTHON_VERSION}.1-linux"
    assert get_interpreter(environment) == str(release_directory / "bin/python3")
    assert (release_directory / "bin/python3").stat().st_mode & 0o777 == 0o755
    for path in (environment, *(environment / "python").rglob("*")):
        assert path.stat().st_mode & 0o026 == 0o004, path


def test_standard_library_and_packages_are_compiled_to_bytecode(run_installer, tmp_path):
    assert run_installer().returncode == 0
    assert "--compile-bytecode" in read_commands(tmp_path, "uv")[0].split()
    assert all("--compile" in command.split() for command in read_commands(tmp_path, "pip"))


def test_temporary_files_are_under_opt_and_are_removed(run_installer, tmp_path):
    assert run_installer(TMPDIR=str(tmp_path)).returncode == 0
    environment = get_active_environment(tmp_path)
    assert (tmp_path / "tmpdir").read_text().strip() == str(environment / "tmp")
    assert f"--cache-dir {environment}/tmp/" in read_commands(tmp_path, "uv")[0]
    assert {path.name for path in environment.iterdir()} == {"bin", "python", "pyvenv.cfg"}


@pytest.mark.usefixtures("old_environment")
def test_upgrade_removes_previous_environments_and_interpreters(run_installer, tmp_path):
    for _ in range(2):
        assert run_installer().returncode == 0
        assert read_service_state(tmp_path) == ("new", "2")
        assert list((tmp_path / "opt/edgeface").iterdir()) == [get_active_environment(tmp_path)]


@pytest.mark.parametrize("has_training_packages", [False, True])
def test_upgrade_keeps_the_package_selection(
    run_installer, old_environment, tmp_path, has_training_packages
):
    if has_training_packages:
        (old_environment / "lib/python3.11/site-packages/sklearn").mkdir(parents=True)
    assert run_installer().returncode == 0
    expected_file = "/train.txt" if has_training_packages else "/door.txt"
    assert read_commands(tmp_path, "pip")[1].endswith(expected_file)


@pytest.mark.usefixtures("old_environment")
def test_setup_is_confined_to_destdir(run_installer, tmp_path):
    assert run_installer().returncode == 0
    assert read_commands(tmp_path, "edgeface")[-1] == f"edgeface setup --root {tmp_path}"


@pytest.mark.parametrize(
    "failing_step",
    ["install-uv", "download", "install-packages", "preflight", "start", "status", "setup"],
)
def test_failed_upgrade_restores_the_previous_release_and_state(
    run_installer, old_environment, tmp_path, failing_step
):
    expected_paths = list_installed_paths(tmp_path)
    result = run_installer(FAILING_STEP=failing_step)
    assert (result.returncode, read_service_state(tmp_path)) == (1, ("old", "1"))
    assert get_active_environment(tmp_path) == old_environment
    assert list_installed_paths(tmp_path) == expected_paths
    assert "all changes were rolled back" in result.stderr


def test_failed_upgrade_keeps_the_previously_downloaded_interpreter(run_installer, tmp_path):
    assert run_installer().returncode == 0
    expected_paths = list_installed_paths(tmp_path)
    assert run_installer(FAILING_STEP="preflight").returncode == 1
    assert list_installed_paths(tmp_path) == expected_paths


def test_download_error_names_the_mirror_variable(run_installer, tmp_path):
    result = run_installer(FAILING_STEP="download")
    assert (result.returncode, list_installed_paths(tmp_path)) == (1, [])
    assert f"could not download Python {PYTHON_VERSION}" in result.stderr
    assert "UV_PYTHON_INSTALL_MIRROR" in result.stderr


def test_edgeface_python_replaces_the_download(run_installer, tmp_path):
    interpreter = str(tmp_path / "stubs/interpreter/python3")
    assert run_installer(EDGEFACE_PYTHON=interpreter).returncode == 0
    assert get_interpreter(get_active_environment(tmp_path)) == interpreter
    assert read_commands(tmp_path, "uv") == []


@pytest.mark.parametrize(
    ("directory", "expected_message"),
    [
        ("home/pi/.pyenv/bin", "the services cannot execute"),
        ("root/.local/share/uv/bin", "the services cannot execute"),
        ("var/tmp/bin", "the services cannot execute"),
        ("opt/edgeface/env-old/python/bin", "an upgrade removes"),
    ],
)
def test_edgeface_python_in_an_unusable_directory_is_rejected(
    run_installer, tmp_path, directory, expected_message
):
    shutil.copytree(tmp_path / "stubs/interpreter", tmp_path / directory)
    (tmp_path / "python").symlink_to(tmp_path / directory / "python3")
    result = run_installer(EDGEFACE_PYTHON=str(tmp_path / "python"))
    assert (result.returncode, (tmp_path / "usr").exists()) == (1, False)
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("python3", f"is Python 3.11, expected {PYTHON_VERSION}"), ("missing", "cannot execute")],
)
def test_missing_or_unsupported_edgeface_python_is_rejected(
    run_installer, tmp_path, name, expected_message
):
    interpreter = str(tmp_path / "stubs/interpreter" / name)
    result = run_installer(EDGEFACE_PYTHON=interpreter, REPORTED_VERSION="3.11")
    assert (result.returncode, (tmp_path / "opt").exists()) == (1, False)
    assert expected_message in result.stderr


def test_32_bit_system_is_rejected_before_any_change(run_installer, tmp_path):
    result = run_installer(LONG_BIT="32")
    assert (result.returncode, (tmp_path / "opt").exists()) == (1, False)
    assert "Raspberry Pi OS Lite (64-bit)" in result.stderr


@pytest.mark.parametrize(
    ("file_name", "root_requirements"),
    [
        ("uv.txt", ["uv"]),
        ("door.txt", ["edgeface[door]", "hatchling"]),
        ("train.txt", ["edgeface[door,train]", "hatchling"]),
    ],
)
def test_pins_have_hashes_satisfy_pyproject_and_contain_no_index_url(file_name, root_requirements):
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    text = (REPOSITORY_ROOT / "tools/requirements" / file_name).read_text()
    assert "://" not in text
    assert not re.search(r"(?m)^-", text)
    pins = re.findall(r"(?m)^([\w-]+)==(\S+).*\\\n +--hash=sha256:", text)
    assert len(pins) == len(re.findall(r"(?m)^\w", text))
    pending = list(root_requirements)
    while pending:
        requirement = Requirement(pending.pop())
        if requirement.name == "edgeface":
            pending += project["dependencies"]
            for extra in requirement.extras:
                pending += project["optional-dependencies"][extra]
        elif not requirement.marker or requirement.marker.evaluate():
            canonical_name = canonicalize_name(requirement.name)
            versions = [version for name, version in pins if name == canonical_name]
            is_satisfied = versions and all(
                version in requirement.specifier for version in versions
            )
            assert is_satisfied, f"{requirement} is not pinned: run tools/requirements/update.sh"
