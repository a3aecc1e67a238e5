import re
import typing
from pathlib import Path

import pytest

from edgeface.config.file import ConfigError, load_config, parse_config
from edgeface.config.schema import Config
from edgeface.config.section import ConfigSection

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
OSDP_PANEL_TOML = '[lock]\ndriver = "panel"\n[osdp]\nport = "ttyS9"\n'


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("[door]\nunlock_second = 3", "did you mean 'unlock_seconds'"),
        ("[door]\nactive_low = true", r"belongs under \[lock\]"),
        ("[camra]", "did you mean 'camera'"),
        ('[door]\nmode = "faces"', "choose from 'face', 'face\\+card'"),
        ("[door]\nunlock_seconds = 600", "unlock_seconds: expected a number <= 60"),
        ("[door]\nunlock_seconds = nan", "unlock_seconds: expected a number"),
        ('[door]\ntimezone = "Berlin"', "like 'Europe/Berlin'"),
        ("[door]\nname = \u201cFront\u201d", "line 2.*straight quotes"),
        ('[door]\nname =\xa0"Front"', "line 2.*non-breaking"),
        ('[door]\nmode = "face+pin"', r"requires \[reader\]"),
        ("[camera]\nfps = 5", "add the missing line `source = ...`"),
        ('[lock]\ndriver = "relay"\npin = 17', "active_low"),
        ("[gpio]\ncontact = 4\nbuzzer = 4", "pin 4 is assigned to gpio.contact and gpio.buzzer"),
        ('[mqtt]\nhost = "b"\ntls = false\nca_file = "x"', "`ca_file` requires TLS"),
        ('[door]\nmode = "face+phone"\n[mqtt]\nhost = "b"', "arrivals = true"),
        ('[reader]\nd0 = 1\nd1 = 2\nwithout_face = ["face"]', "choose from 'card', 'pin'"),
        ('[reader]\nd0 = 1\nd1 = 2\nwithout_face = "card"', r'a list, like \["card"\]'),
        ('[[webhook]]\nurl = "http://hub.example/"\nsecret = "0123456789abcdef"', "requires TLS"),
        ('[webhook]\nurl = "https://hub.example/"', r"\[\[webhook\]\]"),
        ('[web]\nlisten = "0.0.0.0"', "requires TLS"),
        (OSDP_PANEL_TOML + 'key = "303132333435363738393a3b3c3d3e3f"', "unique to this site"),
        (OSDP_PANEL_TOML + f'key = "{"0" * 32}"', "unique to this site"),
        ('[lock]\ndriver = "hub"', r"requires \[mqtt\], or a \[\[webhook"),
        ("[camera]\nzone = [0, 0, 640, 480]\nsource = 0", "zone: expected a number <= 1"),
        ("[camera]\nzone = [0.8, 0, 0.2, 1]\nsource = 0", r"left < right.*got \[0.8, 0.0, 0.2"),
        ("[camera]\nzone = [0.2, 0.8]\nsource = 0", r"\[left, top, right, bottom\]"),
        ("[wiegand]\nd0 = 5\nd1 = 6", 'driver = "panel"'),
        ("a = " + "[\n" * 5000, "nested too deeply"),
        ("#\n" * 40_000, "the limit of 64 KB"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_error_includes_hint(text, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        parse_config(text.encode())


def test_defaults_disable_unlocking_and_listeners():
    config = parse_config(b'[mqtt]\nhost = "broker.example"')
    assert (config.door.mode, config.lock, config.web) == (None, None, None)
    assert config.mqtt.uses_tls
    assert not config.mqtt.remote_unlock
    assert not config.log.pictures


def test_config_with_bom_and_crlf_is_parsed(tmp_path):
    path = tmp_path / "door.toml"
    path.write_bytes('\ufeff[door]\r\nname = "Tür"\r\nstate_dir = "state"\r\n'.encode())
    config = load_config(path)
    assert (config.door.name, config.state_dir) == ("Tür", tmp_path / "state")


def test_recording_path_is_relative_to_config_file(tmp_path):
    config = parse_config(b'[camera]\nsource = "clip.mp4"', tmp_path / "door.toml")
    assert config.camera.source == str(tmp_path / "clip.mp4")


def test_every_setting_is_documented():
    documentation = (DOCS_DIRECTORY / "configuration.md").read_text()
    for name, annotation in typing.get_type_hints(Config).items():
        (section,) = (
            candidate
            for candidate in (annotation, *typing.get_args(annotation))
            if isinstance(candidate, type) and issubclass(candidate, ConfigSection)
        )
        section_text = re.search(
            rf"^## `\[+{name}\]+`(.*?)(?=^## |\Z)", documentation, re.S | re.M
        )[1]
        assert [key for key in section.__struct_fields__ if f"`{key}`" not in section_text] == []


@pytest.mark.parametrize(
    "page", ["configuration.md", "home-assistant.md", "integrations.md", "operating.md"]
)
def test_documented_examples_are_valid(page):
    examples = re.findall("```toml\n(.*?)```", (DOCS_DIRECTORY / page).read_text(), re.S)
    assert examples
    for example in examples:
        # The documentation has only a placeholder key, so that no site copies a real one.
        parse_config(example.replace("YOUR KEY", "9d3f1c07b2e8a4566f01d9c3e7ab5284").encode())
