"""The options that describe a member list's encoding, dates, headings and status values."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import get_args

from edgeface.common.errors import InvalidValueError
from edgeface.site import list_mapping
from edgeface.site.roster_columns import COLUMN_NAMES
from edgeface.storage.site.records import DateOrder, ListFormat


def add_list_format_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --encoding, --date-order, --column and --status-value to `parser`."""
    group = parser.add_argument_group("how member lists are read; saved for later runs")
    group.add_argument(
        "--encoding",
        type=_parse_encoding_argument,
        metavar="NAME",
        help="of a CSV file without a byte-order mark, such as windows-1252 (default: utf-8)",
    )
    group.add_argument(
        "--date-order", choices=get_args(DateOrder), help="of dates such as 03/04/2031"
    )
    group.add_argument(
        "--column",
        type=_parse_column_argument,
        action="append",
        metavar="HEADING=FIELD",
        help=f"may be repeated; FIELD is one of {', '.join(COLUMN_NAMES)}",
    )
    group.add_argument(
        "--status-value",
        type=_parse_status_argument,
        action="append",
        metavar="STATUS=MEANING",
        help="may be repeated; MEANING is active or inactive, as in Paused=inactive",
    )


def build_list_format(args: argparse.Namespace) -> ListFormat:
    """Return the values in `args` of the options added by `add_list_format_arguments`."""
    return ListFormat(
        args.encoding, args.date_order, dict(args.column or ()), dict(args.status_value or ())
    )


def _parse_encoding_argument(name: str) -> str:
    with _translate_errors():
        return list_mapping.validate_encoding(name)


def _parse_column_argument(text: str) -> tuple[str, str]:
    heading, _, field_name = text.rpartition("=")
    with _translate_errors():
        return list_mapping.build_column_item(heading, field_name)


def _parse_status_argument(text: str) -> tuple[str, bool]:
    status, _, meaning = text.rpartition("=")
    with _translate_errors():
        return list_mapping.build_status_item(status, meaning)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except InvalidValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
