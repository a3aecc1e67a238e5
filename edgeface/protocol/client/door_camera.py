"""Frame capture from the camera of a running door."""

import time
from collections.abc import Generator

from edgeface.bundle.signing import load_signing_key
from edgeface.common.arrays import Array
from edgeface.common.errors import (
    EdgefaceError,
    OperationFailedError,
)
from edgeface.protocol.client.connection import open_connection
from edgeface.protocol.client.door_client import DoorClient
from edgeface.vision.frame import Frame


def stream_frames(address: str) -> Generator[Array]:
    """Yield the camera frames of the door at `address`, at most 10 per second."""
    with open_connection(address) as connection:
        client = DoorClient(connection, load_signing_key())
        while True:
            try:
                jpeg = client.capture_snapshot()
            except EdgefaceError as error:
                raise OperationFailedError(
                    f"cannot capture a frame from door {address}: {error}", address=address
                ) from error
            yield Frame(jpeg).get_pixels()
            time.sleep(0.1)
