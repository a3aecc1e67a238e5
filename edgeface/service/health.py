"""Detection of health problems, and debounced, rate-limited reporting of them."""

import logging
from collections.abc import Callable, Mapping

from edgeface.access.audit_entry import AuditEntry, create_service_entry
from edgeface.access.authorization import DoorConditions
from edgeface.access.decisions import DecisionAction
from edgeface.storage.door import restore_lockout
from edgeface.storage.door.database import DoorDatabase

log = logging.getLogger(__name__)
DEBOUNCE_SECONDS = 2.0  # suppresses start-up and transient problems
_MIN_REPORT_INTERVAL_SECONDS = 60.0  # rate limit per component


def get_condition_problems(
    database: DoorDatabase, conditions: DoorConditions
) -> dict[str, str | None]:
    """Return the problem messages derived from `conditions`, by component; None if healthy."""
    problems = {
        "restore": restore_lockout.get_lockout_reason(database)
        if conditions.has_restore_lockout
        else None
    }
    if conditions.now is None:
        problems["clock"] = (
            "the clock is not trusted, so access is denied to people with a schedule, holidays "
            "or an expiry date until it is synchronised over the network"
        )
    if conditions.rate_limited_kinds:
        kinds = " or ".join(sorted(conditions.rate_limited_kinds)).replace("pin", "PIN")
        problems["reader"] = (
            f"access by {kinds} alone is temporarily denied after repeated failed attempts; "
            "access with a face is unaffected"
        )
    return problems


class ProblemReporter:
    """Reports each persistent problem once when it starts, and once on recovery."""

    def __init__(self, report_record: Callable[[AuditEntry], None]) -> None:
        self._report_record = report_record
        self._start_times: dict[str, float] = {}
        self._reported_components: set[str] = set()
        self._next_report_times: dict[str, float] = {}

    def report_changes(self, now: float, problems: Mapping[str, str]) -> None:
        """Report the changes in `problems` (messages by component). `now` is monotonic seconds."""
        self._start_times = {
            component: self._start_times.get(component, now) for component in problems
        }
        for component, start_time in self._start_times.items():
            due_time = max(
                start_time + DEBOUNCE_SECONDS, self._next_report_times.get(component, 0.0)
            )
            if component not in self._reported_components and now >= due_time:
                self._reported_components.add(component)
                self._next_report_times[component] = now + _MIN_REPORT_INTERVAL_SECONDS
                log.warning("%s", problems[component])
                self._report_record(
                    create_service_entry(
                        DecisionAction.PROBLEM, problems[component], code=component
                    )
                )
        for component in self._reported_components - problems.keys():
            self._reported_components.remove(component)
            log.info("%s: recovered", component)
            self._report_record(
                create_service_entry(
                    DecisionAction.MENDED, f"{component}: recovered", code=component
                )
            )
