"""The QEMU guest that build.sh builds. It has no network access, and discards disk writes."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

BOOT_TIMEOUT_SECONDS = 1800


class Guest:
    """A running guest, reached over ssh as the host `door`."""

    def __init__(self, work_directory: Path, port: int) -> None:
        ssh_config = work_directory / "ssh_config"
        ssh_config.write_text(
            f"Host door\nHostName 127.0.0.1\nPort {port}\nUser pi\n"
            f"IdentityFile {work_directory}/ssh-key\n"
            "IdentitiesOnly yes\nLogLevel ERROR\nConnectTimeout 120\n"
            # An emulated ssh handshake costs more than most commands, so they share a connection.
            f"ControlMaster auto\nControlPersist yes\nControlPath {work_directory}/ssh-control\n"
            f"StrictHostKeyChecking accept-new\nUserKnownHostsFile {work_directory}/known_hosts\n"
        )
        (work_directory / "known_hosts").unlink(missing_ok=True)
        self.ssh_command = ["ssh", "-F", str(ssh_config)]

    def run_command(
        self, command: str, *, expected_status: int | None = 0, stdin: bytes = b""
    ) -> str:
        """Run the shell command `command` in the guest, and return its output."""
        print(f"{time.strftime('%X')} door$ {command}", flush=True)
        return run_command(
            [*self.ssh_command, "door", command], expected_status=expected_status, stdin=stdin
        )

    def reboot(self) -> None:
        """Reboot the guest, and wait until it has started."""
        self.run_command(
            "touch /dev/shm/before-reboot && sudo systemctl reboot", expected_status=None
        )
        run_command([*self.ssh_command, "-O", "exit", "door"], expected_status=None)
        self.wait_for_boot()

    def wait_for_boot(self) -> None:
        """Wait until ssh accepts connections and systemd has finished starting."""
        deadline = time.monotonic() + BOOT_TIMEOUT_SECONDS
        probe_command = [*self.ssh_command, "door", "test ! -e /dev/shm/before-reboot"]
        while subprocess.run(probe_command, capture_output=True).returncode:
            if time.monotonic() > deadline:
                raise SystemExit(f"guest did not boot in {BOOT_TIMEOUT_SECONDS} s; see console.log")
            time.sleep(2)
        self.run_command("systemctl is-system-running --wait", expected_status=None)


def run_command(command: list[str], *, expected_status: int | None = 0, stdin: bytes = b"") -> str:
    """Run `command`, and return its output. An `expected_status` of None accepts any status."""
    result = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = result.stdout.decode(errors="replace")
    print("".join(f"    {line}\n" for line in output.splitlines()[-25:]), end="", flush=True)
    if expected_status not in (None, result.returncode):
        raise SystemExit(f"FAILED: exit status {result.returncode}, expected {expected_status}")
    return output


@contextlib.contextmanager
def boot_guest(work_directory: Path) -> Iterator[Guest]:
    """Boot the image in `work_directory`, yield the guest, and kill QEMU on exit."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    options = {
        "-accel": "tcg",
        # Guest time advances 1 ns per instruction, independent of the emulation speed.
        "-icount": "shift=0",
        "-cpu": "Nehalem",
        "-m": "1024",
        "-kernel": "vmlinuz",
        "-initrd": "initrd",
        "-append": "root=/dev/vda rw console=ttyS0",
        "-drive": "file=disk.img,format=raw,if=virtio,snapshot=on",
        "-nic": f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22",
        "-display": "none",
        "-serial": "file:console.log",
    }
    arguments = [argument for option in options.items() for argument in option]
    qemu = subprocess.Popen(["qemu-system-x86_64", *arguments], cwd=work_directory)
    try:
        guest = Guest(work_directory, port)
        guest.wait_for_boot()
        yield guest
    finally:
        qemu.kill()
        qemu.wait()
