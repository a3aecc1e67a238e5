"""edgeface inspect: describe a bundle."""

import argparse
from pathlib import Path

from msgspec import to_builtins

from edgeface.access.access_list import AccessListEntry
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.timestamps import format_timestamp
from edgeface.bundle.archive import read_bundle
from edgeface.bundle.description import describe_bundle, describe_head, format_ranker
from edgeface.bundle.manifest import Manifest
from edgeface.cli.common.output import print_json, print_text

_EXTRA_ACCESS_FIELDS = "status", "mode", "groups", "doors", "until", "once"
_DEFAULT_VALUES = (None, False, "all", "active", "face")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface inspect` to `parser`."""
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: argparse.Namespace) -> int:
    """Print the settings and people of `args.bundle`."""
    bundle = read_bundle(args.bundle)
    manifest = bundle.manifest
    if args.json:
        field_names = ("release", "recipe", "target", "seed", "cropped", "false_accept")
        print_json(
            {
                "format": bundle.format,
                **{name: getattr(manifest, name) for name in field_names},
                "threshold": manifest.gallery.admission_threshold,
                "head": describe_head(bundle),
                "ranker": format_ranker(bundle),
                "selected_indices": bundle.selected_indices,
                "liveness": bundle.checks_liveness,
                "signer": bundle.signer.hex(),
                "bytes": bundle.size_bytes,
                "networks": {
                    name: len(network_bytes) for name, network_bytes in bundle.networks.items()
                },
                "people": _build_person_records(manifest),
                "site": manifest.access.site,
                "revision": manifest.access.number if manifest.access.site else None,
                "groups": to_builtins(manifest.access.groups),
                "holidays": to_builtins(manifest.access.holidays),
            }
        )
        return 0
    for name, value in describe_bundle(bundle).items():
        print_text(f"{name:14} {value}")
    print_text("")
    for person in _build_person_records(manifest):
        formatted_fields = [
            _format_field(key, value)
            for key, value in list(person.items())[2:]
            if value not in _DEFAULT_VALUES
        ]
        print_text(f"{person['id']}  {person['name']}: {', '.join(formatted_fields)}")
    return 0


def _format_field(key: str, value: object) -> str:
    if isinstance(value, tuple):
        return f"{key} {' + '.join(value) or 'none'}"
    if isinstance(value, float):
        return f"{key} {format_timestamp(value, None)}"
    return key.replace("_", " ") if value is True else f"{key} {value}"


def _build_person_records(manifest: Manifest) -> list[dict[str, object]]:
    """Return one record per person in `manifest`, face-enrolled first, without PIN hashes."""
    enrolled_by_id = {person.id: person for person in manifest.people}
    entry_by_id = {entry.id: entry for entry in manifest.access.members}
    people: list[dict[str, object]] = []
    for person_id in enrolled_by_id | entry_by_id:
        enrolled_person = enrolled_by_id.get(person_id)
        entry = entry_by_id.get(person_id) or AccessListEntry(
            person_id, enrolled_by_id[person_id].name, "unlisted", groups=()
        )
        people.append(
            {
                "id": person_id,
                "name": entry.name,
                "photos": enrolled_person.photos if enrolled_person else 0,
                "card": entry.card,
                "schedule": entry.schedule,
                "expires": entry.last_day.isoformat() if entry.last_day else None,
                "consent": enrolled_person.consent if enrolled_person else None,
                **{key: getattr(entry, key) for key in _EXTRA_ACCESS_FIELDS},
                "since": EffectiveAccess(entry).compute_start_time(None),
                "has_pin": entry.pin is not None,
            }
        )
    return people
