"""An OSDP bus on a pseudo-terminal. The panel uses the master, and the door opens the slave."""

import os

import osdp


class PtyChannel(osdp.Channel):
    def __init__(self):
        self.master, self.slave = os.openpty()
        os.set_blocking(self.master, False)

    def read(self, max_bytes):
        try:
            return os.read(self.master, max_bytes)
        except BlockingIOError:
            return b""

    def write(self, buf):
        return os.write(self.master, buf)

    def flush(self):
        pass

    def close(self):
        os.close(self.master)
        os.close(self.slave)
