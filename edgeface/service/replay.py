"""Replay of a recording through the pipeline and the policy, without hardware or storage."""

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from edgeface.access.decisions import AccessDecision, DecisionAction
from edgeface.access.policy import AccessPolicy
from edgeface.access.policy_context import InMemoryPolicyContext
from edgeface.access.recognition_events import RecognitionEvent
from edgeface.access.rules import DoorRules
from edgeface.bundle.manifest import Manifest
from edgeface.config.schema import Config
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.recognition.recognizer import Recognizer
from edgeface.recognition.tracking.detection_zone import DetectionZone
from edgeface.storage.door.revoked_faces import match_revoked_templates
from edgeface.vision.frame import Frame


class ReplayDecision(NamedTuple):
    """One decision of the simulated door, `t` seconds after the start of the recording."""

    t: float
    action: str  # "unlock" or "deny"; also "prompt" with `prompts=True`
    person: str | None  # the person's name
    reason: str
    code: str  # the stable reason code


class PadVerdictChange(NamedTuple):
    """A change in the verdict of one presentation attack detection (PAD) cue on a track."""

    t: float
    track: int  # the face track's id
    cue: str
    verdict: str
    reason: str


class _ReplayContext(InMemoryPolicyContext):
    """A `PolicyContext` built from `manifest` alone, including its revoked people's templates."""

    def __init__(self, manifest: Manifest, now: Callable[[], datetime]) -> None:
        super().__init__(manifest.access, now)
        self._manifest = manifest
        self._revoked_ids = {
            person_id for person_id, access in self.access_by_id.items() if access.is_revoked
        }

    def is_revoked_face(self, event: RecognitionEvent) -> bool:
        return event.embedding is not None and bool(
            match_revoked_templates(self._manifest, self._revoked_ids, event.embedding)
        )


def replay(
    recognizer: Recognizer,
    frames: Iterable[tuple[float, Frame]],
    config: Config | None = None,
    *,
    liveness: bool = True,
    prompts: bool = False,
    on_verdict: Callable[[PadVerdictChange], None] | None = None,
) -> Iterator[ReplayDecision]:
    """Yield the decisions that a door would make on `frames`, given as (seconds, frame) pairs.

    Without `config`, the access mode is "face". `liveness=False` bypasses liveness detection, and
    `prompts=True` also yields prompts. `on_verdict` is called whenever a liveness cue changes its
    verdict on a recognised face.
    """
    zone = config.door.zone_info if config else None
    context = _ReplayContext(recognizer.manifest, lambda: datetime.now(UTC).astimezone(zone))
    rules = (
        config.build_rules(liveness_bypassed=not liveness)
        if config
        else DoorRules("face", not liveness)
    )
    camera = config.camera if config else None
    detection_zone = DetectionZone(camera.zone, camera.min_face_size) if camera else None
    policy = AccessPolicy(rules, context)
    pipeline = RecognitionPipeline(recognizer, liveness, zone=detection_zone)

    def iter_decisions() -> Iterator[AccessDecision]:
        timestamp = 0.0
        verdicts: dict[tuple[int, str], str] = {}
        for timestamp, frame in frames:
            events = pipeline.process_frame(frame, timestamp)
            if on_verdict and (events or pipeline.has_unaccepted_tracks(timestamp)):
                previous_verdicts, verdicts = verdicts, {}
                for track, cue, (verdict, reason, *_) in pipeline.get_pad_results(timestamp):
                    verdicts[track, cue] = verdict
                    if previous_verdicts.get((track, cue)) != verdict:
                        on_verdict(
                            PadVerdictChange(round(timestamp, 3), track, cue, str(verdict), reason)
                        )
            for event in events:
                yield from policy.handle_recognition(event)
        for event in pipeline.close_tracks(timestamp):
            yield from policy.handle_recognition(event)
        yield from policy.expire_pending_factors(math.inf)

    reported_actions = {DecisionAction.UNLOCK, DecisionAction.DENY} | (
        {DecisionAction.PROMPT} if prompts else set()
    )
    for decision in iter_decisions():
        if decision.action in reported_actions:
            access = context.get_effective_access(decision.person) if decision.person else None
            name = access.name if access else None
            timestamp, action = round(decision.time_seconds, 3), str(decision.action)
            yield ReplayDecision(timestamp, action, name, decision.message, decision.code)
