"""Keys, tags, codes, tables and file names that existing installations have on disk."""

import re
import sqlite3
from contextlib import closing
from typing import get_args

import pytest

from edgeface.access.access_list import AccessList
from edgeface.access.audit_entry import AuditEntry, create_service_entry
from edgeface.access.decisions import (
    AccessDecision,
    DecisionAction,
    DecisionReason,
    get_reason_code,
)
from edgeface.access.recognition_events import RecognitionResult
from edgeface.bundle import codec
from edgeface.bundle.manifest import Manifest
from edgeface.bundle.migrations import v002_access_list
from edgeface.bundle.precision import EmbedderTiming
from edgeface.bundle.slot_index import SlotIndex
from edgeface.common.boards import BoardProfile
from edgeface.common.event_kinds import ACTIONS_BY_EVENT_KIND, get_event_kind
from edgeface.common.photo_directory import ConsentRecord
from edgeface.protocol.client import known_doors
from edgeface.provision.backup import BackupHeader
from edgeface.recognition.liveness.appearance import AppearanceCue
from edgeface.recognition.liveness.background import BackgroundCue
from edgeface.recognition.liveness.cue import PadVerdict
from edgeface.recognition.liveness.movement import MovementCue
from edgeface.service.mqtt import revocation_sync
from edgeface.site import training_history
from edgeface.site.site_discovery import open_site
from edgeface.storage.console import admins, events, invitations
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.console.door_cache import CachedDoorState
from edgeface.storage.database import Database
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.migrations import release_0_1_0
from edgeface.storage.site import tables
from edgeface.storage.site.database import SiteTransaction
from edgeface.storage.site.markers import PersonMarker
from edgeface.storage.site.records import SiteSettings
from edgeface.train.fitting.embedder import PretrainedTextureEmbedder
from edgeface.train.networks.quantization_plan import NetworkProfile
from edgeface.train.population_statistics import PopulationStatistics
from edgeface.vision.quality import QualityDefect
from edgeface.web.common.request_security import LoginEvent
from tests.contracts.commands import run_json_command
from tests.contracts.golden_files import assert_matches_golden
from tests.contracts.sample_site import requires_linux
from tests.contracts.source_literals import PACKAGE_DIRECTORY, collect_arguments, list_literals
from tests.contracts.type_schemas import describe_type

# The root types of each golden file, by where they are stored.
STORED_TYPES = {
    "bundle": {
        "manifest.json": Manifest,
        "manifest.json, array reference": codec._ArrayRef,
        "manifest.json, format 1 person": v002_access_list._Format1Person,
    },
    "site": {
        **{
            f"register.db records {kind}": root
            for kind, root in tables._RECORD_TYPES_BY_KIND.items()
        },
        "register.db records settings": SiteSettings,
        "register.db trained": training_history._TrainingRecord,
        "console.db doors": CachedDoorState,
        ".person.json": PersonMarker,
        ".consent.json": ConsentRecord,
        "doors.json": known_doors._KnownDoorsFile,
        "trained/*.json": release_0_1_0._LegacyTrainingRun,
    },
    "door": {
        "door.db access": AccessList,
        "bundles/index.json": SlotIndex,
        "precision.json": EmbedderTiming,
        "backup": BackupHeader,
        "board.toml": BoardProfile,
    },
    "revocations": {
        "envelope": revocation_sync._SignedRevocationList,
        "listing": revocation_sync.RevocationList,
    },
    "statistics": {
        "deep.zip, lean.zip": PopulationStatistics,
        "lean_embedder.zip": PretrainedTextureEmbedder,
        "network.zip": NetworkProfile,
    },
}
FILE_NAME_PATTERN = re.compile(
    r"/(etc|var/lib|usr/local)/\S*edgeface\S*"
    r"|[\w.-]+\.(bin|conf|db|json|lock|onnx|patch|pem|restored|rules|running|service|sock"
    r"|sudoers|sysusers|toml)"
    r"|\.(before-\w+|bundle|edgeface[\w-]*|incoming|path)|roster\.csv|networks/"
)


@pytest.mark.parametrize("name", STORED_TYPES)
def test_stored_keys_are_unchanged(name):
    schemas = {location: describe_type(root) for location, root in STORED_TYPES[name].items()}
    assert_matches_golden(f"stored_keys/{name}", schemas)


def test_bundle_type_tags_are_unchanged():
    paths = " ".join(describe_type(Manifest))
    assert_matches_golden("bundle_tags", set(re.findall(r"<(\w+=\w+)>", paths)))


def test_reason_codes_and_enumerated_values_are_unchanged():
    assert_matches_golden(
        "codes",
        {
            "policy reasons": {get_reason_code(reason) for reason in DecisionReason},
            "recognition reasons": {get_reason_code(result) for result in RecognitionResult},
            "quality defects": {defect.name.lower() for defect in QualityDefect},
            "actions": {action.value for action in DecisionAction},
            "verdicts": {verdict.value for verdict in PadVerdict},
            "cues": {AppearanceCue.name, BackgroundCue.name, MovementCue.name},
            "event kinds": {kind: set(actions) for kind, actions in ACTIONS_BY_EVENT_KIND.items()},
            "default event kind": get_event_kind("install"),
            "admin roles": set(admins.ROLE_DESCRIPTIONS),
            "invitation states": set(
                get_args(
                    getattr(invitations.InvitationState, "__value__", invitations.InvitationState)
                )
            ),
        },
    )


def test_every_quality_defect_has_a_recognition_reason_of_the_same_name():
    assert QualityDefect.__members__.keys() <= RecognitionResult.__members__.keys()


def describe_database(path):
    """Return the identity, tables and indexes of the SQLite file at `path`."""
    with closing(sqlite3.connect(path)) as connection:
        description = {
            name: connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version")
        }
        objects = connection.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL")
        for object_type, name, sql in objects.fetchall():
            columns = connection.execute("SELECT name, type FROM pragma_table_info(?)", (name,))
            # Columns keep their order, on which `SELECT *` and `INSERT ... VALUES` depend.
            definition = [" ".join(column).strip() for column in columns] or " ".join(sql.split())
            description[f"{object_type} {name}"] = definition
    return description


@requires_linux
def test_door_database_schema_is_unchanged(tmp_path):
    DoorDatabase(tmp_path).close()
    assert_matches_golden("databases/door", describe_database(tmp_path / "door.db"))


def test_site_database_schema_is_unchanged(tmp_path):
    open_site(tmp_path, "test")
    path = tmp_path / ".edgeface-site/register.db"
    with closing(sqlite3.connect(path)) as connection:
        keys = connection.execute("SELECT kind, key FROM records").fetchall()
    assert keys == [("settings", "")]
    assert_matches_golden("databases/site", describe_database(path))


def test_console_database_schema_is_unchanged(tmp_path):
    ConsoleDatabase(tmp_path).close()
    assert_matches_golden("databases/console", describe_database(tmp_path / "console.db"))


@requires_linux
def test_settings_keys_are_unchanged():
    keys = {
        "read": collect_arguments(Database.get_setting, 0),
        "written": collect_arguments(Database.set_setting, 0),
    }
    assert_matches_golden("settings_keys", keys)


@requires_linux
def test_audit_actions_and_codes_are_unchanged():
    login_actions = {event.action for event in LoginEvent}
    door_actions = collect_arguments(audit.record_entry, 1) | collect_arguments(
        create_service_entry, 0
    )
    assert_matches_golden(
        "audit_actions",
        {
            "door.db actions": door_actions | login_actions,
            "door.db codes": collect_arguments(audit.record_entry, 4)
            | collect_arguments(create_service_entry, 3),
            "register.db actions": collect_arguments(SiteTransaction.append_journal_entry, 0),
            "console.db actions": collect_arguments(events.record_console_event, 1) | login_actions,
            "console.db door of its own events": events.CONSOLE_SOURCE_ID,
        },
    )


def test_file_names_in_the_source_are_unchanged():
    names = set(filter(FILE_NAME_PATTERN.fullmatch, list_literals(str)))
    statistics = {path.name for path in PACKAGE_DIRECTORY.rglob("*.zip")}
    assert_matches_golden("file_names", names | statistics)


def test_signature_prefixes_are_unchanged():
    prefixes = {
        literal.decode()
        for literal in list_literals(bytes)
        if literal.lower().startswith(b"edgeface")
    }
    assert_matches_golden("signature_prefixes", prefixes)


@requires_linux
def test_format_1_failure_text_counts_as_a_failed_attempt(tmp_path):
    with DoorDatabase(tmp_path) as db:
        for reason in ("wrong card or PIN", "any other reason"):
            audit.record_entry(db, "deny", reason, "reader", person="a" * 16)
        assert audit.count_failures(db, "a" * 16) == 1
        audit.record_entry(db, "deny", "any", "reader", person="a" * 16, code="wrong_second_factor")
        assert audit.count_failures(db, "a" * 16) == 2


@requires_linux
def test_unknown_card_is_logged_as_card_number_and_erased_by_it(tmp_path):
    from edgeface.service.audit_writer import _format_detail

    detail = _format_detail(
        AccessDecision(0.0, DecisionAction.DENY, DecisionReason.UNKNOWN_CARD, unknown_card="0042")
    )
    assert detail == "card 0042"
    config_path = tmp_path / "door.toml"
    config_path.write_text('[door]\nstate_dir = "state"')
    with DoorDatabase(tmp_path / "state") as db:
        audit.record_entry(db, "deny", "any", "reader", code="unknown_card", detail=detail)
        audit.redact_person(db, "a" * 16, "test", ["42"])
    (entry,) = run_json_command("log", "--action", "deny", "--config", config_path)
    assert entry["detail"] is None


def test_console_parses_the_card_number_from_a_stored_detail():
    entry = AuditEntry(action="deny", reason="any", actor="reader", detail="card 0042")
    assert entry.card == "0042"
