"""Checks of the installed bundle, the access list and the audit log."""

import shutil
from collections.abc import Iterator

from edgeface.access.authorization import evaluate_access
from edgeface.access.decisions import DecisionReason
from edgeface.bundle.archive import BundleError
from edgeface.bundle.slot_index import format_release
from edgeface.bundle.slots import NoBundleError, SlotManager
from edgeface.bundle.trust import read_trusted_keys
from edgeface.provision.checks.results import DEPLOY_HINT, SETUP_COMMAND, CheckContext, CheckResult
from edgeface.provision.updates import BundleSelfTest
from edgeface.service.clock import WallClock
from edgeface.service.door_conditions import read_stored_conditions
from edgeface.storage.door import access_lists, audit, lockdown, restore_lockout
from edgeface.storage.door.database import DoorDatabase, has_door_state

MIN_FREE_BYTES = 100 * 2**20
RESTORE_HINT = "keep a copy of the state directory, then `sudo edgeface restore BACKUP`"


def check_bundle(context: CheckContext) -> Iterator[CheckResult]:
    """Check the trusted keys and self-test the current bundle in `context.config.state_dir`."""
    slots = SlotManager(context.config.state_dir)
    index, trusted_keys = slots.read_index(), read_trusted_keys(context.config.state_dir)
    if not trusted_keys:
        fix = "`edgeface key` on the admin host, then `sudo edgeface trust KEY` here"
        yield CheckResult("fault", "no key is trusted", fix)
    if index.rejected:
        message = f"the bundle of {format_release(index.rejected.slot.release)} was rejected"
        yield CheckResult("warning", f"{message}: {index.rejected.reason}", DEPLOY_HINT)
    if index.current is None:
        raise NoBundleError(f"no bundle is installed in state_dir {context.config.state_dir}")
    bundle, self_test = slots.read_bundle(index.current), BundleSelfTest()
    self_test(bundle)
    if context.service_errors and "bundle" in context.service_errors:
        raise BundleError(
            f"the service cannot run the bundle: {context.service_errors['bundle']}",
            release=index.current.release,
        )
    if trusted_keys and not slots.is_trusted(index.current):
        yield CheckResult(
            "warning", "the bundle's signer is no longer trusted", f"train again; {DEPLOY_HINT}"
        )
    warning = context.config.build_rules().get_mode_warning(
        checks_liveness=self_test.checks_liveness
    )
    if warning and context.config.door.mode:
        yield CheckResult("fault", warning, f"{DEPLOY_HINT}; or {SETUP_COMMAND} --mode MODE")
    message = f"{bundle.manifest.recipe}, of {format_release(index.current.release)}"
    yield CheckResult(
        "ok", f"{message}; people: {len(bundle.manifest.people)}; passes its self-test"
    )


def check_database(context: CheckContext) -> Iterator[CheckResult]:
    """Check the database of the door in `context`.

    Covers free disk space, lockdown, restore lockout, credentials and the audit hash chain.
    """
    state_dir = context.config.state_dir
    if context.service_errors and "records" in context.service_errors:
        yield CheckResult(
            "fault", context.service_errors["records"], f"free some disk space, or {RESTORE_HINT}"
        )
    if not has_door_state(state_dir):
        return
    if (free_bytes := shutil.disk_usage(state_dir).free) < MIN_FREE_BYTES:
        fix = "free some disk space: a door that cannot write its audit log stays locked"
        yield CheckResult("warning", f"{free_bytes >> 20} MB are free in {state_dir}", fix)
    with DoorDatabase(state_dir) as database:
        if lockdown.is_lockdown_active(database):
            message = "the door is in lockdown, so all access is denied"
            yield CheckResult("warning", message, "`sudo edgeface lockdown --undo` ends it")
        if reason := restore_lockout.get_lockout_reason(database):
            yield CheckResult("fault", reason, 'see "Restoring a door" in docs/updates.md')
            return
        yield from _check_second_factors(context, database)
        yield CheckResult(
            "ok", f"{audit.verify_chain(database).entry_count} audit log entries verified"
        )


def _check_second_factors(context: CheckContext, database: DoorDatabase) -> Iterator[CheckResult]:
    rules = context.config.build_rules()
    if not rules.needs_credential:
        return
    conditions = read_stored_conditions(database, WallClock(context.config.door))
    denied_names = [
        access.name
        for access in access_lists.list_people(database)
        if evaluate_access(access, rules, conditions) is DecisionReason.NONE_ON_RECORD
    ]
    if denied_names:
        message = (
            f"people denied access for lack of a second factor: {len(denied_names)}, "
            f"such as {denied_names[0]}"
        )
        yield CheckResult(
            "warning", message, "add cards to the roster, or run `sudo edgeface pin NAME`"
        )
