"""Build the guest's disk image. Steps that need no systemd run in a chroot, without emulation."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

from edgeface.vision.frame import encode_jpeg
from tools.guest.machine import run_command

GUEST_DIRECTORY = Path(__file__).parent
CHECKOUT_DIRECTORY = GUEST_DIRECTORY.parents[1]
PYTHON_VERSION = (CHECKOUT_DIRECTORY / ".python-version").read_text().strip()
RELEASE_COMMIT = "8ccfb56"  # 0.2.0, which runs on the guest's system interpreter
SYSTEM_PYTHON_VERSION = "3.11"
OFFLINE_PIP_VARIABLES = ("PIP_NO_INDEX=1", "PIP_FIND_LINKS=/opt/wheels", "PIP_QUIET=1")


def build_image(work_directory: Path, clips: dict[str, Path]) -> None:
    """Write disk.img, with release 0.2.0 installed, sources in /opt/sources and `clips` in /opt."""
    root = work_directory / "root"
    if not (work_directory / "initrd").exists():
        run_command(["sh", str(GUEST_DIRECTORY / "build.sh"), str(work_directory)])
    for name in ("sources", "clean", *clips):
        shutil.rmtree(root / "opt" / name, ignore_errors=True)
    for name, commit, python_version in (
        ("released", RELEASE_COMMIT, SYSTEM_PYTHON_VERSION),
        ("edgeface", "HEAD", PYTHON_VERSION),
    ):
        archive_command = ["git", "archive", f"--prefix=opt/sources/{name}/", commit]
        run_command(
            ["tar", "x", "-C", str(root)],
            stdin=subprocess.check_output(archive_command, cwd=CHECKOUT_DIRECTORY),
        )
        requirements = root / "opt/sources" / name / "tools/requirements/train.txt"
        _download_wheels(root / "opt/wheels", requirements, python_version)

    if not (root / "usr/local/bin/edgeface").is_symlink():
        _run_in_chroot(root, "sh", "/opt/sources/released/tools/install-door.sh")
    variables = ("DESTDIR=/opt/clean", f"EDGEFACE_PYTHON={_download_interpreter(root)}")
    _run_in_chroot(root, *variables, "sh", "/opt/sources/edgeface/tools/install-door.sh", "train")
    print("PASSED: a clean install from the pinned wheels", flush=True)

    for name, frame_directory in clips.items():
        shutil.copytree(frame_directory, root / "opt" / name)
        run_command(["chmod", "-R", "a+rX", str(root / "opt" / name)])
    (root / "opt/empty.jpg").write_bytes(encode_jpeg(np.full((480, 640, 3), 90, np.uint8)))
    shutil.copy(GUEST_DIRECTORY / "python", root / "opt/python/wrapper")
    shutil.copy(GUEST_DIRECTORY / "rpicam-vid", root / "usr/local/bin")
    disk_image = work_directory / "disk.img"
    disk_image.unlink(missing_ok=True)
    run_command(["mke2fs", "-q", "-t", "ext4", "-d", str(root), str(disk_image), "5G"])


def install_previous_release(work_directory: Path) -> Path:
    """Install release 0.2.0 for the admin host, after `build_image`, and return its interpreter."""
    environment = work_directory / "released"
    source_directory = work_directory / "root/opt/sources/released"
    if not (environment / "bin/edgeface").exists():
        options = ["--quiet", "--no-config", "--python"]
        run_command(["uv", "venv", "--clear", *options, SYSTEM_PYTHON_VERSION, str(environment)])
        command = ["uv", "pip", "install", *options, str(environment)]
        command += ["--no-index", f"--find-links={work_directory / 'root/opt/wheels'}"]
        run_command([*command, "-r", str(source_directory / "tools/requirements/train.txt")])
        run_command([*command, "--no-deps", "--no-build-isolation", str(source_directory)])
    return environment / "bin/python"


def _download_interpreter(root: Path) -> Path:
    """Install the interpreter with the host's uv, and return its path inside `root`."""
    directory = root / "opt/python"
    options = ["--no-config", "--no-bin", "--compile-bytecode", f"--install-dir={directory}"]
    run_command(["uv", "python", "install", *options, PYTHON_VERSION])
    (interpreter,) = directory.glob(f"cpython-{PYTHON_VERSION}.*/bin/python3")
    return "/" / interpreter.relative_to(root)


def _download_wheels(wheel_directory: Path, requirements: Path, python_version: str) -> None:
    copy_path = wheel_directory / f"requirements-{python_version}.txt"
    if copy_path.exists() and copy_path.read_bytes() == requirements.read_bytes():
        return
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(5, 37)]
    # pip evaluates environment markers for its own interpreter, so it runs on `python_version`.
    command = ["uv", "tool", "run", "--no-config", f"--python={python_version}", "pip", "download"]
    command += ["-qq", "--only-binary=:all:", "--platform=manylinux2014_x86_64", *platforms]
    run_command([*command, "-d", str(wheel_directory), "-r", str(requirements)])
    shutil.copy(requirements, copy_path)


def _run_in_chroot(root: Path, *command: str) -> None:
    print("chroot$", *command, flush=True)
    path = "PATH=/usr/local/bin:/usr/bin"
    run_command(["chroot", str(root), "/usr/bin/env", "-i", path, *OFFLINE_PIP_VARIABLES, *command])
