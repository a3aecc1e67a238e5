"""Measure the peak memory and duration of `backup` and `restore`.

python -m tools.bench_backup [ENTRIES]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase


def populate_audit_log(state_dir, entry_count):
    """Write `entry_count` synthetic unlock entries to the door database in `state_dir`."""
    with DoorDatabase(state_dir) as database, database.open_transaction(durable=False):
        for index in range(entry_count):
            person_fields = {"person": f"{index % 300:016x}", "name": f"Member {index % 300}"}
            reason, detail = "recognised and live", f"score 0.{index % 1000:03}"
            audit.record_entry(
                database, "unlock", reason, "camera", code="live", detail=detail, **person_fields
            )


def measure_command(command, directory):
    """Run `edgeface COMMAND` in a subprocess, and print its peak RSS and duration."""
    config_path = directory / f"{command}.toml"
    config_path.write_text(f'[door]\nstate_dir = "{command}"\n')
    argv = [sys.executable, "-m", "edgeface", command, directory / "file", "--config", config_path]
    environment, start_time = (
        os.environ | {"EDGEFACE_PASSPHRASE": "benchmark passphrase"},
        time.monotonic(),
    )
    with subprocess.Popen(
        argv, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"edgeface {command} failed with wait status {wait_status}")
    elapsed_seconds, cpu_seconds = time.monotonic() - start_time, usage.ru_utime + usage.ru_stime
    print(
        f"{command}: {usage.ru_maxrss / 1024:.0f} MB, "
        f"{elapsed_seconds:.1f} s ({cpu_seconds:.1f} s of CPU)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        populate_audit_log(
            Path(temporary_directory) / "backup",
            int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000,
        )
        for command in ("backup", "restore"):
            measure_command(command, Path(temporary_directory))
