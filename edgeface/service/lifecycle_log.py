"""Audit entries for the service's start and stop, including a stop that it could not log."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from edgeface.access.audit_entry import create_service_entry
from edgeface.common.errors import EdgefaceError
from edgeface.common.files import write_private_file
from edgeface.common.version import __version__
from edgeface.service.audit_writer import AuditLogWriter

log = logging.getLogger(__name__)
# A file with the boot id that exists while the service runs, to detect an unclean stop. The last
# `start` audit entry is unreliable: it may have been pruned, or restored from a backup.
RUN_MARKER_FILE = "running"
BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


@contextlib.contextmanager
def log_start_and_stop(state_dir: Path, audit_writer: AuditLogWriter) -> Iterator[None]:
    """Log `start` on entry and `stop` on exit; first log an unclean stop in `state_dir`, if any."""

    def log_unclean_stop(cause: str) -> None:
        reason = f"the service stopped uncleanly: {cause}"
        audit_writer.log_record(create_service_entry("stop", reason, code="unclean_stop"))

    marker_path, boot_id = state_dir / RUN_MARKER_FILE, _read_optional_file(BOOT_ID_PATH) or b""
    if (previous_boot_id := _read_optional_file(marker_path)) is not None:
        log_unclean_stop(
            "its process was killed (watchdog timeout, out of memory or a crash)"
            if previous_boot_id == boot_id
            else "the system restarted (power failure or watchdog reset)"
        )
    audit_writer.log_record(
        create_service_entry("start", f"edgeface {__version__} started, locked")
    )
    try:
        write_private_file(marker_path, boot_id)
    except OSError as error:  # the exit button must work on a full disk
        log.warning("cannot write %s: %s", marker_path, error)
    try:
        yield
    except BaseException as error:
        # Unless `error` is an `EdgefaceError`, log only its type: its text may contain a secret.
        log_unclean_stop(str(error) if isinstance(error, EdgefaceError) else type(error).__name__)
        raise
    else:
        audit_writer.log_record(create_service_entry("stop", "the service stopped, locked"))
    finally:
        audit_writer.flush_backlog()
        with contextlib.suppress(OSError):
            marker_path.unlink()


def _read_optional_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
