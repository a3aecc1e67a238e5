"""Fuzz the door's parsers under a memory limit: python -m tools.fuzz_door [COUNT]

Each parser may raise its expected errors. Any other exception, or an input that takes longer than
MAX_CPU_SECONDS, fails the run. libjpeg prints warnings about corrupt frames to stderr.
"""

import contextlib
import logging
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from edgeface.access.schedule import ScheduleError, parse_schedule
from edgeface.access.timestamps import parse_timestamp
from edgeface.common.errors import UsageError
from edgeface.config.file import ConfigError, parse_config
from edgeface.config.integrations import MqttConfig
from edgeface.drivers.mjpeg import split_jpegs
from edgeface.service.mqtt.commands import CommandRejectedError, CommandValidator
from edgeface.service.mqtt.revocation_sync import RevocationSynchronizer
from edgeface.site.roster import parse_roster
from edgeface.site.spreadsheet import RosterError
from edgeface.storage.door import revocations
from edgeface.storage.door.database import DoorDatabase
from edgeface.vision.frame import Frame, FrameError

HEADROOM_BYTES = 200 * 2**20
MAX_CPU_SECONDS = 1.0  # per input
_MUTATION_TOKENS = [
    *(b"[", b"]", b"{", b"}", b'"', b"'''", b".", b"=", b"\n", b"\0", b",", b"-", b"/", b":"),
    *(b"\xff", b"\xff\xd8\xff", b"\xff\xd9", b"\xff\xda", b"\xff\xff", b"\\ud800", b"\\u0000"),
    *(b"9" * 30, b"1e999", b"nan", b"true", b"null", b"[]", b"{}", b"[[door]]\n", b"2030-01-01"),
]
_CONFIG = b"""
[door]
name = "Front"
mode = "face+pin"
timezone = "Europe/Berlin"
state_dir = "state"
unlock_seconds = 2.5
[camera]
source = "rtsp://camera.example/porch"
rotate = 90
[lock]
driver = "panel"
[osdp]
port = "ttyS9"
key = "5a17c3e90b6d48f2a1ce3794d0865fb2"
[reader]
d0 = 23
d1 = 24
without_face = ["card"]
[mqtt]
host = "broker.example"
peers = []
[[webhook]]
url = "https://hub.example:8443/door"
secret = "0123456789abcdef"
events = ["deny"]
[web]
hostnames = ["door.example"]
"""
_ROSTER = b"""Members
Name;Card no.;Hours;Valid until;Notes
Ada;0042;Mon-Fri 08:00-18:00;31 Dec 2030;"a
b"
Bo;7;;2030-12-31;
"""


def generate_mutations(seed_input: bytes, input_count: int) -> Iterator[bytes]:
    """Yield `input_count` deterministic mutations of `seed_input`."""
    rng = random.Random(0)
    for _ in range(input_count):
        content = bytearray(seed_input)
        for _ in range(rng.choice((1, 1, 1, 2, 6))):
            offset, length = rng.randrange(len(content) + 1), rng.choice((0, 1, 1, 4, 20))
            source_offset = rng.randrange(len(seed_input))
            replacement = rng.choice(
                (
                    rng.choice(_MUTATION_TOKENS),
                    rng.randbytes(1),
                    seed_input[source_offset : source_offset + 12],
                    b"",
                )
            )
            content[offset : offset + length] = replacement * rng.choice(
                (1,) * 12 + (50, 900, 20_000)
            )
        yield bytes(content)


def _decode_stream(stream: bytes) -> None:
    for jpeg in split_jpegs(
        stream[offset : offset + 4096] for offset in range(0, len(stream), 4096)
    ):
        Frame(jpeg).make_thumbnail()
        Frame(jpeg).get_pixels()


def _build_targets(
    database: DoorDatabase,
) -> dict[str, tuple[bytes, Callable[[bytes], object], tuple]]:
    revocations.revoke_access(database, "a" * 16, None, "fuzz")
    synchronizer = RevocationSynchronizer(database, database.path.parent, ())
    jpeg = cv2.imencode(".jpg", np.arange(768, dtype=np.uint8).reshape(16, 16, 3))[1].tobytes()

    def write_and_read_roster(content: bytes) -> None:
        (roster_path := database.path.with_name("roster.csv")).write_bytes(content)
        parse_roster(roster_path.read_bytes())

    return {
        "config": (_CONFIG, parse_config, (ConfigError,)),
        "roster": (_ROSTER, write_and_read_roster, (RosterError,)),
        "MQTT command": (
            b'{"action": "HOLD", "time": 1000.5, "seconds": 60, "more": [1]}',
            lambda payload: CommandValidator(
                MqttConfig(host="b", remote_unlock=True), 0
            ).validate_command(payload, False, 1000),
            (CommandRejectedError,),
        ),
        "revocation list": (
            synchronizer.build_signed_list(),
            synchronizer.receive_revocation_list,
            (),
        ),
        "MJPEG stream": (2 * jpeg, _decode_stream, (FrameError,)),
        "schedule": (
            b"Mon-Fri 08:00-18:00, 7pm-9pm; Sat 22:00-02:00",
            lambda text: parse_schedule(text.decode(errors="replace")),
            (ScheduleError,),
        ),
        "time": (
            b"2030-12-31 18:00+01:00",
            lambda text: parse_timestamp(text.decode(errors="replace"), 2e9, None),
            (UsageError,),
        ),
    }


def run_fuzzer(
    targets: dict[str, tuple[bytes, Callable[[bytes], object], tuple]], input_count: int
) -> None:
    """Fuzz `targets`, which maps a name to (seed input, parser, expected errors)."""
    mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + HEADROOM_BYTES,) * 2)
    for name, (seed_input, parse, expected_errors) in targets.items():
        parse(seed_input)
        max_seconds = 0.0
        for content in generate_mutations(seed_input, input_count):
            start_time = time.process_time()
            with contextlib.suppress(*expected_errors):
                parse(content)
            max_seconds = max(max_seconds, time.process_time() - start_time)
            assert max_seconds < MAX_CPU_SECONDS, (
                f"{name} took {max_seconds:.1f} s on {content[:200]!r}"
            )
        print(f"{name}: {input_count} inputs, max {1000 * max_seconds:.0f} ms", flush=True)


def main(input_count: int) -> None:
    """Fuzz each of the door's parsers with `input_count` inputs."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory, DoorDatabase(Path(directory)) as database:
        run_fuzzer(_build_targets(database), input_count)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000)
