"""Reasons to reject an enrolment photo, other than the quality of its face."""

from enum import StrEnum


class PhotoDefect(StrEnum):
    """A reason to reject a photo. Callers branch on the member; the value is the message."""

    NO_FACE = "no face found"
    MULTIPLE_FACES = "more than one face"
    OTHER_PERSON = "shows somebody other than the first photo"
