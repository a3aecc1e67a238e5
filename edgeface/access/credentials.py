"""A card number or PIN received from a reader."""

from dataclasses import dataclass

from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.passcodes import verify_passcode
from edgeface.access.rules import CredentialKind


@dataclass(frozen=True, slots=True, repr=False)
class Credential:
    """A credential presented at time `t`, in seconds. `repr` omits the fields, to hide a PIN."""

    time_seconds: float
    kind: CredentialKind
    digits: str

    def is_owned_by(self, access: EffectiveAccess) -> bool:
        """Return whether the credential matches `access.pin` or `access.card` (as a number)."""
        if self.kind == "pin":
            return access.pin is not None and verify_passcode(self.digits, access.pin)
        return any(card.lstrip("0") == self.digits.lstrip("0") for card in access.member.cards)
