"""Start-up and shutdown of the door service: opens its components and runs the event loop."""

import os
import queue
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from edgeface.common.errors import InvalidStateError, NotPermittedError, UsageError
from edgeface.common.files import make_private_dir
from edgeface.config.file import ConfigError
from edgeface.config.schema import Config
from edgeface.service import hardware, simulation
from edgeface.service.audit_writer import AuditLogWriter
from edgeface.service.clock import WallClock
from edgeface.service.components import ServiceComponents
from edgeface.service.control_socket import ControlServer
from edgeface.service.event_publisher import EventPublisher
from edgeface.service.exit_button import ExitButtonHandler
from edgeface.service.integrations import open_integrations
from edgeface.service.lifecycle_log import log_start_and_stop
from edgeface.service.main_loop import DoorEventLoop
from edgeface.service.messages import EventListener, MessageQueue
from edgeface.service.repository import DoorRepository
from edgeface.service.request_dispatcher import RequestDispatcher
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import StorageError


def run_service(
    config: Config,
    is_stopping: Callable[[], bool],
    *,
    bundle_path: Path | None = None,
    liveness: bool = True,
    stop_at_end: bool = False,
    listeners: Mapping[str, EventListener] | None = None,
) -> None:
    """Run the door service until `is_stopping` returns true.

    `bundle_path` runs an uninstalled bundle in a separate state directory, and `liveness=False`
    bypasses presentation attack detection; both raise `UsageError` with a real lock. With
    `stop_at_end`, the service stops at the end of a recording. `listeners` are added to the
    configured integrations.
    """
    _reject_unsafe_options(config, bundle_path, liveness)
    message_queue: MessageQueue = queue.SimpleQueue()
    with ExitStack() as stack:
        stack.enter_context(_lock_state_directory(config.state_dir))
        # Open the lock driver first: after a crash its output may still be active.
        lock = stack.enter_context(closing(hardware.open_lock(config)))
        exit_button = ExitButtonHandler(config.gpio.exit_button, lock, message_queue)
        if inputs := hardware.open_inputs(config, exit_button.handle_input):
            stack.callback(inputs.close)
        if (camera := config.camera) is None:
            raise ConfigError("no camera is configured; add [camera] with a `source`")
        feedback = stack.enter_context(closing(hardware.open_feedback(config)))
        if bundle_path:
            config = simulation.build_simulation_config(config)
        repository = stack.enter_context(
            closing(DoorRepository(config.state_dir, WallClock(config.door)))
        )
        with suppress(StorageError):  # the event loop reports an unusable database
            access_lists.bind_stored_list(repository.database, config.door.name)
        audit_writer = AuditLogWriter(repository, config.log.retention_days, config.door.name)
        stack.enter_context(log_start_and_stop(config.state_dir, audit_writer))

        from edgeface.drivers.capture import request_camera_permission
        from edgeface.service.bundle_source import FileBundleSource, SlotBundleSource
        from edgeface.service.recognition_thread import RecognitionThread

        if camera.source_type == "usb":
            request_camera_permission(camera.source)
        bundle_source = (
            FileBundleSource(bundle_path, config.state_dir)
            if bundle_path
            else SlotBundleSource(config.state_dir, message_queue.put)
        )
        recognition = RecognitionThread(
            config, bundle_source, message_queue, liveness=liveness, stop_at_end=stop_at_end
        )
        stack.callback(recognition.close)
        dispatcher = RequestDispatcher(message_queue, recognition)
        if os.name == "posix":
            stack.callback(ControlServer(config.state_dir, dispatcher.handle_control_message).close)
        is_simulation = camera.source_type == "recording" or not liveness or bundle_path is not None
        all_listeners = {
            **(listeners or {}),
            **open_integrations(
                config,
                repository,
                message_queue,
                dispatcher,
                lock,
                stack,
                is_simulation=is_simulation,
            ),
        }
        event_publisher = EventPublisher(config.door.name, all_listeners)
        components = ServiceComponents(
            lock,
            feedback,
            inputs,
            recognition,
            repository,
            audit_writer,
            all_listeners,
            event_publisher,
        )
        DoorEventLoop(
            config, config.build_rules(liveness_bypassed=not liveness), components, message_queue
        ).run(is_stopping)


def _reject_unsafe_options(config: Config, bundle_path: Path | None, liveness: bool) -> None:
    if not config.has_real_lock:
        return
    if camera_error := hardware.get_camera_config_error(config):
        raise UsageError(camera_error)
    if not liveness:
        raise UsageError(
            'liveness can be bypassed only with driver = "fake" in [lock]; '
            "got liveness=False with a real lock"
        )
    if bundle_path:
        raise UsageError(
            "a real lock requires an installed bundle, whose signer is verified; "
            f"use `edgeface install {bundle_path}`",
            bundle_path=bundle_path,
        )


@contextmanager
def _lock_state_directory(state_dir: Path) -> Iterator[None]:
    make_private_dir(state_dir)
    if sys.platform == "win32":
        yield
        return
    import fcntl

    if os.geteuid() == 0 and state_dir.stat().st_uid != 0:
        raise NotPermittedError(
            f"running as root would create files in state_dir {state_dir} that its owner "
            "cannot access; run it with `sudo -u edgeface`, or `sudo systemctl start edgeface`",
            state_dir=state_dir,
        )
    descriptor = os.open(state_dir, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidStateError(
                f"a door service is already running in the state directory {state_dir}",
                state_dir=state_dir,
            ) from None
        yield
    finally:
        os.close(descriptor)
