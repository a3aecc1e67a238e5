"""Converts recognition events, credentials and requests into decisions, with no clock or I/O."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from edgeface.access import credential_only
from edgeface.access.attempt_limits import AttemptCheckpoint, AttemptRateLimiter, LockoutTracker
from edgeface.access.authorization import (
    DoorConditions,
    evaluate_access,
    get_door_denial_reason,
    get_second_factor_denial_reason,
)
from edgeface.access.credentials import Credential
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.policy_context import PolicyContext
from edgeface.access.recognition_events import (
    RECOGNIZED_RESULTS,
    STEP_UP_RESULTS,
    RecognitionEvent,
    RecognitionResult,
)
from edgeface.access.rules import DoorRules
from edgeface.access.unconfirmed_faces import UnconfirmedFaceStore

# These results discard the same person's entries in `UnconfirmedFaceStore`.
_INVALIDATING_RESULTS = (RecognitionResult.PHOTO, RecognitionResult.NOT_NEAREST)


@dataclass(frozen=True, slots=True)
class _PendingCredential:
    """A card or PIN that did not grant access alone, and awaits its holder's face."""

    credential: Credential
    denial: AccessDecision | None  # emitted on timeout; None if it was already emitted
    checkpoint: AttemptCheckpoint | None  # set if it was counted as a failed attempt


class AccessPolicy:
    """One door's decision state machine: pending factors, phone arrivals and failure counts.

    All times are seconds on the same clock as `start_time`. With `accepts_confirmations`, a
    decision that `handle_confirmation` can complete has a `confirmable_event_id`.
    """

    def __init__(
        self,
        rules: DoorRules,
        context: PolicyContext,
        start_time: float = 0.0,
        *,
        accepts_confirmations: bool = False,
    ) -> None:
        self._accepts_confirmations = accepts_confirmations
        self._rules = rules
        self._context = context
        # Faces that await a second factor, by person id.
        self._pending_faces: dict[str, RecognitionEvent] = {}
        self._pending_credential: _PendingCredential | None = None
        self._phone_arrival_times: dict[str, float] = {}
        self._unconfirmed_faces = UnconfirmedFaceStore()
        # The `visit_start_time` of each person's last unlock, by person id.
        self._unlocked_visit_times: dict[str, float] = {}
        self._lockouts = LockoutTracker(rules, start_time)
        self._rate_limiters = {
            kind: AttemptRateLimiter(kind, rules, context, start_time)
            for kind in rules.without_face
        }

    def handle_recognition(self, event: RecognitionEvent) -> list[AccessDecision]:
        """Return the denials for expired pending factors, followed by the decisions for `event`."""
        time_seconds, result = event.time_seconds, event.result
        decisions = self.expire_pending_factors(time_seconds)
        if result is RecognitionResult.MOVE:
            return [
                *decisions,
                _build_face_decision(event, time_seconds, DecisionAction.PROMPT, result),
            ]
        if result in _INVALIDATING_RESULTS:
            self._unconfirmed_faces.discard_person(event.person)
        if result is RecognitionResult.NOT_NEAREST and self._has_unlocked_for_presentation(event):
            return decisions
        if result not in RECOGNIZED_RESULTS or event.person is None:
            return [
                *decisions,
                _build_face_decision(event, time_seconds, DecisionAction.DENY, result),
            ]
        return [
            *decisions,
            _build_face_decision(event, time_seconds, DecisionAction.SEEN, result),
            *self._evaluate_face(event),
        ]

    def handle_credential(self, credential: Credential) -> list[AccessDecision]:
        """Return the decisions for `credential`, as a second factor or as the only factor."""
        time_seconds = credential.time_seconds
        decisions = (
            self.expire_pending_factors(time_seconds)
            + self._discard_pending_credential(time_seconds)
            + self._deny_unauthorized_faces(time_seconds)
        )
        if unlock_decision := self._match_second_factor(credential, time_seconds):
            return [*decisions, unlock_decision]
        conditions = self.get_conditions(time_seconds)
        rate_limiter = (
            None
            if credential.kind in conditions.rate_limited_kinds
            else self._rate_limiters.get(credential.kind)
        )
        # Look up a PIN only if the attempt can be counted; otherwise the result is a PIN oracle.
        holders = (
            self._context.find_credential_holders(credential)
            if rate_limiter or credential.kind == "card"
            else ()
        )
        if decision := credential_only.evaluate_credential(
            credential, holders, self._rules, conditions
        ):
            return [*decisions, decision]
        denial = credential_only.build_denial(credential, holders, self._rules, conditions)
        is_failed_attempt = credential.kind == "pin" or not holders
        checkpoint = (
            rate_limiter.record_failure(credential) if rate_limiter and is_failed_attempt else None
        )
        if self._pending_faces:
            decisions += self._record_second_factor_failures(time_seconds, denial.unknown_card)
        elif self._rules.needs_credential:
            self._pending_credential = _PendingCredential(credential, denial, checkpoint)
        else:
            self._pending_credential = _PendingCredential(credential, None, checkpoint)
            decisions.append(denial)
        if rate_limiter and checkpoint and rate_limiter.is_rate_limited(time_seconds):
            decisions.append(
                AccessDecision(
                    time_seconds,
                    DecisionAction.ALARM,
                    DecisionReason.TOO_MANY_GUESSES,
                    actor="reader",
                )
            )
        return decisions

    def handle_phone_arrival(
        self, time_seconds: float, person_id: str, actor: str
    ) -> list[AccessDecision]:
        """Record a phone arrival of `person_id`, valid for faces seen after `time_seconds`.

        It also completes an unconfirmed face of that person from the last `wait_seconds`.
        """
        self._phone_arrival_times[person_id] = time_seconds
        arrival = AccessDecision(
            time_seconds,
            DecisionAction.ARRIVE,
            DecisionReason.PHONE_ARRIVED,
            person_id,
            actor=actor,
        )
        face = self._unconfirmed_faces.find_latest_face(person_id)
        if face is None or time_seconds > face.time_seconds + self._rules.wait_seconds:
            return [arrival]
        return [
            arrival,
            self._evaluate_confirmed_face(face, time_seconds, DecisionReason.FACE_AND_PHONE, actor),
        ]

    def handle_confirmation(self, time_seconds: float, event_id: str, actor: str) -> AccessDecision:
        """Return the decision for the confirmation of `event_id` by `actor`.

        The person's access is evaluated again at `time_seconds`. `event_id` is consumed either way.
        """
        face = self._unconfirmed_faces.pop_face(event_id, time_seconds)
        if face is None:
            return AccessDecision(
                time_seconds, DecisionAction.DENY, DecisionReason.INVALID_CONFIRMATION, actor=actor
            )
        return self._evaluate_confirmed_face(
            face, time_seconds, DecisionReason.FACE_AND_CONFIRMATION, actor
        )

    def record_failed_unlock(self, decision: AccessDecision) -> None:
        """Clear the unlock recorded for `decision.person`, so that the same track can retry."""
        self._unlocked_visit_times.pop(decision.person or "", None)

    def handle_unlock_request(
        self, time_seconds: float, actor: str, seconds: float | None = None
    ) -> AccessDecision:
        """Return the decision for an unlock request by `actor`; timed if `seconds` is set."""
        if door_reason := get_door_denial_reason(self._rules, self._context.get_conditions()):
            return AccessDecision(time_seconds, DecisionAction.DENY, door_reason, actor=actor)
        if self._rules.panel_bits:
            reason = (
                DecisionReason.NO_PANEL_CARD
                if seconds is None
                else DecisionReason.PANEL_CANNOT_HOLD
            )
            return AccessDecision(time_seconds, DecisionAction.DENY, reason, actor=actor)
        reason = DecisionReason.REQUESTED if seconds is None else DecisionReason.HOLD
        return AccessDecision(
            time_seconds, DecisionAction.UNLOCK, reason, actor=actor, unlock_seconds=seconds
        )

    def expire_pending_factors(self, time_seconds: float) -> list[AccessDecision]:
        """Deny each face, card or PIN whose other factor was not received by `time_seconds`."""
        timeout_seconds, decisions = self._rules.wait_seconds, []
        for person_id, event in list(self._pending_faces.items()):
            if time_seconds > (deadline := event.time_seconds + timeout_seconds):
                del self._pending_faces[person_id]
                denial = _build_face_decision(
                    event, deadline, DecisionAction.DENY, DecisionReason.NO_SECOND_FACTOR
                )
                detail = str(event.result) if event.result in STEP_UP_RESULTS else None
                decisions.append(replace(denial, detail=detail))
        if self._pending_credential is not None and time_seconds > (
            deadline := self._pending_credential.credential.time_seconds + timeout_seconds
        ):
            decisions += self._discard_pending_credential(deadline)
        return decisions

    def decay_failure_counts(self, time_seconds: float) -> None:
        """Decay the rate limiters' failure counts as of `time_seconds`. Call periodically."""
        for rate_limiter in self._rate_limiters.values():
            rate_limiter.decay_failure_count(time_seconds)

    def get_conditions(
        self, time_seconds: float, access_records: Iterable[EffectiveAccess] = ()
    ) -> DoorConditions:
        """Return the door state, with the rate limits and the lockouts among `access_records`."""
        return replace(
            self._context.get_conditions(),
            locked_out_ids=frozenset(
                access.id
                for access in access_records
                if self._lockouts.is_locked_out(access, time_seconds)
            ),
            rate_limited_kinds=frozenset(
                kind
                for kind, rate_limiter in self._rate_limiters.items()
                if rate_limiter.is_rate_limited(time_seconds)
            ),
        )

    def _evaluate_face(self, event: RecognitionEvent) -> list[AccessDecision]:
        time_seconds, rules = event.time_seconds, self._rules
        access = self._authorize_face(event, time_seconds)
        if isinstance(access, DecisionReason):
            return [_build_face_decision(event, time_seconds, DecisionAction.DENY, access)]
        if access.member.mode != "face":  # credential-only entry: the face is ignored
            return [
                _build_face_decision(
                    event, time_seconds, DecisionAction.PROMPT, DecisionReason.SECOND_FACTOR
                )
            ]
        step_up_reason = self._get_second_factor_reason(event, access)
        has_unlocked = self._has_unlocked_for_presentation(event)
        # A second unlock with the same `visit_start_time` requires a card or PIN.
        if has_unlocked and not (step_up_reason and rules.second_factor_kinds):
            return []
        is_inconclusive = event.result is RecognitionResult.LIVENESS_IN_DOUBT
        if step_up_reason is None:
            has_used_phone = rules.mode == "face+phone" or is_inconclusive
            reason = DecisionReason.FACE_AND_PHONE if has_used_phone else event.result
            is_bypassed = reason is RecognitionResult.UNCHECKED
            return [
                self._grant_access(
                    access, event, time_seconds, DecisionReason.BYPASSED if is_bypassed else reason
                )
            ]
        decisions = self._request_credential(event, access, step_up_reason)
        # If a card or PIN was pending, `decisions` ends with an unlock or a denial, not a prompt.
        is_waiting = bool(decisions) and decisions[-1].reason in (
            DecisionReason.SECOND_FACTOR,
            step_up_reason,
        )
        if is_inconclusive and is_waiting and not has_unlocked and not rules.needs_credential:
            event_id = self._unconfirmed_faces.add_face(event)
            if self._accepts_confirmations:
                decisions[-1] = replace(decisions[-1], confirmable_event_id=event_id)
        return decisions

    def _has_unlocked_for_presentation(self, event: RecognitionEvent) -> bool:
        unlocked_visit_time = self._unlocked_visit_times.get(event.person or "")
        return unlocked_visit_time is not None and unlocked_visit_time == event.visit_start_time

    def _evaluate_confirmed_face(
        self, face: RecognitionEvent, time_seconds: float, reason: DecisionReason, actor: str
    ) -> AccessDecision:
        """Grant access to the unconfirmed `face` for `reason`, if authorised at `time_seconds`."""
        self._unconfirmed_faces.discard_person(face.person)
        access = self._authorize_face(face, time_seconds)
        if isinstance(access, DecisionReason):
            decision = _build_face_decision(face, time_seconds, DecisionAction.DENY, access)
        elif access.member.mode != "face":  # changed to credential-only entry after `face`
            decision = _build_face_decision(
                face, time_seconds, DecisionAction.DENY, DecisionReason.NO_SECOND_FACTOR
            )
        else:
            decision = self._grant_access(access, face, time_seconds, reason)
        return replace(decision, actor=actor)

    def _request_credential(
        self,
        event: RecognitionEvent,
        access: EffectiveAccess,
        step_up_reason: DecisionReason | RecognitionResult,
    ) -> list[AccessDecision]:
        """Match `event` with a pending card or PIN, or prompt for one; deny if none is usable."""
        time_seconds, rules = event.time_seconds, self._rules
        if denial_reason := get_second_factor_denial_reason(
            access, rules, self.get_conditions(time_seconds, [access])
        ):
            if denial_reason is DecisionReason.LOCKED_OUT:
                return [
                    _build_face_decision(event, time_seconds, DecisionAction.DENY, denial_reason)
                ]
            detail = None if denial_reason is DecisionReason.NO_READER else str(denial_reason)
            return [
                replace(
                    _build_face_decision(event, time_seconds, DecisionAction.DENY, step_up_reason),
                    detail=detail,
                )
            ]
        self._pending_faces[access.id] = event
        pending, self._pending_credential = self._pending_credential, None
        if pending is None:
            return [
                _build_face_decision(
                    event, time_seconds, DecisionAction.PROMPT, DecisionReason.SECOND_FACTOR
                )
            ]
        decisions = self._deny_unauthorized_faces(time_seconds)
        if unlock_decision := self._match_second_factor(pending.credential, time_seconds):
            if pending.checkpoint:
                self._rate_limiters[pending.credential.kind].revert_failure(pending.checkpoint)
            return [*decisions, unlock_decision]
        return decisions + self._record_second_factor_failures(
            time_seconds, pending.denial.unknown_card if pending.denial else None
        )

    def _get_second_factor_reason(
        self, event: RecognitionEvent, access: EffectiveAccess
    ) -> DecisionReason | RecognitionResult | None:
        """Return the reason that `event` requires a second factor, or None if it does not."""
        if self._rules.needs_credential:
            return DecisionReason.NO_SECOND_FACTOR
        seconds_since_arrival = event.time_seconds - self._phone_arrival_times.get(
            access.id, -math.inf
        )
        has_phone = seconds_since_arrival <= self._rules.phone_seconds
        if event.result is RecognitionResult.LIVENESS_IN_DOUBT and has_phone:
            return None
        if event.result in STEP_UP_RESULTS:
            return event.result
        return None if has_phone or self._rules.mode == "face" else DecisionReason.NO_PHONE

    def _authorize_face(
        self, event: RecognitionEvent, time_seconds: float
    ) -> EffectiveAccess | DecisionReason:
        """Return the effective access of `event.person` if authorised, else the denial reason."""
        access = self._context.get_effective_access(event.person or "")
        if access and access.member.mode == "face-or-card":
            access = access.restrict_access_to_mode("face")
        conditions = replace(
            self.get_conditions(time_seconds, [access] if access else []),
            checks_liveness=event.result is not RecognitionResult.UNCHECKED,
        )
        if reason := evaluate_access(access, self._rules, conditions):
            return reason
        assert access is not None
        return DecisionReason.REVOKED_FACE if self._context.is_revoked_face(event) else access

    def _deny_unauthorized_faces(self, time_seconds: float) -> list[AccessDecision]:
        """Deny each pending face that is unauthorised or locked out at `time_seconds`."""
        decisions = []
        for person_id, event in list(self._pending_faces.items()):
            access = self._authorize_face(event, time_seconds)
            reason = (
                access
                if isinstance(access, DecisionReason)
                else get_second_factor_denial_reason(
                    access, self._rules, self.get_conditions(time_seconds, [access])
                )
            )
            if reason:
                del self._pending_faces[person_id]
                decisions.append(
                    _build_face_decision(event, time_seconds, DecisionAction.DENY, reason)
                )
        return decisions

    def _list_pending_faces(self) -> list[tuple[RecognitionEvent, EffectiveAccess]]:
        pairs = (
            (event, self._context.get_effective_access(person_id))
            for person_id, event in self._pending_faces.items()
        )
        return [(event, access) for event, access in pairs if access]

    def _match_second_factor(
        self, credential: Credential, time_seconds: float
    ) -> AccessDecision | None:
        """Grant access if `credential` is the second factor of a pending face."""
        if credential.kind in self._rules.second_factor_kinds:
            for event, access in self._list_pending_faces():
                if credential.is_owned_by(access) and not self._is_blocked_card(credential):
                    is_pin = credential.kind == "pin"
                    reason = DecisionReason.FACE_AND_PIN if is_pin else DecisionReason.FACE_AND_CARD
                    return self._grant_access(access, event, time_seconds, reason)
        return None

    def _is_blocked_card(self, credential: Credential) -> bool:
        """Return whether `credential`, which is assigned to a member, is a blocked card.

        The block of an erased holder's card is applied only by `find_credential_holders`.
        """
        return credential.kind == "card" and not self._context.find_credential_holders(credential)

    def _grant_access(
        self,
        access: EffectiveAccess,
        event: RecognitionEvent,
        time_seconds: float,
        reason: DecisionReason | RecognitionResult,
    ) -> AccessDecision:
        self._pending_faces.pop(access.id, None)
        self._lockouts.reset_failures(access)
        self._unconfirmed_faces.discard_person(access.id)
        if event.visit_start_time is not None:
            self._unlocked_visit_times[access.id] = event.visit_start_time
        decision = _build_face_decision(event, time_seconds, DecisionAction.UNLOCK, reason)
        if not event.unjudged_cues:
            return decision
        return replace(decision, detail=f"liveness not judged: {', '.join(event.unjudged_cues)}")

    def _record_second_factor_failures(
        self, time_seconds: float, unknown_card: str | None
    ) -> list[AccessDecision]:
        decisions = []
        for event, access in self._list_pending_faces():
            self._lockouts.record_failure(access, time_seconds)
            denial = _build_face_decision(
                event, time_seconds, DecisionAction.DENY, DecisionReason.WRONG_SECOND_FACTOR
            )
            decisions.append(replace(denial, unknown_card=unknown_card))
            if self._lockouts.is_locked_out(access, time_seconds):
                decisions.append(
                    _build_face_decision(
                        event, time_seconds, DecisionAction.ALARM, DecisionReason.LOCKED_OUT
                    )
                )
        return decisions

    def _discard_pending_credential(self, time_seconds: float) -> list[AccessDecision]:
        pending, self._pending_credential = self._pending_credential, None
        return (
            [replace(pending.denial, time_seconds=time_seconds)]
            if pending and pending.denial
            else []
        )


def _build_face_decision(
    event: RecognitionEvent,
    time_seconds: float,
    action: DecisionAction,
    reason: DecisionReason | RecognitionResult,
) -> AccessDecision:
    candidate_id = None if event.person else event.closest_candidate_id
    return AccessDecision(
        time_seconds, action, reason, event.person, event.score, closest_candidate_id=candidate_id
    )
