"""The embedder's selected frequencies and channel counts, stored in its ONNX `doc_string`."""

import msgspec

FEATURE_MAP_SIDE = 7
FREQUENCY_COUNT = FEATURE_MAP_SIDE**2
_DOC_STRING_TAG = b"\x32"  # protobuf field 6 of ModelProto, length-delimited
_HEADER_BYTES = 3  # the tag and a two-byte varint


class EmbedderSelection(msgspec.Struct, frozen=True):
    """The DCT frequencies and convolution channels that an embedder uses."""

    # Indices of the last feature map's DCT: vertical * FEATURE_MAP_SIDE + horizontal frequency.
    frequencies: tuple[int, ...]
    channel_counts: tuple[int, ...]  # output channel count of each convolution


def encode_selection(selection: EmbedderSelection) -> bytes:
    """Return a prefix for an ONNX file that sets its `doc_string` to `selection`, as JSON."""
    content = msgspec.json.encode(selection)
    high_bits, low_bits = divmod(len(content), 128)
    return _DOC_STRING_TAG + bytes([128 | low_bits, high_bits]) + content


def decode_selection(graph: bytes) -> EmbedderSelection | None:
    """Return the selection at the start of `graph`, or None if it has none. Needs no `onnx`."""
    if len(graph) < _HEADER_BYTES or not graph.startswith(_DOC_STRING_TAG):
        return None
    end = _HEADER_BYTES + graph[1] % 128 + graph[2] * 128
    try:
        return msgspec.json.decode(graph[_HEADER_BYTES:end], type=EmbedderSelection)
    except msgspec.DecodeError, UnicodeError:
        return None
