"""One door's access rules: the settings in door.toml that affect access decisions."""

from dataclasses import dataclass
from typing import Literal

AccessMode = Literal["face", "face+card", "face+pin", "face+card-or-pin", "face+phone"]
CredentialKind = Literal["card", "pin"]
CREDENTIAL_KINDS: tuple[CredentialKind, ...] = ("card", "pin")


def get_credential_kinds(mode: str | None) -> tuple[CredentialKind, ...]:
    """Return the credential kinds named in `mode`, a door's access mode or an entry mode."""
    return tuple(kind for kind in CREDENTIAL_KINDS if kind in (mode or ""))


@dataclass(frozen=True)
class DoorRules:
    """A door's name, access mode and limits on failed attempts."""

    mode: AccessMode | None
    liveness_bypassed: bool = False
    wait_seconds: float = 15.0  # timeout between a face and its second factor, in either order
    max_failures: int = 5
    lockout_seconds: float = 300.0  # initial lockout duration; doubles with each further failure
    door: str | None = None  # `[door] name`; None matches any door
    has_reader: bool = False
    without_face: tuple[CredentialKind, ...] = ()  # kinds enabled for credential-only access
    phone_seconds: float = 300.0  # validity period of a phone arrival
    panel_bits: int | None = None  # Wiegand frame length, if an access panel controls the lock

    @property
    def needs_credential(self) -> bool:
        """Whether every face requires a card or PIN as a second factor."""
        return bool(get_credential_kinds(self.mode))

    @property
    def second_factor_kinds(self) -> tuple[CredentialKind, ...]:
        """The kinds accepted as a second factor, whether required by the mode or for step-up."""
        return get_credential_kinds(self.mode) or (CREDENTIAL_KINDS if self.has_reader else ())

    def get_mode_warning(self, *, checks_liveness: bool = True) -> str | None:
        """Return a warning about `mode`, or None. `checks_liveness`: the bundle supports PAD."""
        if self.mode is None:
            return (
                "all access is denied until a mode is configured: sudo edgeface setup --mode MODE"
            )
        if self.liveness_bypassed:
            return "liveness is bypassed, so a photo unlocks this fake lock"
        if self.mode == "face" and not checks_liveness:
            return (
                "this bundle cannot check liveness, so face-only access is denied: "
                "train with the deep recipe, or run sudo edgeface setup --mode face+card"
            )
        return None
