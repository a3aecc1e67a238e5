"""Synchronisation of doors: trusted keys, access list, bundle and erasures."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.access.access_list import AccessList
from edgeface.access.door_state import DoorAccessState
from edgeface.bundle.archive import read_bundle_bytes
from edgeface.bundle.keyring import load_retired_keys
from edgeface.bundle.signing import get_public_key, get_signing_key_path, load_signing_key
from edgeface.bundle.trust import endorse_door_key
from edgeface.common.errors import EdgefaceError
from edgeface.protocol import messages
from edgeface.protocol.client.connection import DoorConnection, open_connection, validate_address
from edgeface.protocol.client.known_doors import load_known_doors, save_known_doors
from edgeface.protocol.messages import DoorHandshake, OperationResult, SetAccessRequest

MAX_PARALLEL_DOORS = 8


@dataclass(frozen=True)
class SyncPlan:
    """The updates to send to one door."""

    access: SetAccessRequest | None = None
    bundle: Path | None = None
    erasures: Mapping[str, str] = field(default_factory=dict)  # erasure request ids by person id
    # Results that the `SyncPlanner` produced without contacting the door.
    local_results: tuple[OperationResult, ...] = ()
    reinstatements: tuple[messages.ReinstateRequest, ...] = ()
    # The error message to report if the door accepts `access` but keeps its newer revision.
    stale_list_message: str | None = None
    # Erased people's names and cards, by person id.
    search_terms: Mapping[str, messages.ErasureSearchTerms] = field(default_factory=dict)
    checkpoint: messages.CheckpointRequest | None = None
    decommission: messages.DecommissionRequest | None = None


@dataclass
class DoorSyncResult:
    """The results of synchronising one door."""

    address: str
    handshake: DoorHandshake | None = None
    is_key_trusted: bool = False
    # The results of the key, access list and bundle updates.
    results: list[OperationResult] = field(default_factory=list)
    # Erasure results by person id.
    erasures: dict[str, OperationResult] = field(default_factory=dict)
    already_erased_ids: set[str] = field(default_factory=set)
    revision_number: int | None = None  # the access list revision that the door accepted
    installed_bundle: Path | None = None
    # The door's access decision state after the updates.
    access_state: DoorAccessState | None = None
    # By person id: whether the door cancelled the revocation, for each completed request.
    reinstatements: dict[str, bool] = field(default_factory=dict)
    checkpoint_number: int | None = None  # the door's response to `SyncPlan.checkpoint`
    is_decommissioned: bool = False  # the site no longer has this deleted door

    @property
    def is_reachable(self) -> bool:
        """Whether the door completed the handshake."""
        return self.handshake is not None

    @property
    def ok(self) -> bool:
        """Whether all of `results` and `erasures` succeeded."""
        return all(result.ok for result in (*self.results, *self.erasures.values()))


# Returns the plan for a door, given its address and handshake.
SyncPlanner = Callable[[str, DoorHandshake], SyncPlan]


def deploy_standalone_bundle(
    bundle_path: Path, access_list: AccessList, addresses: Iterable[str], *, replace: bool
) -> list[DoorSyncResult]:
    """Deploy `bundle_path` and its `access_list` to `addresses`, without a site database."""
    known_doors = load_known_doors()

    def build_plan(address: str, handshake: DoorHandshake) -> SyncPlan:
        request = SetAccessRequest(access_list, handshake.revision) if replace else None
        return SyncPlan(
            request, bundle_path, known_doors[address].erasures if address in known_doors else {}
        )

    return sync_doors(addresses, build_plan)


def sync_doors(addresses: Iterable[str], planner: SyncPlanner) -> list[DoorSyncResult]:
    """Synchronise `addresses` in parallel and update doors.json. Failures are isolated per door."""

    def connect_and_sync(address: str) -> DoorSyncResult:
        try:
            with open_connection(address) as connection:
                return sync_door(connection, address, planner)
        except EdgefaceError as error:
            return DoorSyncResult(address, results=[OperationResult(False, str(error))])

    with ThreadPoolExecutor(MAX_PARALLEL_DOORS) as pool:
        results = list(
            pool.map(connect_and_sync, list(dict.fromkeys(map(validate_address, addresses))))
        )
    save_known_doors(
        {
            result.address: result.installed_bundle
            for result in results
            if result.installed_bundle or result.is_key_trusted
        }
    )
    return results


def sync_door(connection: DoorConnection, address: str, planner: SyncPlanner) -> DoorSyncResult:
    """Send one door the updates that `planner` returns, and collect the results.

    The access list is sent first, so that a bundle upload cannot delay a revocation.
    """
    result = DoorSyncResult(address, connection.handshake)
    key = load_signing_key() if get_signing_key_path().exists() else None
    try:
        result.is_key_trusted = key is not None and _establish_trust(connection, key, result)
        plan, may_install = planner(address, connection.handshake), True
        result.results += plan.local_results
        if key and result.is_key_trusted:
            if plan.decommission:
                result.results.append(connection.send_signed_request(plan.decommission, key))
            if plan.checkpoint:  # first, so that a lockout that it starts sees the access list
                _send_checkpoint(connection, plan.checkpoint, key, result)
        if plan.access and key and result.is_key_trusted:
            result.results.append(connection.send_signed_request(plan.access, key))
            may_install = result.results[-1].ok
            result.revision_number = plan.access.access.number if may_install else None
            # The door ignores an ancestor of its own list, and reports that as a success.
            if (
                may_install
                and plan.stale_list_message
                and connection.refresh_handshake().revision != plan.access.access.revision
            ):
                result.results[-1] = OperationResult(False, plan.stale_list_message)
                result.revision_number = None
        for request in plan.reinstatements:
            if key and result.revision_number is not None:
                result.results.append(response := connection.send_signed_request(request, key))
                if response.ok:
                    result.reinstatements[request.person] = response.data != messages.NOT_REINSTATED
        if plan.bundle and may_install:
            result.results.append(
                connection.send_request(messages.InstallRequest(read_bundle_bytes(plan.bundle)))
            )
            result.installed_bundle = plan.bundle.resolve() if result.results[-1].ok else None
        if (plan.access or plan.decommission) and not result.is_key_trusted and result.ok:
            result.results.append(OperationResult(False, _format_untrusted_key_message(key)))
        for person_id, request_id in plan.erasures.items():
            if request_id in connection.handshake.completed_erasure_ids:
                result.already_erased_ids.add(person_id)
            elif key:
                result.erasures[person_id] = connection.send_signed_request(
                    messages.EraseRequest(person_id, request_id, plan.search_terms.get(person_id)),
                    key,
                )
        # An access list can change the overrides, and a bundle or erasure the enrolled people.
        if result.revision_number is not None and (
            connection.handshake.overridden_ids
            or connection.handshake.site != (plan.access and plan.access.access.site)
            or plan.bundle
            or result.erasures
            or not result.ok
        ):
            connection.refresh_handshake()
            result.access_state = connection.handshake.access_state
    except EdgefaceError as error:
        result.results.append(OperationResult(False, str(error)))
    return result


def _send_checkpoint(
    connection: DoorConnection,
    request: messages.CheckpointRequest,
    key: Ed25519PrivateKey,
    result: DoorSyncResult,
) -> None:
    """Send `request`, and add its response to `result.results` only if the door had lost data."""
    response = connection.send_signed_request(request, key)
    with contextlib.suppress(msgspec.DecodeError):  # `data` is null after an error
        result.checkpoint_number = msgspec.json.decode(response.data, type=int)
    if request.lost_revocations or not response.ok:
        result.results.append(response)


def _establish_trust(
    connection: DoorConnection, key: Ed25519PrivateKey, result: DoorSyncResult
) -> bool:
    """Rotate retired keys and endorse the door's key; return whether the door trusts `key`."""
    handshake = connection.handshake
    is_key_trusted = get_public_key(key) in handshake.trusted_keys
    if retired_keys := [
        retired_key
        for retired_key in load_retired_keys()
        if get_public_key(retired_key) in handshake.trusted_keys
    ]:
        request = messages.UpdateTrustRequest(
            get_public_key(key), [get_public_key(retired_key) for retired_key in retired_keys]
        )
        result.results.append(connection.send_signed_request(request, retired_keys[0]))
        is_key_trusted = result.results[-1].ok
    if is_key_trusted:
        endorsement_result = connection.send_request(
            messages.EndorseRequest(endorse_door_key(key, handshake.door_key))
        )
        if not endorsement_result.ok:
            result.results.append(endorsement_result)
    return is_key_trusted


def _format_untrusted_key_message(key: Ed25519PrivateKey | None) -> str:
    cause = (
        "the door does not trust this computer's key" if key else "this computer has no signing key"
    )
    return (
        f"the access list was not sent, because {cause}; use `edgeface key restore`, or run "
        "`sudo edgeface trust KEY` on the door"
    )
