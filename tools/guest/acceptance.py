"""Run the steps of docs/first-door.md in a QEMU guest with systemd and a simulated GPIO chip.

    python -m tools.guest.acceptance DIRECTORY ADA_PHOTOS ADA_FRAMES BO_PHOTOS STRANGER_FRAMES

Tests the checked-out commit as an upgrade from release 0.2.0. The guest image and its wheels are
built and cached in DIRECTORY; build.sh lists the prerequisites. The guest has no network access, so
uv, which must be on the PATH, downloads its interpreter on the host.
The frames are JPEGs of a live Ada, and of a person who is neither Ada nor Bo.
This process acts as the admin host. Timings in the guest are not representative of a Pi.
"""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

from tools.guest.door import CONFIG_PATH, GuestDoor, expect_condition
from tools.guest.image import OFFLINE_PIP_VARIABLES, build_image, install_previous_release
from tools.guest.machine import boot_guest, run_command

INSTALL_VARIABLES = (*OFFLINE_PIP_VARIABLES, "EDGEFACE_PYTHON=/opt/python/wrapper")
INSTALL_COMMAND = f"sudo {' '.join(INSTALL_VARIABLES)} sh {{}}/tools/install-door.sh"
PASSPHRASE_VARIABLE = "EDGEFACE_PASSPHRASE=acceptance-test-only"
JOURNAL_COMMAND = "sudo journalctl -u edgeface -u edgeface-console -n 25 -o cat"
SETUP_COMMAND = "sudo edgeface setup --profile pi4 --mode face --relay active-high"


def run_on_admin_host(*arguments: str | Path, interpreter: str | Path = sys.executable) -> str:
    """Run the edgeface of `interpreter` on the host, and return its output."""
    print("admin$ edgeface", *arguments, flush=True)
    # -I keeps the checkout off the module search path of the previous release's interpreter.
    options = ["-I"] if interpreter != sys.executable else []
    return run_command([str(interpreter), *options, "-m", "edgeface", *map(str, arguments)])


def set_up_previous_release(
    door: GuestDoor, interpreter: Path, ada_photos: Path, bo_photos: Path
) -> None:
    """Set up the door and enrol two members with release 0.2.0."""
    public_key = run_on_admin_host("key", interpreter=interpreter).split()[-1]
    door.run_command(f"{SETUP_COMMAND} --trust {public_key}")
    # Lengthen the unlock pulse so that polling over ssh observes it.
    door.run_command(
        "sudo sed -i -e 's/^unlock_seconds.*/unlock_seconds = 10/' "
        f"-e 's/^# exit_button/exit_button/' {CONFIG_PATH} && sudo systemctl restart edgeface"
    )
    for arguments in (("Bo", bo_photos, "--no-train"), ("Ada", ada_photos, "--deploy", "door")):
        run_on_admin_host("enrol", *arguments, "--consent", interpreter=interpreter)


def check_upgrade(door: GuestDoor) -> None:
    """Check that a broken upgrade is rolled back, and that the changelog's steps succeed."""
    door.run_command(f"sudo {PASSPHRASE_VARIABLE} edgeface backup released.backup")
    state_before = door.run_command("readlink /usr/local/bin/edgeface; ls /opt/edgeface")
    door.run_command("cp -a /opt/sources/edgeface broken")
    door.run_command("echo 'raise SystemExit(1)' >broken/edgeface/cli/run.py")
    door.run_command(INSTALL_COMMAND.format("broken"), expected_status=1)
    state_after = door.run_command("readlink /usr/local/bin/edgeface; ls /opt/edgeface")
    is_intact = state_after == state_before and door.get_status()["bundle"]
    expect_condition("a failed upgrade leaves the previous release running", is_intact)
    door.run_command(INSTALL_COMMAND.format("/opt/sources/edgeface") + " train")
    expect_condition(
        "one environment remains", len(door.run_command("ls /opt/edgeface").split()) == 1
    )
    executable = door.run_command("sudo readlink /proc/$(systemctl show edgeface -P MainPID)/exe")
    expect_condition("the service runs on uv's interpreter", executable.startswith("/opt/python/"))
    door.expect_level("locked after the upgrade", 0)
    door.expect_unlock()
    run_on_admin_host("deploy")


def check_clock_sync(door: GuestDoor) -> None:
    """Check clock synchronisation reporting, with a second chronyd as the offline time source."""

    def get_clock_check_level() -> str:
        results = map(
            json.loads,
            door.run_command("sudo edgeface doctor --json", expected_status=None).splitlines(),
        )
        return next(str(result["level"]) for result in results if result["check"] == "clock")

    expect_condition("an unset clock is not trusted", "clock" in door.get_status()["problems"])
    expect_condition("doctor reports the unset clock", get_clock_check_level() != "ok")
    door.run_command(
        "sudo chronyd -x 'local stratum 8' 'allow 127.0.0.1' 'port 11123' 'cmdport 0' "
        "'bindcmdaddress /' 'pidfile /run/time-source.pid' && "
        "sudo chronyc add server 127.0.0.1 port 11123 iburst minpoll 0"
    )
    door.run_command("chronyc waitsync 30 0 0 1")
    door.wait_until(
        "the sandboxed service detects clock synchronisation",
        """! sudo edgeface status --json | grep -q '"clock":'""",
        interval_seconds=4,
    )
    expect_condition("the clock is trusted", "clock" not in door.get_status()["problems"])
    expect_condition("doctor reports a synchronised clock", get_clock_check_level() == "ok")


def check_relock_on_exit(door: GuestDoor) -> None:
    """Check that the door locks after a stop, a crash and a hang.

    The simulated line keeps its level when released, as a Pi's does by default.
    """
    for name, command in {"stop": "stop", "crash": "kill -s KILL", "hang": "kill -s STOP"}.items():
        door.run_command("sudo edgeface unlock --for 1h")
        door.expect_level("unlocked by a timed unlock", 1)
        door.run_command(f"sudo systemctl {command} edgeface")
        door.expect_level(f"locked after a {name}", 0, 90)
        if name == "stop":
            door.run_command("sudo systemctl start edgeface")
        door.wait_for_service()
        door.expect_level("locked after the restart", 0)
    door.run_command(f"sudo edgeface unlock && echo 'invalid TOML' | sudo tee -a {CONFIG_PATH}")
    door.run_command("sudo systemctl kill -s KILL edgeface")
    door.expect_level("locked after a crash with an invalid configuration", 0, 20)
    door.run_command(f"sudo sed -i '$d' {CONFIG_PATH} && sudo edgeface setup")
    journal = door.run_command("sudo journalctl -u edgeface -o cat")
    expect_condition("the watchdog fired once", journal.count("Watchdog timeout") == 1)
    door.run_command("sudo edgeface setup --relay active-low")
    door.expect_level("an active-low relay is high when locked", 1)
    door.run_command("sudo edgeface unlock")
    door.expect_level("an active-low relay is low when unlocked", 0)
    door.run_command("sudo edgeface setup --relay active-high")


def check_access_and_backup(door: GuestDoor) -> None:
    """Check erasure, access decisions, backup and restore, and file ownership."""
    run_on_admin_host("erase", "Bo", "--delete-photos")
    # The new bundle has reset duplicate frame detection, so the member's clip can be played again.
    door.expect_unlock()
    door.expect_denial("stranger", "unknown")
    door.run_command("systemctl show edgeface -p MemoryCurrent -p MemoryMax -p NRestarts")
    for command in ("backup door.backup", "restore released.backup --replace", "restore --confirm"):
        door.run_command(f"sudo {PASSPHRASE_VARIABLE} edgeface {command}")
    door.run_command("sudo edgeface log --verify")
    members = door.run_command("sudo edgeface status --people")
    expect_condition("a restore keeps a later erasure", "Ada" in members and "Bo" not in members)
    misowned_files = door.run_command("sudo find /var/lib/edgeface ! -user edgeface")
    expect_condition("the service user owns every state file", not misowned_files)
    door.run_command("sudo edgeface doctor")


def check_lockdown_after_reboot(door: GuestDoor) -> None:
    """Check that a lockdown persists across a reboot, and permits request-to-exit."""
    door.run_command("sudo edgeface lockdown")
    door.guest.reboot()
    door.wait_for_service()
    door.expect_level("locked after a reboot", 0)
    door.run_command("sudo edgeface unlock", expected_status=1)
    door.set_pin_bias(27, "down")
    door.expect_level("the exit button opens in a lockdown", 1, 90)
    door.set_pin_bias(27, "up")


def check_console(door: GuestDoor) -> None:
    """Check the console's setup, sandbox and connection to the door."""
    output = door.run_command("sudo edgeface setup --console")
    expect_condition("setup prints the first login URL", "https://door.local:8443/" in output)
    request_command = (
        'python3 -c "import ssl, urllib.request as u; '
        "u.urlopen('https://localhost:8443/login', context=ssl._create_unverified_context())\""
    )
    # Poll with bash: starting Python repeatedly would starve the low-priority console service.
    door.run_command(
        "timeout 120 bash -c 'until : </dev/tcp/127.0.0.1/8443; do sleep 1; done' 2>/dev/null"
    )
    expect_condition("the console responds", not door.run_command(request_command))
    # Send a request to the door from inside the console's sandbox.
    door.run_command(
        "sudo mkdir -p /run/systemd/system/edgeface-console.service.d && "
        "printf '[Service]\\nExecStartPre=/usr/local/bin/edgeface key replace local\\n' | "
        "sudo tee /run/systemd/system/edgeface-console.service.d/acceptance.conf && "
        "sudo systemctl daemon-reload && sudo systemctl restart edgeface-console"
    )
    expect_condition(
        "the door accepts the console's signed request", "console" in door.read_audit_log("trust")
    )
    door.run_command("sudo -u edgeface-console ls /var/lib/edgeface", expected_status=2)
    door.run_command("sudo -u edgeface ls /var/lib/edgeface-console", expected_status=2)
    members = door.run_command("sudo edgeface status --people")
    expect_condition("the console's empty site has not replaced the access list", "Ada" in members)
    door.run_command("sudo edgeface setup --no-console")


def main() -> None:
    """Build and boot the guest, and run every check."""
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    work_directory, ada_photos, member_frames, bo_photos, impostor_frames = (
        Path(argument).resolve() for argument in sys.argv[1:]
    )
    build_image(work_directory, {"member": member_frames, "stranger": impostor_frames})
    released_interpreter = install_previous_release(work_directory)
    with boot_guest(work_directory) as guest, tempfile.TemporaryDirectory() as home:
        os.environ |= {"EDGEFACE_HOME": home, "EDGEFACE_SSH": shlex.join(guest.ssh_command)}
        door = GuestDoor(guest)
        set_up_previous_release(door, released_interpreter, ada_photos, bo_photos)
        failed_checks = []
        # A run is slow, so the remaining checks run after any failure except the upgrade's.
        for run_check in (
            check_upgrade,
            check_clock_sync,
            check_access_and_backup,
            check_console,
            check_relock_on_exit,
            check_lockdown_after_reboot,
        ):
            try:
                run_check(door)
            except SystemExit as error:
                print(error, flush=True)
                door.run_command(JOURNAL_COMMAND, expected_status=None)
                failed_checks.append(run_check.__name__)
                if run_check is check_upgrade:
                    break
    if failed_checks:
        sys.exit(f"FAILED: {', '.join(failed_checks)}")
    print("ALL PASSED")


if __name__ == "__main__":
    main()
