"""The check of the Wiegand card reader or keypad."""

import time
from collections.abc import Iterator

from edgeface.drivers.invalid_frames import INVALID_FRAME_CODE
from edgeface.provision.checks.results import SETUP_COMMAND, CheckContext, CheckResult
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase, has_door_state

_LOOKBACK_SECONDS = 86_400


def check_reader(context: CheckContext) -> Iterator[CheckResult]:
    """Report the latest invalid Wiegand frame since the service started, within the last day."""
    reader, state_dir = context.config.reader, context.config.state_dir
    if reader is None or not has_door_state(state_dir):
        return
    with DoorDatabase(state_dir) as database:
        starts = list(audit.query_entries(database, actions=["start"], newest_count=1))
        entries = list(
            audit.query_entries(
                database,
                codes=[INVALID_FRAME_CODE],
                after=starts[0].number if starts else None,
                since=time.time() - _LOOKBACK_SECONDS,
                newest_count=1,
            )
        )
    if entries:
        fix = (
            f"check that D0 (green) goes to GPIO {reader.d0} and D1 (white) to GPIO {reader.d1}, "
            f"or swap `d0` and `d1` in [reader]; then `{SETUP_COMMAND}`"
        )
        yield CheckResult("warning", entries[0].reason, fix)
    else:
        yield CheckResult("ok", "no invalid Wiegand frames")
