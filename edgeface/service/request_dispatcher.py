"""Synchronous requests to the event loop from the control socket and web server threads."""

import queue
import time
from typing import TYPE_CHECKING

import msgspec

from edgeface.access.authorization import DoorConditions
from edgeface.access.commands import DoorCommand
from edgeface.common.errors import InvalidValueError
from edgeface.service import control_socket
from edgeface.service.decision_executor import MAX_DECISION_AGE_SECONDS
from edgeface.service.messages import (
    CommandRequest,
    ConditionsQuery,
    MessageQueue,
    Status,
    StatusQuery,
)

if TYPE_CHECKING:
    from edgeface.service.recognition_thread import RecognitionThread

_RESPONSE_MARGIN_SECONDS = 3


class _ControlRequest(msgspec.Struct):
    command: str  # a DoorCommand, or the name of a query
    actor: str = "command"
    seconds: float | None = None


class RequestDispatcher:
    """Queues requests for the event loop and blocks until it responds.

    A rejected request raises `RequestRejectedError`, and a timeout raises `NoResponseError`.
    """

    def __init__(self, message_queue: MessageQueue, recognition: RecognitionThread) -> None:
        self._message_queue = message_queue
        self.get_snapshot = recognition.get_snapshot

    def send_command(
        self, command: DoorCommand, actor: str, seconds: float | None = None
    ) -> Status:
        """Execute `command` and return the new status. `seconds` requests a timed unlock."""
        reply_queue: queue.SimpleQueue[Status | str] = queue.SimpleQueue()
        self._message_queue.put(
            CommandRequest(time.monotonic(), command, actor, reply_queue, seconds)
        )
        return _wait_for_response(reply_queue)

    def get_status(self) -> Status:
        """Return the service's current status."""
        reply_queue: queue.SimpleQueue[Status | str] = queue.SimpleQueue()
        self._message_queue.put(StatusQuery(reply_queue))
        return _wait_for_response(reply_queue)

    def get_conditions(self) -> DoorConditions:
        """Return the door's current conditions."""
        reply_queue: queue.SimpleQueue[DoorConditions | str] = queue.SimpleQueue()
        self._message_queue.put(ConditionsQuery(reply_queue))
        return _wait_for_response(reply_queue)

    def handle_control_message(
        self, message: control_socket.ControlMessage
    ) -> control_socket.ControlMessage:
        """Validate and execute the control socket request `message`; return its JSON response."""
        try:
            request = msgspec.convert(message, _ControlRequest)
            result = self._execute_request(request)
        except msgspec.ValidationError as error:
            raise InvalidValueError(
                f"unsupported control request ({str(error)[:100]!r}); "
                "restart the door service after an upgrade"
            ) from None
        response: control_socket.ControlMessage = msgspec.to_builtins(result)
        return response

    def _execute_request(self, request: _ControlRequest) -> object:
        match request.command:
            case "status":
                return self.get_status()
            case "conditions":
                return self.get_conditions()
            case "frame":
                return {"jpeg": self.get_snapshot(draw_boxes=False)}  # msgspec encodes it as base64
        command = msgspec.convert(request.command, DoorCommand)
        return self.send_command(command, request.actor[:100], request.seconds)


def _wait_for_response[ResponseT: (Status, DoorConditions)](
    reply_queue: queue.SimpleQueue[ResponseT | str],
) -> ResponseT:
    timeout_seconds = MAX_DECISION_AGE_SECONDS + _RESPONSE_MARGIN_SECONDS
    try:
        # The timeout exceeds `MAX_DECISION_AGE_SECONDS`, so no unlock follows the error.
        response = reply_queue.get(timeout=timeout_seconds)
    except queue.Empty:
        raise control_socket.NoResponseError(
            f"the door service is busy and did not respond within {timeout_seconds:g} seconds",
            timeout_seconds=timeout_seconds,
        ) from None
    if isinstance(response, str):
        raise control_socket.RequestRejectedError(response)
    return response
