"""Printing of URLs and their QR codes."""

import io
import sys

import segno

from edgeface.cli.common.output import print_text


def print_link(label: str, url: str, *, show_qr_code: bool = True) -> None:
    """Print `label` and `url`, and a QR code if `show_qr_code` is set and stdout is Unicode."""
    print_text(f"{label}: {url}")
    if show_qr_code and "utf" in (sys.stdout.encoding or "").lower():
        qr_code = io.StringIO()
        segno.make_qr(url).terminal(qr_code, border=2, compact=True)
        print(qr_code.getvalue(), end="")
    sys.stdout.flush()
