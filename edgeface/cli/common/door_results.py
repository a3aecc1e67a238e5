"""Prints the operation results of door requests and sync sessions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgeface.cli.common.output import print_json, print_text
from edgeface.protocol.messages import OperationResult

if TYPE_CHECKING:
    from edgeface.protocol.client.deploy import DoorSyncResult


def print_response(result: OperationResult, prefix: str = "") -> None:
    """Print the summary of `result` after `prefix`, then each line of `result.notes`."""
    print_text(prefix + ("" if result.ok else "FAILED: ") + result.summary)
    for note in result.notes:
        print_text(f"  note: {note}")


def print_door_results(door_results: Sequence[DoorSyncResult], as_json: bool = False) -> int:
    """Print `door_results`. Return the exit status: 0 if every door succeeded, else 1."""
    for door_result in door_results:
        operation_results = door_result.results + [
            OperationResult(
                erasure.ok,
                f"pending erasure: {erasure.summary}",
                tuple(f"outstanding: {note}" for note in erasure.notes),
            )
            for erasure in door_result.erasures.values()
        ]
        if as_json:
            print_json(
                {
                    "door": door_result.address,
                    "ok": door_result.ok,
                    "result": "; ".join(result.summary for result in operation_results),
                    "notes": [note for result in operation_results for note in result.notes],
                }
            )
        else:
            for result in operation_results:
                print_response(result, f"{door_result.address}: ")
    return 0 if all(door_result.ok for door_result in door_results) else 1
