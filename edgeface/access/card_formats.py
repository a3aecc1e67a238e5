"""Wiegand card formats. A card's number is all of its data bits, facility code included."""

import re

# Data bits by frame length. 26 is H10301, 32 a serial number without parity, 34 one with parity,
# 35 HID Corporate 1000, and 37 H10302 or H10304.
_DATA_BITS = {26: 24, 32: 32, 34: 32, 35: 32, 37: 35}
MAX_CARD_NUMBER = 2 ** max(_DATA_BITS.values()) - 1


def encode_card_frame(card: str, frame_bits: int) -> str | None:
    """Return the frame for `card` as a bit string, or None if it overflows `frame_bits`."""
    data_bit_count = _DATA_BITS[frame_bits]
    if not re.fullmatch("[0-9]{1,32}", card) or int(card) >> data_bit_count:
        return None
    data = f"{int(card):0{data_bit_count}b}"
    if frame_bits == 32:
        return data
    if frame_bits == 35:
        # Each inner parity bit covers two of every three bits; the leading bit covers the frame.
        body = _compute_even_parity(data[0::3] + data[1::3]) + data
        body += _compute_odd_parity(body[0::3] + body[1::3])
        return _compute_odd_parity(body) + body
    half_bit_count = (data_bit_count + 1) // 2  # if odd, both halves include the middle bit
    return (
        _compute_even_parity(data[:half_bit_count])
        + data
        + _compute_odd_parity(data[-half_bit_count:])
    )


def decode_card_frame(bits: str, *, accept_n10002: bool = False) -> str | None:
    """Return the card number in `bits`, or None for an unknown format or a parity error.

    Honeywell N10002 is the 34-bit format with an even trailing parity bit. With `accept_n10002`
    both parities are valid, so a bit error in the second half of a 34-bit frame is undetected.
    """
    if (data_bit_count := _DATA_BITS.get(len(bits))) is None:
        return None
    data_offset = (len(bits) - data_bit_count + 1) // 2
    card = str(int(bits[data_offset : data_offset + data_bit_count], 2))
    checked_bit_count = 33 if accept_n10002 and len(bits) == 34 else len(bits)
    expected_bits = encode_card_frame(card, len(bits)) or ""
    return card if expected_bits.startswith(bits[:checked_bit_count]) else None


def is_card_frame_length(bit_count: int) -> bool:
    """Return whether a supported card format has frames of `bit_count` bits."""
    return bit_count in _DATA_BITS


def _compute_even_parity(bits: str) -> str:
    return str(bits.count("1") % 2)


def _compute_odd_parity(bits: str) -> str:
    return str(1 - bits.count("1") % 2)
