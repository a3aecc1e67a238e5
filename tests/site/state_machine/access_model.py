"""A reference model of access rights, which refers to doors and groups by id."""

import copy
from dataclasses import dataclass, field


@dataclass
class MemberModel:
    name: str
    card: str | None
    groups: frozenset | None = None  # group ids; None is unset
    doors: frozenset | None = None  # door ids; None is every door
    is_listed: bool = True
    is_expired: bool = False
    is_revoked: bool = False


@dataclass
class RuleModel:
    """A group, or a holiday that denies access today."""

    name: str
    doors: frozenset | None  # None is every door
    groups: frozenset | None = None  # of a holiday; None is every group

    def includes_door(self, door_id):
        return self.doors is None or door_id in self.doors


@dataclass
class AccessModel:
    members: list = field(default_factory=list)
    groups: dict = field(default_factory=dict)  # by id
    holidays: dict = field(default_factory=dict)  # by name
    blocked_cards: set = field(default_factory=set)
    has_had_groups: bool = False

    def copy_model(self):
        return copy.deepcopy(self)

    def get_granted_cards(self, door_id):
        """Return the name of the holder of each card that opens `door_id`."""
        return {
            member.card: member.name
            for member in self.members
            if member.card and member.card not in self.blocked_cards
            if self._has_access(member, door_id)
        }

    def is_door_referenced(self, door_id):
        rules = (*self.members, *self.groups.values(), *self.holidays.values())
        return any(door_id in (rule.doors or ()) for rule in rules)

    def revoke_member(self, member):
        member.is_revoked = True
        self.blocked_cards |= {member.card} - {None}

    def _has_access(self, member, door_id):
        if member.is_revoked or member.is_expired or not member.is_listed:
            return False
        if member.doors is not None and door_id not in member.doors:
            return False
        if member.groups is None:
            return not self.has_had_groups and not self._is_closed(None, door_id)
        return any(
            self.groups[group_id].includes_door(door_id) and not self._is_closed(group_id, door_id)
            for group_id in member.groups
        )

    def _is_closed(self, group_id, door_id):
        return any(
            holiday.includes_door(door_id)
            and (holiday.groups is None or group_id in holiday.groups)
            for holiday in self.holidays.values()
        )
