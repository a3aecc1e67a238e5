"""The options that define a validity period: --from, and --until or --for."""

import argparse
import time
from datetime import tzinfo

from edgeface.access.timestamps import parse_duration, parse_timestamp
from edgeface.common.errors import UsageError


def add_period_arguments(
    parser: argparse.ArgumentParser, *, required: bool
) -> argparse._MutuallyExclusiveGroup:
    """Add the period options to `parser`; return the mutually exclusive --until/--for group.

    `required` makes one option of that group mandatory.
    """
    end_group = parser.add_mutually_exclusive_group(required=required)
    end_group.add_argument(
        "--until",
        metavar="WHEN",
        help="end time, such as '2030-12-31 18:00'; a date means the end of that day",
    )
    end_group.add_argument(
        "--for", dest="duration", metavar="SPAN", help="duration, such as 90m, 12h, 3d or 2w"
    )
    parser.add_argument("--from", dest="since", metavar="WHEN", help="start time (default: now)")
    return end_group


def parse_period_arguments(
    args: argparse.Namespace, zone: tzinfo | None
) -> tuple[float | None, float | None]:
    """Return the period's start and end as Unix timestamps; None for an unspecified bound.

    Dates are interpreted in `zone`, or in the local time zone if it is None.
    """
    now = time.time()
    start_time = None if args.since is None else parse_timestamp(args.since, now, zone)
    if args.until is not None:
        return start_time, parse_timestamp(args.until, now, zone, is_end=True)
    if args.duration is None:
        return start_time, None
    if (duration_seconds := parse_duration(args.duration)) is None:
        raise UsageError(
            f"--for must be a duration such as 90m, 12h, 3d or 2w, got {args.duration[:40]!r}"
        )
    return start_time, (start_time or now) + duration_seconds
