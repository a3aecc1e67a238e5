"""Normalisation of names for comparison and search."""

import functools
import hashlib
import unicodedata

# Letters that have no Unicode decomposition into a base letter and a combining mark.
_ASCII_LETTERS = str.maketrans(
    {
        "ø": "o",
        "đ": "d",
        "ð": "d",
        "ł": "l",
        "ħ": "h",
        "\u0131": "i",
        "æ": "ae",
        "œ": "oe",
        "þ": "th",
    }
)
# Modifier letters that pass `isalnum` but are used as apostrophes.
_APOSTROPHES = "\u02b9\u02bb\u02bc\u02bd\u02be\u02bf"
_ASCII_PUNCTUATION = str.maketrans(
    "\u2018\u2019\u02bc\u201c\u201d\u2010\u2011\u2013\u2014", "'''\"\"----"
)


def normalize_name(name: str) -> str:
    """Normalise the whitespace, case and Unicode form of `name`.

    Person ids are derived from the result, so it must never change.
    """
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def normalize_punctuation(name: str) -> str:
    """Apply `normalize_name` to `name`; then replace typographic quotes and dashes with ASCII."""
    return normalize_name(name).translate(_ASCII_PUNCTUATION)


@functools.lru_cache(32_768)
def build_search_key(name: str) -> str:
    """Return the letters and digits of `name` without case or accents: O'Brien gives `obrien`."""
    letters = unicodedata.normalize("NFKD", name).casefold().translate(_ASCII_LETTERS)
    return "".join(char for char in letters if char.isalnum() and char not in _APOSTROPHES)


def matches_query(query: str, name: str) -> bool:
    """Return whether every word of `query` is in `name`. An empty query matches every name."""
    return all(
        build_search_key(word) in build_search_key(name) if build_search_key(word) else word in name
        for word in query.split()
    )


def derive_legacy_id(kind: str, name: str, salt: str = "") -> str:
    """Return the id of a door or group that release 0.2.0 knew only by `name`.

    `kind` is "doors" or "groups". A site and its doors derive the same id.
    """
    return hashlib.sha256(f"{kind}:{normalize_name(name)}{salt}".encode()).hexdigest()[:16]
