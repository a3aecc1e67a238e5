"""Registers typed functions as API operations, with authorisation, decoding and error mapping.

The types of a function's `body` and `query` parameters define the request, and its return type
defines the response. The OpenAPI document is generated from the same types.
"""

import contextlib
import functools
import typing
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple, Self

import msgspec
from flask import Blueprint, Response, abort, g, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from edgeface.common.errors import EdgefaceError
from edgeface.site.member_list import ListTooShortError
from edgeface.site.people import NotFoundError
from edgeface.storage.console import tokens
from edgeface.storage.database import StorageError
from edgeface.storage.site.database import SiteDatabaseError
from edgeface.web.common.request_security import MAX_FORM_BYTES, limit_body_size

API_PREFIX = "/api/v1"

AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]

# JSON Schema and many clients treat 7.0 as an integer.
_JSON_DECODER = msgspec.json.Decoder(
    float_hook=lambda text: int(number) if (number := float(text)).is_integer() else number
)

blueprint = Blueprint("api", __name__, url_prefix=API_PREFIX)


class RequestSchema(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Base class of request schemas. Rejects unknown fields, so a misspelt restriction fails."""

    @classmethod
    def from_json_value(cls, value: object) -> Self:
        """Convert the decoded request body `value`, or raise msgspec.ValidationError."""
        return msgspec.convert(value, cls)


class Problem(msgspec.Struct):
    """The body of every error response."""

    code: str
    message: str


class BinaryBody(NamedTuple):
    """Marks `Annotated[bytes, BinaryBody(...)]` as a body that is not JSON."""

    media_type: str


@dataclass(frozen=True)
class ApiOperation:
    """An HTTP method and path, with its required scope, success status and handler."""

    method: str
    path: str
    scope: str
    status: int
    function: Callable[..., object]

    @functools.cached_property
    def type_hints(self) -> dict[str, Any]:
        """The handler's resolved type hints, including `Annotated` metadata."""
        return typing.get_type_hints(self.function, include_extras=True)


OPERATIONS: list[ApiOperation] = []


def register_operation[Function: Callable[..., object]](
    method: str, path: str, scope: str, *, status: int = 200, max_bytes: int = MAX_FORM_BYTES
) -> Callable[[Function], Function]:
    """Return a decorator that serves a function at `method` and `path`.

    The token must have `scope`. `status` is the HTTP status on success, and `max_bytes` limits the
    request body.
    """

    def decorate_function(function: Function) -> Function:
        OPERATIONS.append(operation := ApiOperation(method, path, scope, status, function))

        @limit_body_size(max_bytes)
        def handle_request(**path_values: object) -> Response:
            _authorize_request(scope)
            return _build_response(
                operation, function(**path_values, **_parse_arguments(operation))
            )

        blueprint.add_url_rule(path, function.__name__, handle_request, methods=[method])
        return function

    return decorate_function


def get_media_type(type_hint: object) -> str | None:
    """Return the media type of the BinaryBody annotation in `type_hint`, or None for JSON."""
    return next(
        (
            annotation.media_type
            for annotation in typing.get_args(type_hint)
            if isinstance(annotation, BinaryBody)
        ),
        None,
    )


def to_utc_datetime(timestamp: float) -> datetime:
    """Convert `timestamp`, in Unix seconds, to an aware datetime in UTC."""
    return datetime.fromtimestamp(timestamp, UTC)


def require_scope(scope: str) -> None:
    """Abort with 403 unless the request's token has `scope`."""
    if scope not in g.scopes:
        abort(403, f"this token lacks the scope {scope}")


def _authorize_request(scope: str) -> None:
    authorization = request.authorization
    token = (
        tokens.authenticate_token(g.db, authorization.token or "")
        if authorization and authorization.type == "bearer"
        else None
    )
    if token is None:
        abort(401, "missing, unknown or revoked token; send `Authorization: Bearer TOKEN`")
    g.token_owner = token.created_by
    g.scopes, g.actor, g.site = (
        token.scopes,
        token.audit_actor,
        g.console.site.copy_with_actor(token.audit_actor),
    )
    require_scope(scope)


def _parse_arguments(operation: ApiOperation) -> dict[str, object]:
    type_hints = operation.type_hints
    arguments: dict[str, object] = {}
    try:
        # Validate even if the operation takes no query, so that an unsupported `dry_run` is
        # rejected instead of ignored.
        query = _parse_query(type_hints.get("query", RequestSchema))
        if "query" in type_hints:
            arguments["query"] = query
        if get_media_type(type_hints.get("body")):
            arguments["body"] = request.get_data()
        elif "body" in type_hints:
            arguments["body"] = type_hints["body"].from_json_value(
                _JSON_DECODER.decode(request.get_data())
            )
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        abort(400, str(error)[:500])
    return arguments


def _parse_query(schema: type[RequestSchema]) -> RequestSchema:
    """Parse the query string as `schema`, with JSON numbers and booleans. Reject repeated keys."""
    parameters: dict[str, Any] = {
        name: values[0] if len(values) == 1 else values for name, values in request.args.lists()
    }
    for field in msgspec.structs.fields(schema):
        if isinstance(field.default, int) and isinstance(text := parameters.get(field.name), str):
            # An undecodable `text` stays a string, which `msgspec.convert` rejects by parameter
            # name.
            with contextlib.suppress(msgspec.DecodeError):
                parameters[field.name] = _JSON_DECODER.decode(text)
    return msgspec.convert(parameters, schema)


def _build_response(operation: ApiOperation, result: Any) -> Response:
    if result is None:
        return Response(status=operation.status)
    if media_type := get_media_type(operation.type_hints["return"]):
        return Response(result, operation.status, mimetype=media_type)
    return Response(msgspec.json.encode(result), operation.status, mimetype="application/json")


def _build_problem_response(status: int, code: str, message: str) -> Response:
    body = msgspec.json.encode(Problem(code, message.encode(errors="replace").decode()))
    return Response(body, status, mimetype="application/json")


@blueprint.errorhandler(HTTPException)
def _handle_http_error(error: HTTPException) -> Response:
    code = error.name.lower().replace(" ", "_")
    response = _build_problem_response(error.code or 500, code, error.description or error.name)
    if isinstance(error, MethodNotAllowed):
        response.headers["Allow"] = ", ".join(sorted(error.valid_methods or ()))
    if error.code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


@blueprint.errorhandler(EdgefaceError)
def _handle_edgeface_error(error: EdgefaceError) -> Response:
    if isinstance(error, SiteDatabaseError | StorageError):
        message = str(error) if "actor" in g else "the database cannot be read or written"
        return _build_problem_response(503, "records_unavailable", message)
    if isinstance(error, NotFoundError):
        return _build_problem_response(404, "not_found", str(error))
    return _build_problem_response(
        409, "list_too_short" if isinstance(error, ListTooShortError) else "refused", str(error)
    )


@blueprint.before_app_request
def _handle_routing_error() -> Response | None:
    if request.path.startswith("/api/") and (error := request.routing_exception):
        if isinstance(error, MethodNotAllowed):
            return _handle_http_error(error)
        return _build_problem_response(
            404, "not_found", f"unknown path; see {API_PREFIX}/openapi.json"
        )
    return None
