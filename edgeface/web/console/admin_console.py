"""Console operations shared by the pages and the API, layered on the `site` package."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, tzinfo

from edgeface.access.commands import DoorCommand
from edgeface.common.errors import EdgefaceError, OperationFailedError, UsageError
from edgeface.common.photo_directory import ConsentRecord
from edgeface.site import doors, enrolment, people, person_photos
from edgeface.site.file_erasure import ErasureReport
from edgeface.site.people import ConflictError, NotFoundError, PersonEdit
from edgeface.storage.console import invitations
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.console.events import ConsoleEvent
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import NameSelection, PersonRecord
from edgeface.web.console.address import ConsoleAddress
from edgeface.web.console.door_supervisor import DoorSupervisor
from edgeface.web.console.erasures import ErasureRunner
from edgeface.web.console.photos import PhotoValidator, is_suspected_spoof
from edgeface.web.console.worker import ConsoleWorker


class AdminConsole:
    """A running console, shared by all threads. Each `actor` is recorded in the audit log."""

    def __init__(self, site: Site, address: ConsoleAddress) -> None:
        self.site, self.address = site, address
        self.photo_validator = PhotoValidator(site)
        self.worker = ConsoleWorker(site, self.photo_validator)
        self.erasures = ErasureRunner(self.worker)
        # Prevents two admins from approving and rejecting one invitation concurrently.
        self._invitation_lock = threading.Lock()

    def open_database(self) -> ConsoleDatabase:
        """Open a new connection to the console database."""
        return ConsoleDatabase(self.site.state_dir)

    def wake_worker(self) -> None:
        """Trigger a poll of the site database, so that changes reach the doors immediately."""
        self.worker.trigger_poll()

    def get_door_supervisor(self, address: str) -> DoorSupervisor:
        """Return the supervisor for `address`, which must be a door in the site database."""
        return self.worker.get_door_supervisor(address)

    def get_time_zone(self) -> tzinfo | None:
        """Return the first time zone that a door configures, or None for this host's local zone."""
        supervisors = sorted(
            self.worker.list_door_supervisors(), key=lambda supervisor: supervisor.address
        )
        return next(filter(None, (supervisor.time_zone for supervisor in supervisors)), None)

    def send_door_command(
        self,
        addresses: Sequence[str],
        command: DoorCommand,
        actor: str,
        duration_seconds: float | None = None,
    ) -> dict[str, str]:
        """Send `command` to `addresses` concurrently. Return the error messages by address."""

        def send_to_door(address: str) -> str | None:
            try:
                self.get_door_supervisor(address).send_command(command, actor, duration_seconds)
            except EdgefaceError as error:
                return str(error)
            return None

        with ThreadPoolExecutor(max(1, len(addresses))) as pool:
            results = zip(addresses, pool.map(send_to_door, addresses), strict=True)
        return {
            address: error_message
            for address, error_message in results
            if error_message is not None
        }

    def decommission_doors(self, addresses: Sequence[str], *, is_gone: bool) -> None:
        """Run `doors.decommission_doors`. Raise OperationFailedError if a door stays pending."""
        results = doors.decommission_doors(self.site, addresses, is_gone=is_gone)
        # A door's supervisor may have completed the decommissioning concurrently.
        if pending_addresses := [
            result.address for result in results if self.site.is_door_deleted(result.address)
        ]:
            raise OperationFailedError(
                "the door is deleted, but it admits people until it confirms its empty access "
                "list; the console keeps trying",
                addresses=pending_addresses,
            )

    def approve_invitation(
        self,
        db: ConsoleDatabase,
        invitation_id: str,
        actor: str,
        *,
        name: str = "",
        groups: NameSelection | None = None,
        is_member: bool = False,
        allow_duplicate_face: bool = False,
    ) -> PersonRecord:
        """Enrol the invitee of `invitation_id`, delete the invitation, and return the person.

        `name` overrides the invitation's name. `is_member` confirms that the photos show the
        existing member of that name. For `allow_duplicate_face`, see `enrol_person`.
        """
        with self._invitation_lock:
            invitation, site = (
                invitations.require_invitation(db, invitation_id),
                self.site.copy_with_actor(actor),
            )
            if invitation.state != "sent" or not invitation.photo_count:
                raise ConflictError(
                    f"the invitation has no submitted photos: its state is {invitation.state!r} "
                    f"(expected 'sent') and its photo_count is {invitation.photo_count} "
                    "(expected at least 1)"
                )
            snapshot, name = site.read_snapshot(), name or invitation.name
            member = people.find_person(snapshot, invitation.person) if invitation.person else None
            if member is None and (member := snapshot.find_person_by_name(name)) and not is_member:
                raise ConflictError(
                    f"a member named {member.name!r} already exists; use another name, or "
                    "confirm that this is the same person"
                )
            if member is None and (name in snapshot.people or name in snapshot.erasures):
                raise UsageError(f"name must not be a person id, got {name!r}")
            if member is None and snapshot.settings.has_had_groups and not groups:
                raise UsageError(
                    "select at least one group: this site uses groups, and `groups` is empty"
                )
            photos = invitations.read_photos(db, invitation_id).values()
            images = [
                enrolment.EnrolmentImage(f"photo {number}", ".jpg", jpeg)
                for number, jpeg in enumerate(photos, 1)
            ]
            consent_method = (
                "stated in person at a door"
                if invitation.door
                else "agreed on the invitation's page"
            )
            consent = ConsentRecord(
                1, date.fromtimestamp(invitation.consent_time or 0), consent_method, actor
            )
            edit = PersonEdit(groups=groups) if groups else PersonEdit()
            id_or_name = member.id if member else name
            result = enrolment.enrol_person(
                site,
                id_or_name,
                images,
                consent,
                edit,
                self.photo_validator,
                allow_duplicate_face=allow_duplicate_face,
            )
            # Delete the invitation after enrolment, which is idempotent, so that approval can be
            # retried after a crash.
            invitations.delete_invitation(db, invitation_id, "approved", actor)
        self.worker.schedule_training()
        return result.person

    def reject_invitation(self, db: ConsoleDatabase, invitation_id: str, actor: str) -> None:
        """Reject `invitation_id` if submitted, or cancel it if open, and delete its photos."""
        with self._invitation_lock:
            was_submitted = invitations.require_invitation(db, invitation_id).state == "sent"
            invitations.delete_invitation(
                db, invitation_id, "refused" if was_submitted else "cancelled", actor
            )

    def reinstate_person(self, person_id: str, actor: str) -> PersonRecord:
        """Clear the site-wide revocation and all door-level revocations of `person_id`."""
        person = people.reinstate_person(self.site.copy_with_actor(actor), person_id)
        for supervisor in self.worker.list_door_supervisors():
            if supervisor.connection_error:
                doors.queue_reinstatement(self.site, person_id, [supervisor.address])
            elif person_id in supervisor.revoked_ids:
                supervisor.reinstate_person(person_id, actor)
        return person

    def fetch_snapshot(self, event: ConsoleEvent, actor: str) -> bytes:
        """Fetch the JPEG snapshot of `event` from its door. Raises NotFoundError if it has none."""
        for supervisor in self.worker.list_door_supervisors():
            if supervisor.id == event.door and event.has_snapshot and event.number:
                return supervisor.fetch_snapshot(event.number, actor)
        raise NotFoundError(f"event {event.id} has no snapshot")

    def enrol_snapshot(
        self, event: ConsoleEvent, person_id: str, actor: str, *, has_consent: bool = False
    ) -> None:
        """Add the snapshot of `event` to the photos of `person_id`.

        If no consent is recorded, `has_consent` must be true, and a consent is then recorded.
        """
        if is_suspected_spoof(event):
            raise ConflictError(
                "the door suspected a photo or a screen, so this snapshot cannot be enrolled "
                f"(`code` is {event.code!r})"
            )
        site = self.site.copy_with_actor(actor)
        snapshot = site.read_snapshot()
        member = people.find_person(snapshot, person_id)
        identified_member = None if event.guess else snapshot.people.get(event.person or "")
        if identified_member and identified_member.id != member.id:
            raise enrolment.DuplicateFaceError(identified_member, member.name)
        jpeg = self.fetch_snapshot(event, actor)
        if person_photos.has_photo(site, member, jpeg):
            raise ConflictError(
                f"this snapshot is already among the photos of {member.name} (event id {event.id})"
            )
        self.photo_validator.require_usable_photo(jpeg)
        if not (member.consent or has_consent):
            raise ConflictError(
                f"no consent is recorded for {member.name}; confirm that they consent "
                "(`has_consent` is false)"
            )
        consent = None if member.consent else enrolment.create_consent(site, "stated to an admin")
        images = [enrolment.EnrolmentImage("the snapshot", ".jpg", jpeg)]
        enrolment.enrol_person(site, member.id, images, consent, image_filter=self.photo_validator)
        self.worker.schedule_training()

    def remove_photo(self, person_id: str, photo_id: str, actor: str) -> None:
        """Delete the photo `photo_id` of `person_id`, and schedule retraining."""
        site = self.site.copy_with_actor(actor)
        person_photos.remove_photo(site, person_id, photo_id, self.photo_validator)
        self.worker.schedule_training()

    def erase_person(self, person_id: str, actor: str) -> ErasureReport:
        """Erase `person_id` and their photos. Blocks until retraining completes."""
        return self.erasures.erase_person(self.site.copy_with_actor(actor), person_id)
