"""Lookup and parsing of door.toml, with error messages that include a hint."""

import argparse
import os
import re
import sys
import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edgeface.common.errors import EdgefaceError
from edgeface.common.files import get_data_dir
from edgeface.config.schema import Config
from edgeface.config.section import ConfigSection

SYSTEM_CONFIG = Path("/etc/edgeface/door.toml")
SYSTEM_STATE_DIR = Path("/var/lib/edgeface")
MAX_CONFIG_BYTES = 64 * 1024
MAX_LINE_BYTES = 2000  # tomllib's time and memory are quadratic in a dotted key's length
_TOML_TYPE_DESCRIPTIONS = {
    "str": "a quoted string",
    "int": "an integer",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a [section]",
}


class ConfigError(EdgefaceError):
    """door.toml is unreadable or invalid, or lacks a required section."""

    code = "invalid_config"


def add_config_argument(parser: argparse.ArgumentParser) -> None:
    """Add the `--config FILE` option to `parser`."""
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"door configuration file (default {SYSTEM_CONFIG})",
    )


def find_config(explicit_path: Path | None = None) -> Path | None:
    """Return the path of door.toml, or None if there is none.

    The search order is `explicit_path`, `EDGEFACE_CONFIG`, the user's data directory and
    `SYSTEM_CONFIG`.
    """
    if explicit_path is not None:
        return explicit_path
    if environment_path := os.environ.get("EDGEFACE_CONFIG"):
        return Path(environment_path)
    for candidate in (get_data_dir() / "door.toml", SYSTEM_CONFIG):
        try:
            candidate.lstat()
        except FileNotFoundError, NotADirectoryError:
            continue
        except PermissionError:
            # Never skip an inaccessible `SYSTEM_CONFIG`: a revocation would then be written to a
            # database that the service does not read.
            if candidate != SYSTEM_CONFIG:
                continue
        return candidate
    return None


def load_config(explicit_path: Path | None = None) -> Config:
    """Load `explicit_path`, else door.toml, else the defaults. Raises `ConfigError`."""
    path = find_config(explicit_path)
    if path is None:
        return Config()
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        hint = "; run this with sudo" if isinstance(error, PermissionError) else ""
        raise ConfigError(f"cannot read {path}: {error.strerror}{hint}", path=path) from error
    config = parse_config(content, path)
    if config.door.state_dir is None and path.resolve() == SYSTEM_CONFIG.resolve():
        return replace(config, door=replace(config.door, state_dir=SYSTEM_STATE_DIR))
    return config


def parse_config(content: bytes, path: Path = SYSTEM_CONFIG) -> Config:
    """Parse and validate `content`, or raise `ConfigError`.

    `path` is used in error messages, and its directory is the base for relative paths.
    """
    base_directory = path.absolute().parent

    def decode_path(target_type: type, value: object) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise TypeError(
                f"expected a non-empty quoted path without null characters, got {value!r:.40}"
            )
        return base_directory / value

    try:
        table = _read_toml(content)
        _reject_unknown_keys(table, Config, "")
        config = msgspec.convert(table, Config, strict=False, dec_hook=decode_path)
        if (camera := config.camera) and camera.source_type == "recording":
            source = str(base_directory / str(camera.source))
            return replace(config, camera=replace(camera, source=source))
        return config
    except msgspec.ValidationError as error:
        raise ConfigError(f"{path}: {_format_validation_error(str(error))}", path=path) from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}", path=path) from None


def _read_toml(content: bytes) -> dict[str, Any]:
    longest_line_bytes = max(map(len, content.splitlines()), default=0)
    if len(content) > MAX_CONFIG_BYTES or longest_line_bytes > MAX_LINE_BYTES:
        raise ValueError(
            f"the file exceeds the limit of {MAX_CONFIG_BYTES >> 10} KB in total "
            f"or {MAX_LINE_BYTES} bytes per line: read {len(content)} bytes, "
            f"with a longest line of {longest_line_bytes} bytes"
        )
    try:
        text = content.decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"the file is not valid UTF-8 at byte {error.start}; save it as UTF-8"
        ) from None
    except RecursionError:
        raise ValueError(
            "arrays or tables are nested too deeply for the TOML parser's recursion limit "
            f"of {sys.getrecursionlimit()} stack frames"
        ) from None
    except tomllib.TOMLDecodeError as error:
        if "\xa0" in text:  # U+00A0 (non-breaking space) is common in text pasted from a web page
            raise ValueError(
                f"{error}. Replace the non-breaking spaces with ASCII spaces"
            ) from None
        raise ValueError(
            f"{error}. Each line must be a unique `[section]` or `key = value`; strings need "
            '"straight quotes", and true and false are lower case'
        ) from None


def _walk_annotation(annotation: object) -> Iterator[object]:
    """Yield `annotation` and, recursively, its type arguments."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _walk_annotation(argument)


def _find_section_type(annotation: object) -> type[ConfigSection] | None:
    return next(
        (
            candidate
            for candidate in _walk_annotation(annotation)
            if isinstance(candidate, type) and issubclass(candidate, ConfigSection)
        ),
        None,
    )


def _reject_unknown_keys(table: object, section: type[ConfigSection], section_name: str) -> None:
    if isinstance(table, list):
        for item in table:
            if isinstance(item, dict):
                _reject_unknown_keys(item, section, section_name)
    elif isinstance(table, dict):
        for key, value in table.items():
            if key not in section.__struct_fields__:
                description = (
                    f"key {key!r} in [{section_name}]"
                    if section_name
                    else f"section or key {key!r}"
                )
                raise ValueError(f"unknown {description}; {_suggest_config_key(key, section)}")
            if not section_name and (
                section_type := _find_section_type(typing.get_type_hints(section)[key])
            ):
                _reject_unknown_keys(value, section_type, key)


def _suggest_config_key(key: str, section: type[ConfigSection]) -> str:
    import difflib

    matching_sections = [
        f"[{name}]"
        for name, annotation in typing.get_type_hints(Config).items()
        if (section_type := _find_section_type(annotation))
        and key in section_type.__struct_fields__
    ]
    if close_matches := difflib.get_close_matches(key.lower(), section.__struct_fields__, 1, 0.7):
        return f"did you mean {close_matches[0]!r}?"
    if matching_sections:
        return f"it belongs under {' or '.join(matching_sections)}"
    return f"valid keys are {', '.join(section.__struct_fields__)}"


def _format_validation_error(message: str) -> str:
    """Rewrite the msgspec validation `message` in TOML terms, naming the section and key."""
    problem, separator, location = message.rpartition(" - at `$.")
    if not separator:
        return message
    section_name, _, key = re.sub(r"\[\d+\]|`", "", location).partition(".")
    section = _find_section_type(typing.get_type_hints(Config)[section_name])
    annotation = typing.get_type_hints(section).get(key)
    choices = [
        repr(choice)
        for nested_type in _walk_annotation(annotation)
        if typing.get_origin(nested_type) is typing.Literal
        for choice in typing.get_args(nested_type)
    ]
    if choices and problem.startswith("Expected `array`"):
        problem = f"expected a list, like [{choices[0]}]".replace("'", '"')
    elif choices:
        problem = f"choose from {', '.join(choices)}"
    elif missing_field_match := re.fullmatch("Object missing required field `(.*)`", problem):
        problem = f"add the missing line `{missing_field_match[1]} = ...`"
    elif section_name == "webhook" and problem.startswith("Expected `array`,"):
        problem = "write the heading as [[webhook]]"
    elif problem.startswith("Expected"):
        problem = re.sub("`(.*?)`", _describe_toml_types, "e" + problem[1:])
    return f"[{section_name}] {key}".rstrip() + f": {problem}"


def _describe_toml_types(type_match: re.Match[str]) -> str:
    return " or ".join(
        _TOML_TYPE_DESCRIPTIONS.get(type_name, type_name)
        for type_name in type_match[1].split(" | ")
        if type_name != "null"
    )
