import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeface.config.integrations import MqttConfig
from edgeface.service.mqtt.commands import (
    MAX_RECENT_COMMANDS,
    CommandRejectedError,
    CommandValidator,
    ValidatedArrival,
    ValidatedCommand,
    ValidatedConfirmation,
    ValidatedScan,
)
from tests.service.mqtt.harness import encode_command

ACCESS_WIDENING_ACTIONS = ("UNLOCK", "HOLD", "RESUME", "ARRIVE", "CONFIRM", "SCAN")


def make_validator(**permissions):
    return CommandValidator(MqttConfig(host="localhost", **permissions), start_time=1000)


def validate_action(validator, action, send_time=1002, now=1002, retained=False, **fields):
    message = encode_command(action, send_time, **{"person": "Ada", "id": "5c0e", **fields})
    return validator.validate_command(message.encode(), retained, now)


def test_each_action_maps_to_door_command():
    validator = make_validator(remote_unlock=True)
    assert [
        validate_action(validator, action)
        for action in (*ACCESS_WIDENING_ACTIONS, "lock", "Lockdown")
    ] == [
        ValidatedCommand("unlock"),
        ValidatedCommand("unlock", seconds=3600),
        ValidatedCommand("resume"),
        ValidatedArrival("Ada"),
        ValidatedConfirmation("5c0e"),
        ValidatedScan(),
        ValidatedCommand("lock"),
        ValidatedCommand("lockdown"),
    ]


@pytest.mark.parametrize("action", ACCESS_WIDENING_ACTIONS)
def test_access_widening_command_must_be_permitted_recent_and_unique(action):
    permissive_validator = make_validator(remote_unlock=True)
    for validator, fields, expected_error in (
        (make_validator(), {}, "false in"),
        (permissive_validator, {"retained": True}, "retained"),
        (permissive_validator, {"send_time": None}, "time is missing"),
        (permissive_validator, {"send_time": 1013}, "stale"),
        (permissive_validator, {"send_time": 995}, "stale"),  # earlier than `start_time`
        (permissive_validator, {"send_time": "nan"}, "stale"),
    ):
        with pytest.raises(CommandRejectedError, match=expected_error):
            validate_action(validator, action, **fields)
    validate_action(permissive_validator, action, send_time=1010)
    with pytest.raises(CommandRejectedError, match="duplicate"):
        validate_action(permissive_validator, action, send_time=1010, now=1020)


def test_arrivals_setting_permits_only_arrivals_including_simultaneous_ones():
    validator = make_validator(arrivals=True)
    assert [validate_action(validator, "ARRIVE", person=name).person for name in ("Ada", "Bo")] == [
        "Ada",
        "Bo",
    ]
    for action in ("UNLOCK", "HOLD", "LOCKDOWN", "RESUME"):
        with pytest.raises(CommandRejectedError, match="remote_unlock is false"):
            validate_action(validator, action)


def test_confirmations_setting_permits_only_confirmations():
    validator = make_validator(confirmations=True)
    assert validate_action(validator, "CONFIRM") == ValidatedConfirmation("5c0e")
    for action in ("UNLOCK", "HOLD", "RESUME", "ARRIVE", "SCAN"):
        with pytest.raises(CommandRejectedError, match="false in"):
            validate_action(validator, action)
    with pytest.raises(CommandRejectedError, match="confirmations and remote_unlock"):
        validate_action(make_validator(arrivals=True), "CONFIRM")


def test_scan_setting_permits_only_scans():
    validator = make_validator(scan=True)
    assert isinstance(validate_action(validator, "SCAN"), ValidatedScan)
    for action in ("UNLOCK", "CONFIRM", "ARRIVE"):
        with pytest.raises(CommandRejectedError, match="false in"):
            validate_action(validator, action)


def test_lock_and_lockdown_skip_timestamp_check():
    assert make_validator().validate_command(b"LOCK", False, 0).command == "lock"
    assert (
        validate_action(make_validator(remote_unlock=True), "LOCKDOWN", send_time=0).command
        == "lockdown"
    )


def test_rate_limit_rejects_flood_without_evicting_nonces():
    validator = make_validator(remote_unlock=True)
    for index in range(MAX_RECENT_COMMANDS):
        validate_action(validator, "RESUME", send_time=1002 + index / 100)
    for send_time, expected_error in ((1003, "rate limit"), (1002, "duplicate")):
        with pytest.raises(CommandRejectedError, match=expected_error):
            validate_action(validator, "RESUME", send_time=send_time)
    assert validate_action(validator, "RESUME", send_time=1030, now=1030).command == "resume"


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (encode_command("OPEN", 1002), "action must be one of"),
        (encode_command("HOLD", 1002, seconds=86401), "seconds"),
        (encode_command("HOLD", 1002, seconds=0), "seconds"),
        (encode_command("HOLD", 1002, seconds="nan"), "seconds"),
        (encode_command("ARRIVE", 1002, person=" "), "person is missing"),
        (encode_command("CONFIRM", 1002), "id is missing"),
        ("[" * 1000, "must be a JSON object"),
        (" " * 2000 + encode_command("UNLOCK", 1002), "longer than"),
    ],
    ids=lambda value: value[:24],
)
def test_malformed_command_is_rejected(message, expected_error):
    with pytest.raises(CommandRejectedError, match=expected_error):
        make_validator(remote_unlock=True).validate_command(message.encode(), False, now=1002)


@given(st.binary() | st.builds(encode_command, st.text(), st.floats()).map(str.encode))
@pytest.mark.slow
def test_only_lock_is_accepted_without_permissions(message):
    with contextlib.suppress(CommandRejectedError):
        assert make_validator().validate_command(message, False, 1002) == ValidatedCommand("lock")
