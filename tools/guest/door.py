"""Access to the GPIO lines, camera and audit log of the door service in the guest."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from typing import Any

from tools.guest.machine import Guest

GPIO_LINE_PREFIX = "/sys/devices/platform/gpio-sim.0/gpiochip*/sim_gpio"
CONFIG_PATH = "/etc/edgeface/door.toml"
RELAY_PIN = 17
TIMEOUT_SECONDS = 60


def expect_condition(description: str, condition: object) -> None:
    """Exit with an error unless `condition` is true."""
    if not condition:
        raise SystemExit(f"FAILED: {description}")
    print(f"PASSED: {description}", flush=True)


class GuestDoor:
    """The door in the guest, controlled over ssh."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.run_command = guest.run_command

    def get_status(self) -> Any:
        """Return the parsed output of `edgeface status --json`."""
        return json.loads(self.run_command("sudo edgeface status --json"))

    def wait_until(
        self,
        description: str,
        command: str,
        timeout_seconds: int = TIMEOUT_SECONDS,
        interval_seconds: float = 1,
    ) -> None:
        """Repeat the shell command `command` until it succeeds, or exit with an error.

        The loop runs in the guest, so `timeout_seconds` does not depend on the host's load.
        """
        script = (
            f"until {command}; do [ $SECONDS -lt {timeout_seconds} ] || exit; "
            f"sleep {interval_seconds}; done; echo succeeded"
        )
        output = self.run_command(f"bash -c {shlex.quote(script)}", expected_status=None)
        expect_condition(description, output.endswith("succeeded\n"))

    def wait_for_service(self) -> None:
        """Wait until the systemd unit is active."""
        self.wait_until("the service is active", "systemctl is-active --quiet edgeface")

    def set_pin_bias(self, pin: int, direction: str) -> None:
        """Pull the simulated input `pin` "up" or "down"."""
        self.run_command(f"echo pull-{direction} | sudo tee {GPIO_LINE_PREFIX}{pin}/pull")

    def expect_level(self, description: str, level: int, timeout_seconds: int = 0) -> None:
        """Expect the relay pin to reach `level` within `timeout_seconds`."""
        command = f"grep -qx {level} {GPIO_LINE_PREFIX}{RELAY_PIN}/value"
        self.wait_until(description, command, timeout_seconds, interval_seconds=0.5)

    def read_audit_log(self, action: str) -> str:
        """Return the last three audit entries for `action`, as JSON lines."""
        return self.run_command(f"sudo edgeface log --action {action} --last 3 --json")

    @contextlib.contextmanager
    def present_frames(self, clip_name: str) -> Iterator[None]:
        """Play the clip at the camera."""
        self.run_command(f"sudo ln -sfn /opt/{clip_name} /opt/camera")
        yield
        self.run_command("sudo rm /opt/camera")

    def expect_unlock(self) -> None:
        """Present a member, and expect an unlock, an audit entry and a relock."""
        with self.present_frames("member"):
            self.expect_level("the relay opens for a member", 1, TIMEOUT_SECONDS)
        expect_condition("the audit log names the member", "Ada" in self.read_audit_log("unlock"))
        self.expect_level("the door relocks", 0, TIMEOUT_SECONDS)

    def expect_denial(self, clip_name: str, code: str) -> None:
        """Play the clip, and expect a denial with the reason code `code`."""
        with self.present_frames(clip_name):
            command = f"""sudo edgeface log --action deny --json | grep '"code": *"{code}"'"""
            self.wait_until(f"access denied: {code}", command, interval_seconds=4)
            self.expect_level("the door stays locked", 0)
