import ctypes
import re
import subprocess
import sys
import types

import pytest

from edgeface.common.files import get_resource_dir
from edgeface.config.schema import DoorConfig
from edgeface.service import clock
from tests.support import require_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="adjtimex requires Linux")
TIME_OK, TIME_ERROR = 0, 5


@pytest.mark.parametrize(
    ("state", "maxerror", "trusted"),
    [
        pytest.param(TIME_OK, 9_776, True, id="ntpd"),
        pytest.param(TIME_ERROR, 9_776, True, id="chrony without rtcsync"),
        pytest.param(TIME_ERROR, 16_000_000, False, id="after boot or manual setting"),
        pytest.param(-1, 0, False, id="system call denied"),
    ],
)
def test_clock_trust_follows_kernel_maxerror(monkeypatch, tmp_path, state, maxerror, trusted):
    def adjtimex(timex):
        # `modes`, padded to a long, then `offset`, `freq` and `maxerror`.
        longs = ctypes.cast(timex, ctypes.POINTER(ctypes.c_long))
        assert longs[0] == 0
        longs[3] = maxerror
        return state

    monkeypatch.setattr(clock, "SYNC_FLAG_PATH", tmp_path / "no-timesyncd")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: types.SimpleNamespace(adjtimex=adjtimex))
    assert clock.WallClock(DoorConfig()).is_trusted() == trusted


def test_systemd_sandbox_allows_reading_but_not_setting_clock():
    def expand_syscall_group(name):
        if not name.startswith("@"):
            return {name}
        output = subprocess.check_output(
            [require_program("systemd-analyze"), "syscall-filter", name]
        )
        return set().union(
            *map(expand_syscall_group, re.findall(r"(?m)^ +([@\w-]+)$", output.decode()))
        )

    unit, allowed_syscalls = (get_resource_dir("systemd") / "edgeface.service").read_text(), set()
    # Per systemd.exec(5), each line adds to the allowlist, or with ~ removes from it.
    for negation, names in re.findall(r"(?m)^SystemCallFilter=(~?)(.*)", unit):
        syscalls = set().union(*map(expand_syscall_group, names.split()))
        allowed_syscalls = allowed_syscalls - syscalls if negation else allowed_syscalls | syscalls
    assert allowed_syscalls & expand_syscall_group("@clock") == {
        "adjtimex",
        "clock_adjtime",
        "clock_adjtime64",
    }
    assert not re.search(r"(?m)^ProtectClock", unit)
    assert "\nCapabilityBoundingSet=\n" in unit
