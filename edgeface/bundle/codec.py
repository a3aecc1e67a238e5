"""Serialisation of typed values with NumPy arrays as JSON plus a binary block, without pickle."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

_NonNegativeInt32 = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_ALIGNMENT_BYTES = 8


class _ArrayRef(msgspec.Struct, forbid_unknown_fields=True):
    dtype: Literal["|b1", "|u1", "|i1", "<u2", "<i2", "<i4", "<i8", "<f2", "<f4", "<f8"]
    shape: Annotated[list[_NonNegativeInt32], msgspec.Meta(max_length=4)]
    offset: _NonNegativeInt32


def encode_value(value: object) -> tuple[bytes, bytes]:
    """Return the JSON encoding of `value`, and the binary block that its arrays refer to."""
    array_data = bytearray()

    def encode_array(array: Any) -> object:
        if isinstance(array, np.generic):
            return array.item()
        array_data.extend(bytes(-len(array_data) % _ALIGNMENT_BYTES))
        reference = _ArrayRef(array.dtype.str, list(array.shape), len(array_data))
        array_data.extend(array.tobytes())
        return reference

    return msgspec.json.encode(value, enc_hook=encode_array), bytes(array_data)


def decode_value[Value](encoded_json: bytes, array_data: bytes, value_type: type[Value]) -> Value:
    """Decode `encoded_json` and `array_data`, the output of `encode_value`, as `value_type`.

    Raise msgspec.DecodeError if the input is malformed.
    """

    def decode_array(_: type, raw_reference: object) -> object:
        reference = msgspec.convert(raw_reference, _ArrayRef)
        if math.prod(reference.shape) > len(array_data):
            raise ValueError(
                f"array shape {reference.shape} exceeds the {len(array_data)}-byte data block"
            )
        array = np.frombuffer(
            array_data, reference.dtype, math.prod(reference.shape), reference.offset
        )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"the array at offset {reference.offset} contains NaN or infinity")
        return array.reshape(reference.shape)

    return msgspec.json.decode(encoded_json, type=value_type, dec_hook=decode_array)


def compute_encoded_size(value: object) -> int:
    """Return the size of `value` in a bundle before compression, in bytes."""
    return sum(map(len, encode_value(value)))
