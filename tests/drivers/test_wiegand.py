import time

import pytest

from edgeface.access.card_formats import encode_card_frame
from edgeface.access.credentials import Credential
from edgeface.drivers import wiegand
from edgeface.drivers.invalid_frames import InvalidFrameAggregator
from edgeface.drivers.lock import PanelLock
from edgeface.drivers.wiegand import InvalidWiegandFrame, WiegandDecoder, WiegandTransmitter


def invert_bits(bits):
    return "".join("10"[int(bit)] for bit in bits)


def decode_frame(bits, **options):
    decoder = WiegandDecoder(**options)
    for bit in bits:
        decoder.feed_bit(0.0, bit)
    return decoder.end_frame()


def decode_frames(*frames):
    decoder, timestamp, credentials = WiegandDecoder(), 0.0, []
    for frame in frames:
        for bit in frame:
            credentials.append(decoder.feed_bit(timestamp := timestamp + 0.002, bit))
        timestamp += 0.3
    return [
        (credential.kind, credential.digits)
        for credential in (*credentials, decoder.end_frame())
        if isinstance(credential, Credential)
    ]


@pytest.mark.parametrize("bit_count", [26, 34, 35, 37])
def test_card_frame_is_decoded_and_any_single_bit_error_is_rejected(bit_count):
    bits = encode_card_frame("0012345", bit_count)
    assert decode_frames(bits) == [("card", "12345")]
    for index in range(bit_count):
        assert decode_frames(bits[:index] + "10"[int(bits[index])] + bits[index + 1 :]) == []


@pytest.mark.parametrize(
    "encode_key",
    [lambda key_code: f"{key_code:04b}", lambda key_code: f"{15 - key_code:04b}{key_code:04b}"],
)
def test_star_key_clears_pin_and_hash_key_submits_it(encode_key):
    assert decode_frames(*map(encode_key, [9, 10, 0, 4, 2, 7, 11])) == [("pin", "0427")]


def test_32_bit_serial_number_without_parity_is_decoded():
    assert decode_frames(f"{0xDEADBEEF:032b}") == [("card", str(0xDEADBEEF))]


@pytest.mark.parametrize(
    ("bits", "expected_cause"),
    [
        *(
            (invert_bits(encode_card_frame("12345", bit_count)), "D0 and D1 are probably swapped")
            for bit_count in (26, 34, 35, 37)
        ),
        (invert_bits("0001"), "D0 and D1 are probably swapped"),
        (invert_bits("11100001"), "D0 and D1 are probably swapped"),
        ("1" + encode_card_frame("12345", 26)[1:-1] + "1", "26-bit frame: parity error"),
        ("01" * 24, "48-bit frame: unknown format"),
        ("1", "1-bit frame: unknown format"),
        ("0" * 19, "D1 may be disconnected"),
    ],
)
def test_invalid_frame_names_its_cause(bits, expected_cause):
    assert expected_cause in decode_frame(bits).cause


def test_n10002_frame_is_decoded_only_if_enabled():
    bits = "1" + f"{1:016b}" + f"{7:016b}" + "1"  # facility 1, card 7; both parities are even
    assert "`n10002 = true`" in decode_frame(bits).cause
    for valid_bits in (bits, encode_card_frame("65543", 34)):
        assert decode_frame(valid_bits, accept_n10002=True).digits == "65543"
    assert isinstance(decode_frame("0" + bits[1:], accept_n10002=True), InvalidWiegandFrame)
    assert "swapped" in decode_frame(invert_bits(bits), accept_n10002=True).cause


def test_invalid_frames_are_logged_once_a_minute_with_their_count():
    aggregator, reason_by_time = InvalidFrameAggregator(), {}
    for now in range(300):
        if now < 100:
            aggregator.add_frame(InvalidWiegandFrame("noise"))
        if entry := aggregator.pop_due_entry(now):
            reason_by_time[now] = entry.reason.removeprefix("Wiegand input ignored: ")
    assert reason_by_time == {
        0: "noise",
        60: "noise (the latest of 60 invalid frames)",
        120: "noise (the latest of 39 invalid frames)",
    }


class MockWiegandBus:
    """Two mock lines that record each bit and stall at each of `stalled_pulse_numbers`."""

    def __init__(self, stalled_pulse_numbers):
        self.bits, self.stalled_pulse_numbers = "", stalled_pulse_numbers

    def create_line(self, bit):
        bus = self

        class MockOutputLine:
            def set_active(self, active):
                if active:
                    bus.bits += bit
                    time.sleep(0.5 if len(bus.bits) in bus.stalled_pulse_numbers else 0)

        return MockOutputLine()


def test_mistimed_frame_is_sent_once_and_warns(monkeypatch):
    # Raise the timing limits, so that only the injected stalls exceed them on a loaded machine.
    monkeypatch.setattr(wiegand, "MAX_PULSE_SECONDS", 0.4)
    monkeypatch.setattr(wiegand, "MAX_BIT_INTERVAL_SECONDS", 5.0)
    monkeypatch.setattr(wiegand, "FRAME_GAP_SECONDS", 0.0)
    bus, frame = MockWiegandBus({5}), encode_card_frame("12345", 26)
    panel = PanelLock(WiegandTransmitter(bus.create_line("0"), bus.create_line("1")), 26)
    panel.unlock_door("12345")
    assert bus.bits == frame
    assert "may have missed the last card" in panel.error_message
    assert panel.fault_message is None
    panel.unlock_door("12345")
    assert (bus.bits, panel.error_message) == (2 * frame, None)
