"""Runs the `edgeface` command line with `capture_fake_usb` in place of the USB camera driver."""

import sys

from edgeface.cli.main import main
from edgeface.drivers import capture
from tests.service.harness import capture_fake_usb

if __name__ == "__main__":
    capture.capture_usb_frames = capture_fake_usb
    sys.exit(main(sys.argv[1:]))
