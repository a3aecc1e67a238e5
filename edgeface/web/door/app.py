"""The Flask application factory of the door's page."""

from pathlib import Path

from flask import Flask, g, request

from edgeface.config.schema import Config
from edgeface.config.web import WebConfig
from edgeface.service.request_dispatcher import RequestDispatcher
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.door.password import get_password_hash
from edgeface.web.common.base_app import create_base_app
from edgeface.web.common.request_security import LoginEvent, SecurityMiddleware
from edgeface.web.door.pages import get_request_actor, pages
from edgeface.web.door.people import people


class _DoorAccountProvider:
    """The door's single account, which has a password and no user name."""

    def get_login_fields(self) -> tuple[str, ...]:
        return ("password",) if get_password_hash(g.db) else ()

    def get_password_hash(self, name: str) -> str | None:
        return get_password_hash(g.db)

    def record_auth_event(self, name: str, event: LoginEvent) -> None:
        # An fsync per failed login would let any client cause SD card write wear.
        durable = event is LoginEvent.ACCEPTED
        audit.record_entry(g.db, event.action, event.reason, get_request_actor(), durable=durable)


def create_app(config: Config, web_config: WebConfig, dispatcher: RequestDispatcher) -> Flask:
    """Create the door's Flask app from `config`, `web_config` and `dispatcher`.

    Views get `g.config`, `g.dispatcher` and the database `g.db`.
    """
    template_directory = Path(__file__).with_name("templates")
    app = create_base_app(
        template_directory, site_name=config.door.name, zone=config.door.zone_info
    )

    @app.before_request
    def set_request_globals() -> None:
        g.config, g.dispatcher = config, dispatcher
        if request.endpoint != "static":
            g.db = DoorDatabase(config.state_dir, create=False, busy_timeout_seconds=3.0)

    @app.teardown_request
    def close_database(_: BaseException | None) -> None:
        if db := g.pop("db", None):
            db.close()

    SecurityMiddleware(
        app,
        _DoorAccountProvider(),
        cookie_name="edgeface",
        is_secure=web_config.cert_file is not None,
        hostnames=(web_config.listen, *web_config.hostnames),
        unknown_host_hint="Add it to hostnames in [web].",
    )
    app.register_blueprint(pages)
    app.register_blueprint(people)
    return app
