"""The console's HTTP API. Importing a module of operations adds them to the blueprint.

Operation ids, schema names and tags come from the function, class and module names in this package,
so those names are part of the public interface.
"""

from edgeface.web.api import cards, doors, events, groups, invitations, membership, openapi, people
from edgeface.web.api.routing import blueprint

__all__ = [
    "blueprint",
    "cards",
    "doors",
    "events",
    "groups",
    "invitations",
    "membership",
    "openapi",
    "people",
]
