import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeface.access.card_formats import decode_card_frame, encode_card_frame

# By frame length: (parity bit position, covered positions, parity of their sum). 1-based.
PARITY_RULES = {
    26: [(1, range(2, 14), 0), (26, range(14, 26), 1)],
    32: [],
    34: [(1, range(2, 18), 0), (34, range(18, 34), 1)],
    35: [
        (2, [bit for start in range(3, 34, 3) for bit in (start, start + 1)], 0),
        (35, [bit for start in range(2, 33, 3) for bit in (start, start + 1)], 1),
        (1, range(2, 36), 1),
    ],
    37: [(1, range(2, 20), 0), (37, range(19, 37), 1)],
}


def test_26_bit_frame_is_parity_facility_code_number_parity():
    assert encode_card_frame(str(1 << 16 | 3), 26) == "1" + "00000001" + "0000000000000011" + "1"


@pytest.mark.parametrize("frame_bits", PARITY_RULES)
@settings(derandomize=True, database=None, max_examples=50, deadline=None)
@given(data=st.data())
def test_each_format_has_valid_parity_and_round_trips(frame_bits, data):
    data_bit_count = frame_bits - len(PARITY_RULES[frame_bits])
    card = str(data.draw(st.integers(0, 2**data_bit_count - 1)))
    bits = encode_card_frame(card, frame_bits)
    assert len(bits) == frame_bits
    for position, covered_positions, parity in PARITY_RULES[frame_bits]:
        assert sum(int(bits[bit - 1]) for bit in (position, *covered_positions)) % 2 == parity
    assert decode_card_frame(bits) == card
    assert encode_card_frame(str(2**data_bit_count), frame_bits) is None
