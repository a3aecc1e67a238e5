"""The categories by which audit log events are filtered."""

# An action that is not in `ACTIONS_BY_EVENT_KIND` has the event kind "changes".
ACTIONS_BY_EVENT_KIND = {
    "unlocks": ("unlock",),
    "refusals": ("deny",),
    "alarms": ("alarm", "problem", "lockdown"),
}
# The actions of kind "changes" that end a timed unlock or a lockdown.
STATE_CHANGE_ACTIONS = ("lock", "resume", "start", "stop")


def get_event_kind(action: str) -> str:
    """Return the event kind of the audit action `action`."""
    return next(
        (kind for kind, actions in ACTIONS_BY_EVENT_KIND.items() if action in actions), "changes"
    )
