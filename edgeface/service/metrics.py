"""The door's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from edgeface.access.decisions import DecisionAction
from edgeface.service.messages import Status


@dataclass(frozen=True)
class DoorMetricsCollector:
    """A Prometheus collector for one scrape. `event_counts` is keyed by event type and code."""

    status: Status
    faulty_components: Sequence[str]
    event_counts: Mapping[tuple[str, str], int]

    def collect(self) -> Iterator[Metric]:
        """Yield every metric family. A family that does not apply to this door has no sample."""
        status = self.status
        info = GaugeMetricFamily(
            "edgeface_info", "The release and the access mode.", labels=["version", "mode"]
        )
        info.add_metric([status.version, status.mode or "none"], 1)
        yield info
        problem = GaugeMetricFamily(
            "edgeface_problem", "1 for each component with a problem.", labels=["part"]
        )
        for component in self.faulty_components:
            problem.add_metric([component], 1)
        yield problem
        for name, documentation, value in self._list_gauge_values():
            yield GaugeMetricFamily(f"edgeface_{name}", documentation, value)
        yield CounterMetricFamily("edgeface_frames", "Frames read from the camera.", status.frames)
        yield from self._collect_event_counters()

    def _list_gauge_values(self) -> list[tuple[str, str, float | None]]:
        status, bundle = self.status, self.status.bundle
        is_unlocked = None if status.lock == "panel" else status.lock == "unlocked"
        is_open = None if status.door is None else status.door == "open"
        training_time = bundle.release // 1000 if bundle else None
        return [
            ("healthy", "1 if there is no problem.", not self.faulty_components),
            ("uptime_seconds", "Time since the service started.", status.uptime),
            ("unlocked", "1 while unlocked.", is_unlocked),
            ("held_open", "1 during a timed unlock.", status.hold_until is not None),
            ("lockdown", "1 during a lockdown.", status.lockdown),
            ("door_open", "1 while the door is open.", is_open),
            ("alarm", "1 while forced or left open.", status.alarm is not None),
            ("people", "People in the running bundle.", bundle.people if bundle else 0),
            ("bundle_timestamp_seconds", "When the running bundle was trained.", training_time),
        ]

    def _collect_event_counters(self) -> Iterator[Metric]:
        # Initialise every event type to 0, or PromQL's `increase()` misses its first event.
        totals = Counter(dict.fromkeys(map(str, DecisionAction), 0))
        reasons = CounterMetricFamily(
            "edgeface_reasons", "Events, by type and reason code.", labels=["type", "code"]
        )
        for (event_type, code), count in self.event_counts.items():
            totals[event_type] += count
            reasons.add_metric([event_type, code], count)
        events = CounterMetricFamily("edgeface_events", "Events, by type.", labels=["type"])
        for event_type, count in totals.items():
            events.add_metric([event_type], count)
        yield from (events, reasons)
