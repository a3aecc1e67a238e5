"""The interface through which the policy reads door state, and an in-memory implementation."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol

from edgeface.access.access_list import AccessList
from edgeface.access.authorization import DoorConditions
from edgeface.access.credentials import Credential
from edgeface.access.effective_access import EffectiveAccess, select_groups
from edgeface.access.recognition_events import RecognitionEvent
from edgeface.access.rules import CredentialKind
from edgeface.common.names import normalize_name


class PolicyContext(Protocol):
    """The policy's data source. Queried for each decision, so revocations apply immediately."""

    def get_effective_access(self, person_id: str) -> EffectiveAccess | None:
        """Return the effective access of `person_id`, or None if it is not on the access list."""

    def find_credential_holders(self, credential: Credential) -> Sequence[EffectiveAccess]:
        """Return the effective access of each holder of `credential`."""

    def is_revoked_face(self, event: RecognitionEvent) -> bool:
        """Return whether `event.embedding` matches a revoked person's template."""

    def get_conditions(self) -> DoorConditions:
        """Return the door state, without the lockouts and rate limits that the policy tracks."""

    def get_failure_count(self, kind: CredentialKind) -> int:
        """Return the last saved count of failed credential-only attempts for `kind`."""

    def save_failure_count(self, kind: CredentialKind, count: int) -> None:
        """Persist `count`, the number of failed credential-only attempts for `kind`."""


class InMemoryPolicyContext:
    """A context backed by an access list alone, with no door database. Used for replays."""

    def __init__(self, access_list: AccessList, now: Callable[[], datetime | None]) -> None:
        groups = {normalize_name(group.name): group for group in access_list.groups}
        self.access_by_id = {
            member.id: EffectiveAccess(member, select_groups(groups, member), access_list.holidays)
            for member in access_list.members
        }
        self._get_current_time = now
        self._failure_counts: dict[CredentialKind, int] = {}

    def get_effective_access(self, person_id: str) -> EffectiveAccess | None:
        return self.access_by_id.get(person_id)

    def find_credential_holders(self, credential: Credential) -> Sequence[EffectiveAccess]:
        return [access for access in self.access_by_id.values() if credential.is_owned_by(access)]

    def is_revoked_face(self, event: RecognitionEvent) -> bool:
        return False

    def get_conditions(self) -> DoorConditions:
        return DoorConditions(self._get_current_time())

    def get_failure_count(self, kind: CredentialKind) -> int:
        return self._failure_counts.get(kind, 0)

    def save_failure_count(self, kind: CredentialKind, count: int) -> None:
        self._failure_counts[kind] = count
