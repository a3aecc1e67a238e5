import os
import pty
import shutil
import stat
import subprocess
import sys

import pytest

from edgeface.bundle.trust import read_trusted_keys
from edgeface.cli.main import main
from edgeface.common.boards import get_profile_dir, list_profile_names
from edgeface.common.files import get_resource_dir
from edgeface.config.file import SYSTEM_CONFIG, load_config
from edgeface.provision import boot, console, doctor
from edgeface.provision.checks import devices
from edgeface.provision.checks.results import CheckContext
from edgeface.provision.setup import load_existing_config
from edgeface.provision.target_system import TargetSystem
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase
from tests.recognition.encoded_video import write_noisy_stream
from tests.support import require_program

KEY = bytes(range(32))
CONFIG_TXT = "dtparam=audio=on\n# caf\udce9\n[cm4]\notg_mode=1\n"
CMDLINE = "console=tty1 root=PARTUUID=0a-02 rootwait"


@pytest.fixture
def pi_system(tmp_path, monkeypatch):
    """A target system in a directory that mimics a fresh Raspberry Pi OS installation."""
    require_program("systemd-sysusers")
    monkeypatch.delenv("SUDO_USER", raising=False)
    system = TargetSystem(tmp_path / "root")
    system.write_text("/proc/device-tree/model", "Raspberry Pi 4 Model B Rev 1.5\0")
    system.write_text(boot.CONFIG_TXT, CONFIG_TXT)
    system.write_text(boot.CMDLINE_TXT, CMDLINE + "\n")
    umask = os.umask(0o022)
    yield system
    os.umask(umask)


def run_setup(system, *arguments):
    status = main(["setup", "--root", str(system.root), *arguments])
    for shadow in system.root.glob("etc/*shadow*"):
        shadow.chmod(0o600)  # created with mode 000, which only root can read
    return status


def read_system_files(system):
    paths = (
        path for path in system.root.rglob("*") if path.is_file() and "var" not in path.parts[-4:]
    )
    return {path: path.read_bytes() for path in paths}


def test_setup_provisions_config_user_unit_and_boot_files(pi_system, tmp_path):
    arguments = ["--mode", "face", "--relay", "active-low", "--trust", KEY.hex(), "--admin", "pi"]
    assert run_setup(pi_system, *arguments) == 0

    config, state_dir = load_existing_config(pi_system), pi_system.resolve_path("/var/lib/edgeface")
    assert (config.door.mode, config.lock.driver, config.lock.active_low) == ("face", "relay", True)
    assert config.gpio.chip == "pinctrl-bcm2711"
    assert read_trusted_keys(state_dir) == {KEY}
    assert stat.S_IMODE(state_dir.stat().st_mode) == 0o700
    assert stat.S_IMODE(pi_system.resolve_path("/etc/edgeface/door.toml").stat().st_mode) == 0o640
    assert len(pi_system.get_supplementary_groups()) == 3
    expected_uid = pi_system.get_account_ids()[0] if os.geteuid() == 0 else os.geteuid()
    assert {path.stat().st_uid for path in (state_dir, *state_dir.rglob("*"))} == {expected_uid}
    assert pi_system.resolve_path(
        "/etc/systemd/system/multi-user.target.wants/edgeface.service"
    ).is_symlink()
    assert pi_system.read_text(boot.CONFIG_TXT).startswith(CONFIG_TXT)
    lines = [
        line
        for line in pi_system.read_text(boot.CONFIG_TXT).splitlines()
        if not line.startswith("#")
    ]
    assert lines[-3:] == ["[all]", "dtparam=strict_gpiod", "gpio=17=op,dh,pu"]
    assert pi_system.read_text(boot.CONFIG_TXT + ".before-edgeface") == CONFIG_TXT
    assert pi_system.read_text(boot.CMDLINE_TXT) == CMDLINE + " cgroup_enable=memory\n"
    assert "pi ALL=(edgeface) NOPASSWD" in pi_system.read_text("/etc/sudoers.d/edgeface")
    subprocess.run(
        [require_program("visudo"), "-cqf", pi_system.resolve_path("/etc/sudoers.d/edgeface")],
        check=True,
    )
    # Open a copy, because the service's user cannot traverse pytest's temporary directory.
    with DoorDatabase(shutil.copytree(state_dir, tmp_path / "copy")) as database:
        assert [entry.action for entry in audit.query_entries(database)] == ["setup", "trust"]


def test_setup_without_options_sets_no_mode_and_drives_no_pin(pi_system, capsys):
    assert run_setup(pi_system) == 0
    config = load_existing_config(pi_system)
    assert (config.door.mode, config.lock.driver, config.get_gpio_pins()) == (None, "fake", {})
    assert "gpio=" not in pi_system.read_text(boot.CONFIG_TXT)
    assert capsys.readouterr().out.count("to do:") == 3


def test_setup_prompts_at_a_terminal(pi_system):
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, f"2\n9\n1\nnot a key\n{KEY.hex()}\n".encode())
    command = [sys.executable, "-m", "edgeface", "setup", "--root", pi_system.root]
    process = subprocess.run(command, stdin=slave_fd, capture_output=True, text=True, timeout=60)
    os.close(master_fd)
    os.close(slave_fd)
    config = load_existing_config(pi_system)
    assert (config.door.mode, config.lock.active_low, config.reader.d0) == ("face+card", False, 23)
    assert read_trusted_keys(pi_system.resolve_path("/var/lib/edgeface")) == {KEY}
    assert "to do" not in process.stdout


def test_repeated_setup_preserves_and_applies_manual_edits(pi_system):
    run_setup(pi_system, "--mode", "face", "--relay", "active-high", "--admin", "pi")
    initial_files = read_system_files(pi_system)
    assert run_setup(pi_system) == 0
    assert read_system_files(pi_system) == initial_files

    path = pi_system.resolve_path("/etc/edgeface/door.toml")
    path.write_text(path.read_text().replace("pin = 17", "pin = 5  # moved"))
    name = 'Back "door"\n[lock]'
    assert run_setup(pi_system, "--name", name, "--admin", "bo") == 0
    assert "pin = 5  # moved" in path.read_text()
    assert load_existing_config(pi_system).door.name == name
    assert pi_system.read_text(boot.CONFIG_TXT).count("gpio=") == 1
    assert "gpio=5=op,dl,pd" in pi_system.read_text(boot.CONFIG_TXT)
    assert pi_system.read_text("/etc/sudoers.d/edgeface").count("NOPASSWD") == 2


def test_mounted_image_retains_profile_and_updates_boot_pin_level(pi_system):
    pi_system.resolve_path("/proc/device-tree/model").unlink()
    run_setup(pi_system, "--profile", "pi5", "--relay", "active-high")
    run_setup(pi_system, "--relay", "active-low")
    assert "gpio=17=op,dh,pu" in pi_system.read_text(boot.CONFIG_TXT)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--trust", "abc"], "64 hex digits"),
        (["--admin", "ALL"], "not a user name"),
        (["--admin", "pi ALL=(ALL) ALL #"], "not a user name"),
        (["--camera", "ftp://127.0.0.1/x"], "rtsp://"),
        (["--camera", "rtsp"], "at a terminal"),
        (["--mode", "face+pin", "--relay", "active-low", "--relay-pin", "23"], "pin 23"),
    ],
)
def test_invalid_option_creates_no_files(pi_system, capsys, arguments, expected_message):
    initial_files = set(pi_system.root.rglob("*"))
    assert run_setup(pi_system, *arguments) != 0
    assert expected_message in capsys.readouterr().err
    assert set(pi_system.root.rglob("*")) == initial_files


@pytest.mark.parametrize("profile", list_profile_names())
def test_every_profile_loads_and_provisions(pi_system, profile):
    profile_config = load_config(get_profile_dir(profile) / "door.toml")
    assert profile_config.door.mode is None
    assert run_setup(pi_system, "--profile", profile, "--relay", "active-high") == 0
    assert load_existing_config(pi_system) == profile_config
    fragment = (get_profile_dir(profile) / "config.txt").read_text()
    assert (fragment in pi_system.read_text(boot.CONFIG_TXT)) == (profile != "generic-linux")


@pytest.mark.parametrize(
    ("model", "profile"),
    [
        ("Raspberry Pi 5 Model B Rev 1.0", "pi5"),
        ("Raspberry Pi 400 Rev 1.0", "pi4"),
        ("Raspberry Pi Compute Module 4 Rev 1.1", "pi4"),
        ("Raspberry Pi Zero 2 W Rev 1.0", "pi-zero-2w"),
        ("Radxa ROCK Pi 4B", "generic-linux"),
    ],
)
def test_profile_is_detected_from_board_model(pi_system, model, profile):
    pi_system.write_text("/proc/device-tree/model", model)
    assert pi_system.detect_profile() == profile


def test_doctor_reports_outdated_boot_files_and_inaccessible_devices(pi_system, tmp_path):
    run_setup(pi_system, "--relay", "active-high", "--camera", str(tmp_path / "none.mp4"))
    path = pi_system.resolve_path("/etc/edgeface/door.toml")
    text = path.read_text().replace("pinctrl-bcm2711", str(tmp_path / "no-chip"))
    path.write_text(
        text.replace("[door]", f'[door]\nstate_dir = "{pi_system.root}/var/lib/edgeface"')
    )

    def collect_results(check):
        return [
            f"{result.level}: {result.text}"
            for name, result in doctor.run_checks(path, pi_system)
            if name == check
        ]

    assert collect_results("boot")[0].startswith("ok")
    pi_system.write_text("/sys/module/pinctrl_bcm2835/parameters/persist_gpio_outputs", "Y\n")
    assert "after a crash" in collect_results("boot")[0]
    path.write_text(path.read_text().replace("active_low = false", "active_low = true"))
    assert collect_results("boot") == [
        f"fault: {boot.CONFIG_TXT} must be updated to match the settings"
    ]
    pi_system.write_text("/dev/gpiochip0", "", 0o400)
    assert any(
        "cannot access" in text and "gpiochip0" in text for text in collect_results("permissions")
    )


def test_door_unit_is_valid_and_sandboxed():
    systemd_analyze = require_program("systemd-analyze")
    unit = get_resource_dir("systemd") / "edgeface.service"
    verify_process = subprocess.run(
        [systemd_analyze, "verify", unit], capture_output=True, text=True
    )
    assert (verify_process.returncode, verify_process.stdout + verify_process.stderr) == (0, "")
    security_process = subprocess.run(
        [systemd_analyze, "security", "--offline=true", "--threshold=25", unit], capture_output=True
    )
    assert security_process.returncode == 0, security_process.stdout


@pytest.mark.slow
def test_console_setup_creates_user_trusted_key_and_login_link(pi_system, capsys):
    pi_system.write_text("/etc/hostname", "porch\n")
    assert run_setup(pi_system, "--mode", "face", "--console", "--admin", "ada") == 0
    output, home = capsys.readouterr().out, pi_system.resolve_path(console.HOME)
    assert "https://porch.local:8443/" in output
    assert "trust KEY" not in output
    assert read_trusted_keys(pi_system.resolve_path("/var/lib/edgeface")) == {
        console.get_console_public_key(pi_system)
    }
    assert pi_system.get_account_ids(console.USER)[0] != pi_system.get_account_ids()[0]
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    expected_uid = pi_system.get_account_ids(console.USER)[0] if os.geteuid() == 0 else os.geteuid()
    assert {path.stat().st_uid for path in home.rglob("*")} == {expected_uid}
    sudoers = pi_system.resolve_path("/etc/sudoers.d/edgeface-console")
    subprocess.run([require_program("visudo"), "-cqf", sudoers], check=True)
    enable_symlink = pi_system.resolve_path(
        f"/etc/systemd/system/multi-user.target.wants/{console.UNIT}"
    )

    assert run_setup(pi_system) == 0
    assert enable_symlink.is_symlink()
    expected_paths = set(home.rglob("*"))
    assert run_setup(pi_system, "--no-console") == 0
    assert (enable_symlink.is_symlink(), sudoers.exists(), set(home.rglob("*"))) == (
        False,
        False,
        expected_paths,
    )


def test_console_unit_is_valid():
    unit = get_resource_dir("systemd") / console.UNIT
    verify_process = subprocess.run(
        [require_program("systemd-analyze"), "verify", unit], capture_output=True
    )
    assert (verify_process.returncode, verify_process.stdout + verify_process.stderr) == (0, b"")


def test_phone_mode_requires_mqtt_and_enables_arrivals(pi_system, capsys):
    run_setup(pi_system)
    assert run_setup(pi_system, "--mode", "face+phone") == 1
    assert "[mqtt]" in capsys.readouterr().err
    with pi_system.resolve_path("/etc/edgeface/door.toml").open("a") as config_file:
        config_file.write('[mqtt]\nhost = "localhost"\n')
    assert run_setup(pi_system, "--mode", "face+phone") == 0
    config = load_existing_config(pi_system)
    assert (config.mqtt.arrivals, config.mqtt.remote_unlock, config.reader) == (True, False, None)


def test_hub_setup_writes_broker_settings_and_no_gpio_settings(pi_system, monkeypatch, capsys):
    monkeypatch.setenv("EDGEFACE_BROKER_PASSWORD", 'pa"ss')
    arguments = ["--mode", "face", "--trust", KEY.hex(), "--relay", "hub"]
    assert run_setup(pi_system, *arguments, "--broker", "mqtt://door@hub.example") == 0
    assert "to do" not in capsys.readouterr().out
    config = load_existing_config(pi_system)
    assert (config.lock.driver, config.get_gpio_pins()) == ("hub", {})
    mqtt = config.mqtt
    assert (mqtt.host, mqtt.uses_tls, mqtt.username) == ("hub.example", False, "door")
    assert mqtt.password == 'pa"ss'
    assert len(secret := mqtt.secret) == 32
    assert pi_system.read_text(boot.CONFIG_TXT) == CONFIG_TXT

    pi_system.write_text("/sys/module/pinctrl_bcm2835/parameters/persist_gpio_outputs", "Y")
    context = CheckContext(pi_system, pi_system.resolve_path(SYSTEM_CONFIG), config, {}, None)
    results = [*devices.check_relay(context), *devices.check_boot_files(context)]
    assert [result.level for result in results] == ["ok", "ok"]

    assert run_setup(pi_system, "--broker", "mqtts://other.example") == 0
    mqtt = load_existing_config(pi_system).mqtt
    assert (mqtt.port, mqtt.uses_tls, mqtt.password) == (8883, True, None)
    assert mqtt.secret == secret


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "add --broker"),
        (["--broker", "hub.example"], "another scheme"),
        (["--broker", "mqtt://door:s3cret@hub.example"], "omit the password"),
        (["--broker", "mqtt://door:s3cret/@hub.example"], "host or port is invalid"),
        (["--broker", "mqtt://door@hub.example"], "EDGEFACE_BROKER_PASSWORD"),
        (["--relay-pin", "17"], "drives no pin"),
    ],
)
def test_invalid_hub_options_change_nothing(pi_system, capsys, arguments, expected_message):
    assert run_setup(pi_system, "--relay", "hub", *arguments) != 0
    error_output = capsys.readouterr().err
    assert expected_message in error_output
    assert "s3cret" not in error_output
    assert load_existing_config(pi_system) is None


@pytest.mark.slow
def test_setup_reports_heavily_compressed_stream(pi_system, tmp_path, capsys):
    options = "--mode", "face", "--relay", "active-high", "--trust", KEY.hex(), "--camera"
    for qp in (8, 38):
        assert run_setup(pi_system, *options, str(write_noisy_stream(tmp_path, qp))) == 0
        assert ("to do: the video is too compressed" in capsys.readouterr().out) == (qp == 38)
