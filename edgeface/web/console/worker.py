"""Background work: polls the site database, photo directory and roster, and runs training.

There is no job queue. Pending work is derived from the site database on each pass, so it resumes
after a crash.
"""

import math
import threading
import time

from edgeface.common.errors import EdgefaceError, OperationFailedError
from edgeface.site import person_erasure
from edgeface.site.bundles import compute_photo_digest, list_stale_outputs
from edgeface.site.file_erasure import ErasureReport
from edgeface.site.membership_entry import format_rejected_rows
from edgeface.site.source_import import refresh_site
from edgeface.storage.console import door_cache, invitations, redaction
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.site.database import SITE_DATABASE_FILE_NAME, Site
from edgeface.storage.site.records import SiteSnapshot
from edgeface.web.console.door_supervisor import DoorSupervisor, compute_door_id
from edgeface.web.console.photos import PhotoValidator
from edgeface.web.console.polling import PollingThread
from edgeface.web.console.training_process import TrainingProcess

POLL_INTERVAL_SECONDS = 0.5
SCAN_INTERVAL_SECONDS = 3.0
_MAX_SCAN_DUTY_CYCLE = 0.02  # maximum fraction of time spent scanning, for slow directories
_TRAINING_RETRY_SECONDS = 300.0  # after failed training, if the photo digest is unchanged
_CLEANUP_INTERVAL_SECONDS = 60.0
_MODEL_IDLE_TIMEOUT_SECONDS = 600.0


class ConsoleWorker:
    """Runs the console's background work on three threads, plus two for each door."""

    def __init__(self, site: Site, photo_validator: PhotoValidator) -> None:
        self._site = site
        self._photo_validator = photo_validator
        self._training_process = TrainingProcess(site)
        self._supervisors_lock = threading.Lock()
        self._supervisors: dict[str, DoorSupervisor] = {}  # keyed by door address
        self._change_token: tuple[int, int] | None = None
        self._revision_number = 0
        self._redacted_ids: set[str] = set()
        self._last_cleanup_time = self._last_model_use_time = -math.inf
        self._is_preload_requested = False
        # The last failed training: (photo digest, monotonic time, error message).
        self._last_failure: tuple[str, float, str] | None = None
        # Describes rejected roster rows, which do not block training.
        self._roster_error: str | None = None
        self._database_thread = PollingThread("polling the site database", self._poll_site_database)
        self._scan_thread = PollingThread(
            "scanning the photo directory", self._scan_photo_directory
        )
        self._training_thread = PollingThread("training", self._train_stale_outputs_if_due)
        self._threads = (self._database_thread, self._scan_thread, self._training_thread)
        self.is_training = False

    @property
    def errors_by_component(self) -> dict[str, str]:
        """The current error messages, by component."""
        training_error = (
            self._last_failure[2] if self._last_failure else self._training_thread.last_error
        )
        # A scan error suppresses `training_error`, because training is retried after a scan
        # succeeds.
        if self._scan_thread.last_error:
            training_error = None
        errors = {
            "site_database": self._database_thread.last_error,
            "photo_directory": self._scan_thread.last_error or self._roster_error,
            "training": training_error and f"training failed: {training_error}",
        }
        return {component: message for component, message in errors.items() if message}

    def start_threads(self) -> None:
        """Start the database polling, directory scanning and training threads."""
        for thread in self._threads:
            thread.start_polling()

    def trigger_poll(self) -> None:
        """Reload the site database immediately, even if its mtime and size are unchanged."""
        self._change_token = None
        self._database_thread.trigger_poll()

    def schedule_training(self) -> None:
        """Trigger an immediate check for stale bundle outputs."""
        self._training_thread.trigger_poll()

    def request_model_preload(self) -> None:
        """Preload the networks and the training process, to speed up photo checks and approval."""
        self._is_preload_requested = True
        self._training_thread.trigger_poll()

    def stop_threads(self) -> None:
        """Stop the threads, the training process and the door supervisors."""
        for thread in self._threads:
            thread.request_stop()
        self._training_process.close()
        for thread in self._threads:
            thread.join_thread()
        for supervisor in list(self._supervisors.values()):
            supervisor.stop_threads()

    def get_door_supervisor(self, address: str) -> DoorSupervisor:
        """Return the supervisor of the door at `address`, starting it on first use."""
        with self._supervisors_lock:
            if address not in self._supervisors:
                self._supervisors[address] = DoorSupervisor(
                    self._site, address, lambda: self.is_training
                )
                self._supervisors[address].start_threads()
            return self._supervisors[address]

    def list_door_supervisors(self) -> list[DoorSupervisor]:
        """Return the running door supervisors."""
        return list(self._supervisors.values())

    def erase_person(self, site: Site, person_id: str) -> ErasureReport:
        """Erase `person_id` from `site`, and return the report after file deletion and retraining.

        The doors receive the new access list before retraining starts.
        """
        # Try to acquire `job_lock` before the erasure is recorded, so that the training thread does
        # not finish the erasure and discard its report.
        holds_job_lock = self._training_process.job_lock.acquire(blocking=False)

        def finish_in_subprocess(_: Site, erased_id: str) -> ErasureReport:
            nonlocal holds_job_lock
            holds_job_lock = holds_job_lock or self._training_process.job_lock.acquire()
            # The erasure deploys its own bundle, so the supervisors must not deploy one.
            self.is_training = True
            return self._training_process.finish_erasure(erased_id)

        try:
            report, _ = person_erasure.erase_person(
                [site],
                person_id,
                delete_photos=True,
                notify_doors=lambda _: self.trigger_poll(),
                run_finish=finish_in_subprocess,
            )
        finally:
            if holds_job_lock:
                self.is_training = False
                self._training_process.job_lock.release()
        return report

    def _poll_site_database(self) -> float:
        """Poll the site database's mtime and size, because CLI commands also write to it."""
        file_stat = (self._site.state_dir / SITE_DATABASE_FILE_NAME).stat()
        change_token, now = (file_stat.st_mtime_ns, file_stat.st_size), time.monotonic()
        if (
            change_token == self._change_token
            and now < self._last_cleanup_time + _CLEANUP_INTERVAL_SECONDS
        ):
            return POLL_INTERVAL_SECONDS
        self._change_token = change_token
        try:
            snapshot = self._site.read_snapshot()
            self._update_supervisors(snapshot)
            self._run_maintenance(snapshot, now)
        except BaseException:
            self._change_token = None
            raise
        return POLL_INTERVAL_SECONDS

    def _update_supervisors(self, snapshot: SiteSnapshot) -> None:
        for address in snapshot.doors:
            self.get_door_supervisor(address).set_site_snapshot(snapshot)
        for address in set(self._supervisors) - set(snapshot.doors):
            # Reread the site database: the door may have been added since `snapshot` was taken.
            if address not in self._site.read_snapshot().doors:
                self._supervisors.pop(address).stop_threads()
                self._last_cleanup_time = -math.inf

    def _run_maintenance(self, snapshot: SiteSnapshot, now: float) -> None:
        with ConsoleDatabase(self._site.state_dir) as db:
            redaction.redact_person_ids(db, snapshot.erasures.keys() - self._redacted_ids)
            self._redacted_ids = set(snapshot.erasures)
            if snapshot.revision_number != self._revision_number:
                self._revision_number = snapshot.revision_number
                self._training_thread.trigger_poll()
            if now >= self._last_cleanup_time + _CLEANUP_INTERVAL_SECONDS:
                self._last_cleanup_time = now
                invitations.delete_expired_invitations(db)
                door_cache.apply_retention(
                    db, set(map(compute_door_id, self._site.read_snapshot().doors))
                )

    def _scan_photo_directory(self) -> float:
        start_time = time.monotonic()
        rejected_rows = refresh_site(self._site).rejected_rows
        self._roster_error = format_rejected_rows(rejected_rows) if rejected_rows else None
        if self._scan_thread.last_error:
            self._last_failure = None
        return _compute_scan_delay_seconds(start_time)

    def _train_stale_outputs_if_due(self) -> float:
        start_time = time.monotonic()
        with self._training_process.job_lock:
            snapshot = self._site.read_snapshot()
            is_due = list_stale_outputs(self._site) or any(
                erasure.pending_name for erasure in snapshot.erasures.values()
            )
            delay_seconds = _compute_scan_delay_seconds(start_time)
            if not is_due:
                self._last_failure = None
                self._preload_or_unload_models()
            elif not self._scan_thread.last_error and self._can_attempt_training(
                photo_digest := compute_photo_digest(self._site, snapshot)
            ):
                self._run_training(photo_digest)
        return delay_seconds

    def _can_attempt_training(self, photo_digest: str) -> bool:
        failure = self._last_failure
        return (
            not failure
            or failure[0] != photo_digest
            or time.monotonic() > failure[1] + _TRAINING_RETRY_SECONDS
        )

    def _run_training(self, photo_digest: str) -> None:
        self.is_training, self._last_failure = True, None
        self.trigger_poll()
        try:
            self._training_process.train_stale_outputs()
            erasures = self._site.read_snapshot().erasures.values()
            if pending_count := sum(bool(erasure.pending_name) for erasure in erasures):
                raise OperationFailedError(
                    f"an erasure is incomplete ({pending_count} pending); "
                    "run `edgeface erase` for details"
                )
        except EdgefaceError as error:
            self._last_failure = photo_digest, time.monotonic(), str(error)
        finally:
            self.is_training, self._last_model_use_time = False, time.monotonic()
            self.trigger_poll()

    def _preload_or_unload_models(self) -> None:
        """Preload the networks and the training process on request, and unload them when idle."""
        if self._is_preload_requested:
            self._is_preload_requested, self._last_model_use_time = False, time.monotonic()
            self._training_process.ensure_process_started()
            self._photo_validator.get_evaluator()
        elif time.monotonic() > self._last_model_use_time + _MODEL_IDLE_TIMEOUT_SECONDS:
            self._training_process.stop_process()
            self._photo_validator.unload_evaluator()


def _compute_scan_delay_seconds(start_time: float) -> float:
    return max(SCAN_INTERVAL_SECONDS, (time.monotonic() - start_time) / _MAX_SCAN_DUTY_CYCLE)
