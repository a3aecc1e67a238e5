"""The console's HTTP API: paths, operation ids, tags, schemas, scopes and error codes."""

from flask import Flask

from edgeface.storage.console import tokens
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.web.api import blueprint, routing
from tests.contracts.golden_files import assert_matches_golden
from tests.contracts.source_literals import collect_arguments


def remove_prose(node, *, has_field_names=False):
    """Return `node` without descriptions and summaries. Fields of those names are kept."""
    if isinstance(node, list):
        return [remove_prose(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: remove_prose(value, has_field_names=key == "properties" and not has_field_names)
        for key, value in node.items()
        if has_field_names or key not in ("description", "summary")
    }


def test_openapi_description_is_unchanged():
    app = Flask(__name__)
    app.register_blueprint(blueprint)
    with app.test_client().get("/api/v1/openapi.json") as response:
        document = remove_prose(response.json)
    del document["info"]["version"]
    for path_item in document["paths"].values():
        for operation in path_item.values():
            responses = operation["responses"]
            # One line for the shared error responses, which every operation repeats.
            shared_statuses = [status for status in responses if "$ref" in responses[status]]
            operation["responses"] = {
                " ".join(shared_statuses): "components/responses",
                **{key: value for key, value in responses.items() if key not in shared_statuses},
            }
    assert_matches_golden("openapi", document)


def test_scopes_and_error_codes_are_unchanged():
    assert_matches_golden(
        "api_access",
        {
            "scopes": set(tokens.SCOPES),
            "scope by operation": {
                f"{operation.method} {operation.path}": operation.scope
                for operation in routing.OPERATIONS
            },
            "error codes": collect_arguments(routing._build_problem_response, 1),
        },
    )


def test_token_prefix_is_unchanged(tmp_path):
    with ConsoleDatabase(tmp_path) as database:
        assert tokens.create_token(database, "club", tokens.SCOPES, "test").startswith("edgeface_")
