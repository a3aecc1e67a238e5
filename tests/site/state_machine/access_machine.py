"""Random changes to the cards, member lists, groups and doors of a site, and restores of both.

Members enter by card, so no step trains. `CheckedSite` asserts invariants.
"""

import itertools
import shutil

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from edgeface.site import doors
from edgeface.site.site_discovery import open_site
from tests.site.door_queries import parse_records, present_credential, set_configured_name
from tests.site.in_process_doors import CARD_READER
from tests.site.state_machine.access_model import MemberModel, RuleModel
from tests.site.state_machine.checked_site import CheckedSite, DoorModel
from tests.site.state_machine.command_runner import is_online, set_online

MEMBER_NAMES = ("Ada", "Boris", "Chen", "Dagny", "Emeka", "Farouk", "Gwyn", "Hiroshi")
DOOR_NAMES = ("front", "back", "shop")  # a small pool forces name reuse
GROUP_NAMES = ("Makers", "Staff", "Guests")
indices = st.integers(0, 11)
selections = st.none() | st.frozensets(indices, min_size=1, max_size=2)


def select_item(items, index):
    return list(items)[index % len(items)]


def select_ids(names_by_id, selection):
    """Return the ids that `selection` indexes (None: all), and the command-line value for them."""
    if selection is None or not names_by_id:
        return None, "all"
    ids = frozenset(select_item(names_by_id, index) for index in selection)
    return ids, ",".join(names_by_id[key] for key in ids)


class AccessStateMachine(RuleBasedStateMachine):
    def __init__(self, runner, new_door):
        super().__init__()
        self.runner, self.new_door, self.site = runner, new_door, CheckedSite(runner)
        self.model, self.doors, self.ids = self.site.model, self.site.doors, itertools.count(1)
        self.site_backup = None

    def select_doors(self, selection):
        return select_ids({door.id: door.name for door in self.doors}, selection)

    def select_groups(self, selection):
        return select_ids({key: group.name for key, group in self.model.groups.items()}, selection)

    def list_free_door_names(self, door):
        """Return the names that no other door has, or will have at its next connection."""
        other_doors = [other for other in self.doors if other is not door]
        used_names = {other.name for other in other_doors} | {
            other.configured_name
            for other in other_doors
            if other.configured_name != other.reported_name
        }
        return [name for name in DOOR_NAMES if name not in used_names]

    def issue_card(self):
        self.site.issued_cards.append(str(1000 + next(self.ids)))
        return self.site.issued_cards[-1]

    def connect_new_door(self, address, name):
        directory_name = f"{self.runner.directory.name}/{address}"
        harness = self.new_door(directory_name, door={"name": name}, reader=CARD_READER)
        self.doors.append(DoorModel(harness, next(self.ids), name, name, name))
        doors.add_door(open_site(self.site.photo_directory, "test"), address)

    def run_door_command(self, door, *argv):
        status, output = self.runner.run_command(*argv, door=door.harness)
        assert status == 0, output

    @initialize(selection=selections)
    def initialize_site(self, selection):
        for address, name in zip(("pi1", "pi2"), DOOR_NAMES, strict=False):
            self.connect_new_door(address, name)
        self.deploy_site()
        for _ in range(3):
            self.add_member(None)
        self.set_group(0, selection, has_everyone=True)
        self.back_up_site()

    @invariant()
    def check_doors(self):
        self.site.check_doors()

    @rule()
    def deploy_site(self):
        self.site.apply_change("deploy", has_dry_run=False)

    # Members and cards.

    @precondition(lambda self: len(self.model.members) < len(MEMBER_NAMES))
    @rule(previous_holder=st.none() | indices)
    def add_member(self, previous_holder):
        """Add a member with a new card, or try to reissue the card of `previous_holder`."""
        holder = (
            None if previous_holder is None else select_item(self.model.members, previous_holder)
        )
        card = (holder and holder.card) or self.issue_card()
        member = MemberModel(MEMBER_NAMES[len(self.model.members)], card)
        argv = ["people", "add", member.name, "--mode", "card", "--card", card]
        if self.model.groups:
            member.groups, group_names = self.select_groups({0})
            argv += ["--groups", group_names]
        if holder and holder.card:
            if card in self.model.blocked_cards or (holder.is_listed and not holder.is_expired):
                return self.site.assert_change_is_rejected(*argv)
            holder.card = None
        self.model.members.append(member)
        return self.site.apply_change(*argv)

    @rule(index=indices)
    def replace_card(self, index):
        member = select_item(self.model.members, index)
        if member.is_revoked:
            return
        self.model.blocked_cards |= {member.card} - {None}
        member.card = self.issue_card()
        self.site.apply_change("people", "card", member.name, member.card)

    @rule(index=indices)
    def revoke_member(self, index):
        self.model.revoke_member(member := select_item(self.model.members, index))
        self.site.apply_change("revoke", member.name, has_dry_run=False)

    @rule(index=indices, groups=selections, doors=selections, is_expired=st.booleans())
    def restrict_member(self, index, groups, doors, is_expired):
        member = select_item(self.model.members, index)
        member.is_expired, (member.doors, door_names) = is_expired, self.select_doors(doors)
        argv = ["--doors", door_names, "--expires", "2001-01-01" if is_expired else "never"]
        if groups and self.model.groups:
            member.groups, group_names = self.select_groups(groups)
            argv += ["--groups", group_names]
        self.site.apply_change("people", "set", member.name, *argv)

    @rule(
        rows=st.dictionaries(
            indices, st.tuples(st.booleans(), st.sampled_from([None, "date", "card"])), max_size=3
        ),
        has_invalid_new_member=st.booleans(),
    )
    def import_member_list(self, rows, has_invalid_new_member):
        """Import a status for some members. A row may have an invalid date or a blocked card."""
        rows = {index % len(self.model.members): row for index, row in rows.items()}
        held_cards = {member.card for member in self.model.members}
        replaced_cards = sorted(self.model.blocked_cards - held_cards)
        lines, has_rejected_row = ["name,status,mode,card,starts"], has_invalid_new_member
        for index, (is_active, defect) in rows.items():
            member = self.model.members[index]
            uses_old_card = defect == "card" and is_active and bool(replaced_cards)
            card = replaced_cards.pop() if uses_old_card else member.card or ""
            is_rejected = uses_old_card or defect == "date"
            member.is_listed = is_active and (member.is_listed or not is_rejected)
            has_rejected_row |= is_rejected
            status, first_day = (
                "active" if is_active else "inactive",
                "31/31/31" * (defect == "date"),
            )
            lines.append(f"{member.name},{status},card,{card},{first_day}")
        if has_invalid_new_member:
            lines.append(f"Zbigniew,active,card,{self.issue_card()},soon")
        if lines[1:]:
            (path := self.runner.directory / "members.csv").write_text("\n".join(lines) + "\n")
            self.site.apply_change(
                "people", "import", path, "--force", has_rejected_row=has_rejected_row
            )

    # Groups and holidays.

    @rule(index=indices, doors=selections, has_everyone=st.booleans())
    def set_group(self, index, doors, has_everyone):
        name, (door_ids, door_names) = select_item(GROUP_NAMES, index), self.select_doors(doors)
        ids_by_name = {group.name: key for key, group in self.model.groups.items()}
        self.model.groups[group_id := ids_by_name.get(name) or next(self.ids)] = RuleModel(
            name, door_ids
        )
        self.model.has_had_groups = True
        for member in self.model.members if has_everyone else ():
            member.groups = frozenset({group_id, *(member.groups or ())})
        options = ["--doors", door_names, "--hours", "always", *["--everyone"] * has_everyone]
        self.site.apply_change("group", "set", name, *options)

    @precondition(lambda self: self.model.groups)
    @rule(index=indices, new_name=st.sampled_from(GROUP_NAMES))
    def rename_group(self, index, new_name):
        group = select_item(self.model.groups.values(), index)
        argv = "group", "rename", group.name, new_name
        if any(other.name == new_name != group.name for other in self.model.groups.values()):
            return self.site.assert_change_is_rejected(*argv)
        group.name = new_name
        return self.site.apply_change(*argv)

    @precondition(lambda self: self.model.groups)
    @rule(index=indices)
    def delete_group(self, index):
        group_id = select_item(self.model.groups, index)
        argv = "group", "delete", self.model.groups[group_id].name
        if any(group_id in (holiday.groups or ()) for holiday in self.model.holidays.values()):
            return self.site.assert_change_is_rejected(*argv)
        del self.model.groups[group_id]
        for member in self.model.members:
            member.groups = member.groups and member.groups - {group_id}
        return self.site.apply_change(*argv)

    @rule(name=st.sampled_from(["Works", "Flood"]), doors=selections, groups=selections)
    def add_or_delete_holiday(self, name, doors, groups):
        if self.model.holidays.pop(name, None):
            return self.site.apply_change("holiday", "delete", name)
        (door_ids, door_names), (group_ids, group_names) = (
            self.select_doors(doors),
            self.select_groups(groups),
        )
        self.model.holidays[name] = RuleModel(name, door_ids, group_ids)
        options = "--doors", door_names, "--groups", group_names
        return self.site.apply_change("holiday", "add", name, "2001-01-01", "2999-01-01", *options)

    # Doors.

    @rule(index=indices)
    def toggle_door_connection(self, index):
        harness = select_item(self.doors, index).harness
        set_online(harness, not is_online(harness))

    @rule(index=indices, name_index=indices, is_at_site=st.booleans())
    def rename_door(self, index, name_index, is_at_site):
        door = select_item(self.doors, index)
        name = select_item(self.list_free_door_names(door), name_index)
        if is_at_site:
            old_name, door.name = door.name, name
            self.site.apply_change("door", "rename", old_name, name)
        else:
            set_configured_name(door.harness, name)
            door.configured_name = name

    @rule(index=indices, name_index=indices)
    def delete_door_and_connect_another(self, index, name_index):
        door = select_item(self.doors, index)
        if self.model.is_door_referenced(door.id):
            self.site.assert_change_is_rejected("door", "delete", door.name)
            self.remove_door_references(door)
        self.doors.remove(door)
        self.site.apply_change("door", "delete", door.name, "--gone")
        if is_online(door.harness):
            assert not any(
                present_credential(door.harness, card) for card in self.site.issued_cards
            )
        shutil.rmtree(door.harness.directory)
        self.connect_new_door(
            door.address, select_item(self.list_free_door_names(None), name_index)
        )
        self.deploy_site()

    def remove_door_references(self, door):
        for holiday in list(self.model.holidays.values()):
            if door.id in (holiday.doors or ()):
                self.add_or_delete_holiday(holiday.name, None, None)
        for command, rules in (
            ("group", self.model.groups.values()),
            ("people", self.model.members),
        ):
            for item in [item for item in rules if door.id in (item.doors or ())]:
                item.doors = None
                self.site.apply_change(command, "set", item.name, "--doors", "all")

    # Restores.

    @rule(index=indices)
    def back_up_or_restore_door(self, index):
        """Back up the door, or restore its backup after the loss of its database."""
        door = select_item(self.doors, index)
        if door.is_locked_out:
            set_online(door.harness, True)
            self.deploy_site()
            self.run_door_command(door, "restore", "--confirm")
            door.is_locked_out = door.is_synchronized = False
        elif door.backup is None:
            door.backup = self.runner.directory / f"{next(self.ids)}.backup"
            self.run_door_command(door, "backup", door.backup)
        else:
            for path in door.harness.state_dir.glob("door.db*"):
                path.unlink()
            self.run_door_command(door, "restore", door.backup)
            assert self.runner.run_command("restore", "--confirm", door=door.harness)[0] == 1
            door.is_locked_out, door.is_synchronized = True, False

    @rule()
    def back_up_site(self):
        self.site_backup = self.runner.directory / f"backup{next(self.ids)}"
        shutil.copytree(self.site.photo_directory, self.site_backup)

    @rule(index=indices, revokes_before_recovery=st.booleans())
    def restore_and_recover_site(self, index, revokes_before_recovery):
        for door in self.doors:
            set_online(door.harness, True)
        self.deploy_site()
        shutil.rmtree(self.site.photo_directory)
        shutil.copytree(self.site_backup, self.site.photo_directory)
        if revokes_before_recovery:
            member = self.model.members[index % 3]  # present in every backup
            self.model.revoke_member(member)
            status, _ = self.site.run_command("revoke", member.name)
            for door in self.doors:
                door.is_synchronized = False
            if status == 0:
                self.site.record_sync()
            self.check_doors()
        status, output = self.site.run_command("recover", select_item(self.doors, index).address)
        assert status == 0, output
        self.adopt_recovered_names()
        self.deploy_site()

    def adopt_recovered_names(self):
        """Delete the holidays and doors that only the backup had, and read the doors' names."""
        holiday_names = parse_records(self.site.run_command("holiday", "--json")[1]).keys()
        for name in holiday_names - self.model.holidays.keys():
            assert self.site.run_command("holiday", "delete", name)[0] == 0
        self.site.record_sync()
        for name, record in parse_records(self.site.run_command("door", "--json")[1]).items():
            for door in self.doors:
                door.name = name if door.address in record["addresses"] else door.name
            if not record["addresses"]:
                assert self.site.run_command("door", "delete", name)[0] == 0
