"""Generates the OpenAPI 3.1 document from the operations' type hints."""

import functools
import inspect
import re
from typing import Any

import msgspec
from flask import Response, request

from edgeface.common.version import __version__
from edgeface.web.api.routing import (
    API_PREFIX,
    OPERATIONS,
    ApiOperation,
    Problem,
    blueprint,
    get_media_type,
)

_ERROR_DESCRIPTIONS = {
    400: "The request does not match the schema",
    401: "The token is missing, unknown or revoked",
    403: "The token lacks the scope",
    404: "The resource does not exist",
    409: "The request is well formed, but was rejected; `message` gives the reason",
    413: "The request body exceeds the size limit",
    503: "The database cannot be read or written",
}
_PATH_PARAMETER = re.compile(r"<(?:(\w+):)?(\w+)>")


@blueprint.get("/openapi.json")
def get_openapi_document() -> Response:
    """Return the OpenAPI document. It contains no site data, so no token is required."""
    document = _build_document() | {"servers": [{"url": request.script_root + API_PREFIX}]}
    return Response(msgspec.json.encode(document), mimetype="application/json")


@functools.cache
def _build_document() -> dict[str, Any]:
    components: dict[str, Any] = {}
    paths: dict[str, dict[str, Any]] = {}
    for operation in OPERATIONS:
        path = _PATH_PARAMETER.sub(r"{\2}", operation.path)
        paths.setdefault(path, {})[operation.method.lower()] = _describe_operation(
            operation, components
        )
    problem_content = _describe_content(Problem, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "edgeface", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                str(status): {"description": description, **problem_content}
                for status, description in _ERROR_DESCRIPTIONS.items()
            },
            "schemas": components,
        },
    }


def _describe_operation(operation: ApiOperation, components: dict[str, Any]) -> dict[str, Any]:
    type_hints, function = operation.type_hints, operation.function
    summary, _, details = (inspect.getdoc(function) or "").partition("\n\n")
    response_content = (
        {}
        if type_hints["return"] is type(None)
        else _describe_content(type_hints["return"], components)
    )
    operation_object = {
        "operationId": function.__name__,
        "tags": [function.__module__.rpartition(".")[2]],
        "summary": summary,
        "description": f"{details}\n\nScope: `{operation.scope}`.".strip(),
        "parameters": _describe_parameters(operation),
        "responses": {
            str(operation.status): {"description": "Success", **response_content},
            **{
                str(status): {"$ref": f"#/components/responses/{status}"}
                for status in _ERROR_DESCRIPTIONS
            },
        },
    }
    if "body" in type_hints:
        operation_object["requestBody"] = {
            "required": True,
            **_describe_content(type_hints["body"], components),
        }
    return operation_object


def _describe_parameters(operation: ApiOperation) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = []
    for converter, name in _PATH_PARAMETER.findall(operation.path):
        schema = {"type": "integer", "minimum": 0} if converter == "int" else {"type": "string"}
        parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
    if query := operation.type_hints.get("query"):
        fields = msgspec.json.schema_components([query])[1][query.__name__]["properties"]
        parameters += [{"name": name, "in": "query", "schema": fields[name]} for name in fields]
    return parameters


def _describe_content(type_hint: Any, components: dict[str, Any]) -> dict[str, Any]:
    if media_type := get_media_type(type_hint):
        return {"content": {media_type: {}}}
    (schema,), named_schemas = msgspec.json.schema_components(
        [type_hint], ref_template="#/components/schemas/{name}"
    )
    components.update(_inline_enums(named_schemas))
    return {"content": {"application/json": {"schema": schema}}}


def _inline_enums(schemas: dict[str, Any]) -> dict[str, Any]:
    """Inline each enum `$ref` in `schemas`, so that Python enum names are not exposed."""
    enums = {name: schema["enum"] for name, schema in schemas.items() if "enum" in schema}
    for schema in schemas.values():
        for property_schema in schema.get("properties", {}).values():
            if (name := property_schema.get("$ref", "").rpartition("/")[2]) in enums:
                del property_schema["$ref"]
                property_schema["enum"] = enums[name]
    return {name: schema for name, schema in schemas.items() if name not in enums}
