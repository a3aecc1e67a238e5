"""The schema of door.toml, with validation across sections."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta

from edgeface.access.rules import AccessMode, CredentialKind, DoorRules
from edgeface.common.files import get_data_dir
from edgeface.config.camera import CameraConfig
from edgeface.config.integrations import MonitorConfig, MqttConfig, WebhookConfig
from edgeface.config.section import ConfigSection, Text
from edgeface.config.web import WebConfig

CardBits = Literal[26, 32, 34, 35, 37]
GpioPin = Annotated[int, Meta(ge=0, le=511)]

_WELL_KNOWN_OSDP_KEYS = (bytes(range(0x30, 0x40)), bytes(range(16)), bytes(range(1, 17)))


class DoorConfig(ConfigSection, frozen=True):
    """The [door] section: the door's name, access mode, time zone and unlock duration."""

    name: Annotated[str, Meta(min_length=1, max_length=100)] = "Door"
    mode: AccessMode | None = None  # None denies all access
    timezone: Text | None = None
    clock: Literal["network", "battery"] = "network"
    state_dir: Path | None = None
    unlock_seconds: Annotated[float, Meta(ge=0.1, le=60)] = 5.0
    phone_minutes: Annotated[float, Meta(ge=0.01, le=60)] = DoorRules.phone_seconds / 60

    def __post_init__(self) -> None:
        try:
            _ = self.zone_info
        except LookupError, ValueError, OSError:
            raise ValueError(
                f"unknown timezone {self.timezone!r}; use an IANA name like 'Europe/Berlin' "
                "(`timedatectl list-timezones` lists them)"
            ) from None

    @property
    def zone_info(self) -> ZoneInfo | None:
        """The configured time zone, or None for the system's zone, as in `datetime.astimezone`."""
        return None if self.timezone is None else ZoneInfo(self.timezone)


class LockConfig(ConfigSection, frozen=True):
    """The [lock] section: the lock driver, and a relay's GPIO `pin` and polarity."""

    driver: Literal["relay", "hub", "panel", "fake"]
    pin: GpioPin | None = None
    active_low: bool | None = None

    def __post_init__(self) -> None:
        # `active_low` has no default: incorrect polarity would keep the door unlocked.
        if self.driver == "relay" and (self.pin is None or self.active_low is None):
            raise ValueError(
                'driver = "relay" requires `pin` and `active_low`: true if a low level unlocks, '
                f"false if a high level does (got pin={self.pin}, active_low={self.active_low})"
            )


class GpioConfig(ConfigSection, frozen=True):
    """The [gpio] section: the pins of buttons, door position switch (`contact`) and outputs."""

    chip: Text = "auto"
    exit_button: GpioPin | None = None
    scan_button: GpioPin | None = None
    contact: GpioPin | None = None
    green_led: GpioPin | None = None
    red_led: GpioPin | None = None
    buzzer: GpioPin | None = None
    scan_seconds: Annotated[float, Meta(ge=1, le=120)] = 10.0
    held_open_seconds: Annotated[float, Meta(ge=0.1, le=86400)] = 30.0
    forced_alarm: bool | None = None

    @property
    def has_forced_alarm(self) -> bool:
        """The value of `forced_alarm`; by default true with an `exit_button`.

        Without a request-to-exit input, leaving by the handle is indistinguishable from a break-in.
        """
        return self.exit_button is not None if self.forced_alarm is None else self.forced_alarm


class ReaderConfig(ConfigSection, frozen=True):
    """The [reader] section: a Wiegand reader's data pins, and its lockout settings."""

    d0: GpioPin
    d1: GpioPin
    wait_seconds: Annotated[float, Meta(ge=1, le=60)] = DoorRules.wait_seconds
    max_failures: Annotated[int, Meta(ge=1, le=20)] = DoorRules.max_failures
    lockout_seconds: Annotated[float, Meta(ge=1, le=86400)] = DoorRules.lockout_seconds
    without_face: tuple[CredentialKind, ...] = ()
    n10002: bool = False


class WiegandConfig(ConfigSection, frozen=True):
    """The [wiegand] section: the data pins and card format for output to an access panel."""

    d0: GpioPin
    d1: GpioPin
    bits: CardBits = 26
    inverted: bool = True  # 5 V panels need an inverting transistor on each line


class OsdpConfig(ConfigSection, frozen=True):
    """The [osdp] section: the serial `port`, bus `address` and Secure Channel base `key`."""

    port: Text
    key: str
    address: Annotated[int, Meta(ge=0, le=126)] = 0
    baud: Literal[9600, 19200, 38400, 57600, 115200, 230400] = 9600
    bits: CardBits = 26

    def __post_init__(self) -> None:
        key = bytes.fromhex(self.key) if re.fullmatch("[0-9a-fA-F]{32}", self.key) else b""
        if len(set(key)) < 8 or key in _WELL_KNOWN_OSDP_KEYS:
            defect = (
                "is well known or has fewer than 8 distinct bytes"
                if key
                else "is not 32 hex digits"
            )
            raise ValueError(
                "key must be 32 random hex digits unique to this site; "
                "generate them with `openssl rand -hex 16` "
                f"(`key` has {len(self.key)} characters and {defect})"
            )


class LogConfig(ConfigSection, frozen=True):
    """The [log] section: audit log retention, and whether snapshots (`pictures`) are stored."""

    retention_days: Annotated[int, Meta(ge=1, le=3650)] = 90
    pictures: bool = False


class Config(ConfigSection, frozen=True):
    """The complete contents of door.toml."""

    door: DoorConfig = DoorConfig()
    camera: CameraConfig | None = None
    lock: LockConfig | None = None
    gpio: GpioConfig = GpioConfig()
    reader: ReaderConfig | None = None
    wiegand: WiegandConfig | None = None
    osdp: OsdpConfig | None = None
    mqtt: MqttConfig | None = None
    webhook: Annotated[tuple[WebhookConfig, ...], Meta(max_length=8)] = ()
    monitor: MonitorConfig | None = None
    web: WebConfig | None = None
    log: LogConfig = LogConfig()

    def __post_init__(self) -> None:
        if self.build_rules().needs_credential and self.reader is None:
            raise ValueError(f"mode {self.door.mode!r} requires [reader] with pins d0 and d1")
        if self.door.mode == "face+phone" and not (self.mqtt and self.mqtt.accepts_arrivals):
            raise ValueError(
                "mode 'face+phone' requires [mqtt] with `arrivals = true`, "
                f"got {'`arrivals = false`' if self.mqtt else 'no [mqtt] section'}"
            )
        if self.has_hub_lock and not (self.mqtt or self.has_unlock_webhook):
            raise ValueError(
                'driver = "hub" in [lock] requires [mqtt], or a [[webhook]] with "unlock" in '
                "`events`, to send unlocks to the hub; got neither"
            )
        if self.wiegand and self.osdp:
            raise ValueError("[wiegand] and [osdp] are mutually exclusive, got both; remove one")
        if self.has_panel and self.gpio.exit_button is not None:
            raise ValueError(
                f"[gpio] exit_button = {self.gpio.exit_button} is not allowed with a panel; "
                "wire the button to the panel, which drives the lock"
            )
        if (self.lock is not None and self.lock.driver == "panel") != self.has_panel:
            raise ValueError(
                'driver = "panel" in [lock] and a [wiegand] or [osdp] section require each other'
                f", got driver {self.lock.driver if self.lock else None!r} "
                f"{'with' if self.has_panel else 'without'} such a section"
            )
        pins = self.get_gpio_pins()
        for pin, use_count in Counter(pins.values()).items():
            if use_count > 1:
                setting_names = " and ".join(name for name in pins if pins[name] == pin)
                raise ValueError(
                    f"pin {pin} is assigned to {setting_names}; use a separate pin for each"
                )

    @property
    def has_panel(self) -> bool:
        """Whether an access control panel drives the lock, over Wiegand or OSDP."""
        return bool(self.wiegand or self.osdp)

    @property
    def has_hub_lock(self) -> bool:
        """Whether a hub drives the lock, in response to MQTT or webhook events."""
        return self.lock is not None and self.lock.driver == "hub"

    @property
    def has_real_lock(self) -> bool:
        """Whether a lock is configured, with a `driver` other than "fake"."""
        return self.lock is not None and self.lock.driver != "fake"

    @property
    def has_unlock_webhook(self) -> bool:
        """Whether any webhook receives unlock events."""
        return any("unlock" in webhook.events for webhook in self.webhook)

    def get_gpio_pins(self) -> dict[str, int]:
        """Return every configured GPIO pin by its setting name, such as "gpio.buzzer"."""
        names = ("exit_button", "scan_button", "contact", "green_led", "red_led", "buzzer")
        pins = {f"gpio.{name}": getattr(self.gpio, name) for name in names}
        if self.lock and self.lock.driver == "relay":
            pins["lock.pin"] = self.lock.pin
        for name, section in (("reader", self.reader), ("wiegand", self.wiegand)):
            if section:
                pins |= {f"{name}.d0": section.d0, f"{name}.d1": section.d1}
        return {name: pin for name, pin in pins.items() if pin is not None}

    def build_rules(self, *, liveness_bypassed: bool = False) -> DoorRules:
        """Return the access policy's parameters for this configuration and `liveness_bypassed`."""
        reader, panel = self.reader or ReaderConfig(d0=0, d1=1), self.wiegand or self.osdp
        return DoorRules(
            self.door.mode,
            liveness_bypassed,
            wait_seconds=reader.wait_seconds,
            max_failures=reader.max_failures,
            lockout_seconds=reader.lockout_seconds,
            door=self.door.name,
            has_reader=self.reader is not None,
            without_face=reader.without_face,
            phone_seconds=60 * self.door.phone_minutes,
            panel_bits=panel.bits if panel else None,
        )

    @property
    def state_dir(self) -> Path:
        """The configured state directory; by default "door" in the user's data directory."""
        return self.door.state_dir or get_data_dir() / "door"


# The default for `replay` and `run` without a door.toml; its lock driver is "fake".
SIMULATION_CONFIG = Config(
    door=DoorConfig(mode="face", clock="battery"), lock=LockConfig(driver="fake")
)
