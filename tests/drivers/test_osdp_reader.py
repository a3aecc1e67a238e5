"""The OSDP reader, polled by libosdp's control panel over a pseudo-terminal."""

import os
import queue
from contextlib import closing
from types import SimpleNamespace

import osdp
import pytest
from osdp import commands

from edgeface.drivers.osdp_reader import OsdpReader
from tests.drivers.osdp_bus import PtyChannel
from tests.service.harness import wait_until

ADDRESS = 7
UNSUPPORTED_COMMANDS = [
    commands.Keyset(data=bytes(range(100, 116))),
    commands.Comset(address=ADDRESS, baud_rate=115200),
    commands.Comset(address=ADDRESS + 1, baud_rate=9600),
    commands.Output(control_code=osdp.OutputControlCode.TemporaryOn, timer_count=30),
    commands.LED(permanent=commands.PermanentLEDParams(on_color=osdp.LEDColor.Green, on_count=1)),
    commands.Buzzer(control_code=osdp.BuzzerControlCode.DefaultTone, on_count=2, rep_count=1),
    commands.Text(control_code=osdp.TextControlCode.PermanentNoWrap, data="WAIT"),
    commands.TDSet(year=2026, month=7, day=17, hour=12, minute=30, second=45),
    commands.Manufacturer(vendor_code=0x030201, data=b"\x01"),
    commands.BioRead(),
    commands.BioMatch(data=b"template"),
    commands.PivData(oid=b"\x5f\xc1\x02", element=7),
    commands.GenAuth(algorithm=0xA7, key=0x9E, data=b"challenge"),
    commands.CrAuth(algorithm=0xA7, key=0x9E, data=b"challenge"),
    commands.Status(type=osdp.StatusReportType.Input),
    commands.Status(type=osdp.StatusReportType.Output),
    commands.Status(type=osdp.StatusReportType.Reader),
]


@pytest.fixture(scope="module")
def link():
    """A reader and a panel with an established secure channel."""
    key, completions = os.urandom(16), queue.SimpleQueue()
    with (
        closing(PtyChannel()) as bus,
        closing(OsdpReader(os.ttyname(bus.slave), 9600, ADDRESS, key)) as reader,
    ):
        peripheral_info = osdp.PDInfo(ADDRESS, bus, key, "panel", [osdp.LibFlag.EnforceSecure])
        panel = osdp.ControlPanel([peripheral_info], osdp.LogLevel.Critical)
        panel.set_command_completion_handler(lambda *arguments: completions.put(arguments[-1]))

        def send_command(command):
            wait_until(lambda: panel.is_sc_active(ADDRESS) and not reader.fault_message)
            assert panel.submit_command(ADDRESS, command)
            return completions.get(timeout=30)

        panel.start()
        yield SimpleNamespace(key=key, reader=reader, panel=panel, send_command=send_command)
        panel.teardown()


@pytest.mark.parametrize("command", UNSUPPORTED_COMMANDS, ids=lambda value: type(value).__name__)
def test_unsupported_command_is_rejected_and_card_reads_continue(link, command):
    assert link.send_command(command) is osdp.CompletionStatus.Failed
    wait_until(lambda: link.panel.is_sc_active(ADDRESS) and not link.reader.fault_message)
    link.reader.send_bits("10" * 13)
    assert link.panel.get_event(ADDRESS, timeout=10).bits == 26


def test_local_status_query_reports_no_tamper_and_no_power_failure(link):
    query = commands.Status(type=osdp.StatusReportType.Local)
    assert link.send_command(query) is osdp.CompletionStatus.Ok
    event = link.panel.get_event(ADDRESS, timeout=10)
    assert (event.type, event.report) == (osdp.StatusReportType.Local, bytes(2))


def test_configured_key_opens_a_new_secure_channel_after_a_rejected_key_change(link):
    assert link.send_command(UNSUPPORTED_COMMANDS[0]) is osdp.CompletionStatus.Failed
    assert link.panel.disable_pd(ADDRESS)
    wait_until(lambda: not link.panel.is_sc_active(ADDRESS))
    wait_until(lambda: link.panel.set_scbk(ADDRESS, link.key))
    assert link.panel.enable_pd(ADDRESS)
    query = commands.Status(type=osdp.StatusReportType.Local)
    assert link.send_command(query) is osdp.CompletionStatus.Ok
    assert link.panel.get_event(ADDRESS, timeout=10).type is osdp.StatusReportType.Local
