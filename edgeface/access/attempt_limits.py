"""Brute-force protection for cards and PINs: a lockout per person and a rate limit per reader.

Both limits are independent, so failed keypad attempts do not lock out face-only access. Failure
counts persist across a restart and the lockout timers restart, so a power cycle does not bypass
either limit.
"""

from collections import deque
from dataclasses import dataclass

from edgeface.access.credentials import Credential
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.policy_context import PolicyContext
from edgeface.access.rules import CredentialKind, DoorRules

MAX_LOCKOUT_SECONDS = 86_400.0
_MAX_DOUBLINGS = 4  # caps the exponential backoff of the rate limit, at 80 minutes by default
_DECAY_INTERVAL_LOCKOUTS = 24  # failure count decay interval, in units of `lockout_seconds`
# Cards get a higher limit than PINs, because admins swipe new cards to read their numbers.
_CARD_LIMIT_FACTOR = 4


@dataclass(slots=True)
class _FailureCount:
    secrets: tuple[str | None, str | None]  # a changed card or PIN resets the count
    count: int
    last_failure_time: float


class LockoutTracker:
    """Counts consecutive second-factor failures per person, with exponential backoff."""

    def __init__(self, rules: DoorRules, start_time: float) -> None:
        self._rules = rules
        self._start_time = start_time
        self._failures: dict[str, _FailureCount] = {}

    def is_locked_out(self, access: EffectiveAccess, time_seconds: float) -> bool:
        """Return whether `access.id` is locked out at `time_seconds`."""
        failures = self._get_failures(access)
        excess_count = failures.count - self._rules.max_failures
        lockout_seconds = min(
            self._rules.lockout_seconds * 2.0 ** min(excess_count, 20), MAX_LOCKOUT_SECONDS
        )
        return excess_count >= 0 and time_seconds < failures.last_failure_time + lockout_seconds

    def record_failure(self, access: EffectiveAccess, time_seconds: float) -> None:
        """Increment the failure count of `access.id`, for a wrong card or PIN at `time_seconds`."""
        failures = self._get_failures(access)
        failures.count += 1
        failures.last_failure_time = time_seconds

    def reset_failures(self, access: EffectiveAccess) -> None:
        """Set the failure count of `access.id` to 0."""
        self._get_failures(access).count = 0

    def _get_failures(self, access: EffectiveAccess) -> _FailureCount:
        failures, secrets = self._failures.get(access.id), (access.card, access.pin)
        if failures is None or failures.secrets != secrets:
            failures = _FailureCount(
                secrets, 0 if failures else access.failure_count, self._start_time
            )
            self._failures[access.id] = failures
        return failures


@dataclass(frozen=True, slots=True)
class AttemptCheckpoint:
    """The rate limiter's state before a failed attempt was counted."""

    failure_count: int
    last_failure_time: float


class AttemptRateLimiter:
    """Suspends credential-only access for one credential kind when its failure limit is reached.

    The failure count decays only with time. Resetting it on a valid credential would give an
    attacker more attempts.
    """

    def __init__(
        self, kind: CredentialKind, rules: DoorRules, context: PolicyContext, start_time: float
    ) -> None:
        self._kind = kind
        self._context = context
        self._max_failures = rules.max_failures * (_CARD_LIMIT_FACTOR if kind == "card" else 1)
        self._base_delay_seconds = rules.lockout_seconds
        self._failure_count: int | None = None  # loaded on first use
        self._last_failure_time = self._last_decay_time = start_time
        self._recent_cards: deque[str] = deque(maxlen=self._max_failures)

    def is_rate_limited(self, time_seconds: float) -> bool:
        """Return whether credential-only access is suspended at `time_seconds`."""
        excess_count = self._get_failure_count() - self._max_failures
        return (
            excess_count >= 0
            and time_seconds < self._last_failure_time + self._base_delay_seconds * 2**excess_count
        )

    def record_failure(self, credential: Credential) -> AttemptCheckpoint | None:
        """Count `credential` as a failure. Return a checkpoint, or None for a repeated card."""
        if credential.kind == "card":
            if credential.digits in self._recent_cards:
                return None
            self._recent_cards.append(credential.digits)
        checkpoint = AttemptCheckpoint(self._get_failure_count(), self._last_failure_time)
        self._last_failure_time = credential.time_seconds
        if checkpoint.failure_count == 0:
            self._last_decay_time = credential.time_seconds
        self._save_failure_count(
            min(checkpoint.failure_count + 1, self._max_failures + _MAX_DOUBLINGS)
        )
        return checkpoint

    def revert_failure(self, checkpoint: AttemptCheckpoint) -> None:
        """Restore `checkpoint`, because the counted attempt was a valid second factor."""
        self._last_failure_time = checkpoint.last_failure_time
        self._save_failure_count(min(checkpoint.failure_count, self._get_failure_count()))

    def decay_failure_count(self, time_seconds: float) -> None:
        """Subtract 1 from the failure count per decay interval elapsed by `time_seconds`."""
        interval_seconds = _DECAY_INTERVAL_LOCKOUTS * self._base_delay_seconds
        if (
            self._get_failure_count()
            and (
                elapsed_intervals := int((time_seconds - self._last_decay_time) // interval_seconds)
            )
            > 0
        ):
            self._last_decay_time += elapsed_intervals * interval_seconds
            self._save_failure_count(max(0, self._get_failure_count() - elapsed_intervals))

    def _get_failure_count(self) -> int:
        if self._failure_count is None:
            self._failure_count = min(
                self._context.get_failure_count(self._kind), self._max_failures + _MAX_DOUBLINGS
            )
        return self._failure_count

    def _save_failure_count(self, count: int) -> None:
        self._failure_count = count
        self._context.save_failure_count(self._kind, count)
