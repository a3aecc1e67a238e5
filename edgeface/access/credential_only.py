"""Decisions on credential-only access: a card or PIN without a face."""

from collections.abc import Sequence
from dataclasses import replace

from edgeface.access.authorization import DoorConditions, evaluate_access
from edgeface.access.credentials import Credential
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.rules import DoorRules, get_credential_kinds


def evaluate_credential(
    credential: Credential,
    holders: Sequence[EffectiveAccess],
    rules: DoorRules,
    conditions: DoorConditions,
) -> AccessDecision | None:
    """Return the decision if the mode of one of `holders` accepts `credential` alone, else None."""
    time_seconds, kind = credential.time_seconds, credential.kind
    # A reassigned card remains in its former holder's record, so prefer active `holders`.
    active_holders = [
        holder for holder in holders if holder.member.status == "active" and not holder.is_revoked
    ] or holders
    access = next(
        (holder for holder in active_holders if kind in get_credential_kinds(holder.member.mode)),
        None,
    )
    # Where the door requires a face, the card may still be this person's second factor.
    if access is None or (access.member.mode == "face-or-card" and kind not in rules.without_face):
        return None
    if len(active_holders) > 1:
        return AccessDecision(
            time_seconds, DecisionAction.DENY, DecisionReason.SHARED_CREDENTIAL, actor="reader"
        )
    # Evaluate only the presented kind: the holder's other credential must not authorise it.
    presented_access = access.restrict_access_to_mode(kind)
    if reason := evaluate_access(presented_access, rules, conditions):
        return AccessDecision(time_seconds, DecisionAction.DENY, reason, access.id, actor="reader")
    reason = DecisionReason.PIN if kind == "pin" else DecisionReason.CARD
    return AccessDecision(time_seconds, DecisionAction.UNLOCK, reason, access.id, actor="reader")


def build_denial(
    credential: Credential,
    holders: Sequence[EffectiveAccess],
    rules: DoorRules,
    conditions: DoorConditions,
) -> AccessDecision:
    """Return the denial for `credential` as a single factor. The denial never contains a PIN."""
    denial = AccessDecision(
        credential.time_seconds, DecisionAction.DENY, DecisionReason.NO_FACE, actor="reader"
    )
    if credential.kind == "card":
        if not holders:
            # At a door that accepts only PINs, this is a keypad that sends a PIN as a card frame.
            may_be_pin = {*rules.second_factor_kinds, *rules.without_face} == {"pin"}
            return replace(
                denial,
                reason=DecisionReason.UNKNOWN_CARD,
                unknown_card=None if may_be_pin else credential.digits,
            )
        return replace(denial, person=holders[0].id if len(holders) == 1 else None)
    if holders or "pin" not in rules.without_face:
        return denial
    is_rate_limited = "pin" in conditions.rate_limited_kinds
    return replace(
        denial,
        reason=DecisionReason.TOO_MANY_GUESSES if is_rate_limited else DecisionReason.WRONG_PIN,
    )
