"""edgeface admin: list, add or remove the console's admin accounts."""

import argparse

from edgeface.cli.common.links import print_link
from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.cli.common.secret_input import read_secret
from edgeface.cli.common.site import create_subcommand_adder, push_access_list
from edgeface.common.errors import UsageError
from edgeface.site.admin_offboarding import offboard_admin
from edgeface.site.site_discovery import open_site, select_photo_directory
from edgeface.storage.console import admins
from edgeface.storage.console.database import URL_SETTING, ConsoleDatabase
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.site.database import Site
from edgeface.web.console.address import ConsoleAddress, validate_public_url


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface admin` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_admins)
    parser.set_defaults(json=False)
    add_subcommand("list", _list_admins, "list the admins").add_argument(
        "--json", action="store_true"
    )
    link_parser = add_subcommand(
        "link", _print_password_link, "print a password setup link for a new or existing admin"
    )
    link_parser.add_argument("--url", help="the console's URL (default: the last one served)")
    password_parser = add_subcommand(
        "password", _set_password, "set the password of a new or existing admin"
    )
    password_parser.epilog = "Without a terminal the password is read from standard input."
    for subparser in (link_parser, password_parser):
        subparser.add_argument(
            "--role", choices=admins.ROLE_DESCRIPTIONS, help="default for a new account: admin"
        )
    for subparser in (
        link_parser,
        password_parser,
        add_subcommand("remove", _remove_admin, "remove an admin"),
    ):
        subparser.add_argument("name", metavar="NAME")
        subparser.add_argument(
            "--hand-over-to",
            metavar="ADMIN",
            help="on removal or demotion, give ADMIN their API tokens, invitations and delivery "
            "PINs (default: revoke them)",
        )


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _list_admins(args: argparse.Namespace) -> int:
    with ConsoleDatabase(_open_site(args).state_dir) as database:
        for admin in admins.list_admins(database):
            if args.json:
                print_json(
                    {
                        "name": admin.name,
                        "role": admin.role,
                        "has_password": bool(admin.password_hash),
                    }
                )
            else:
                suffix = "" if admin.password_hash else ", no password yet"
                print_text(f"{admin.name}: {admin.role}{suffix}")
    return 0


def _print_password_link(args: argparse.Namespace) -> int:
    site = _open_site(args, create=True)
    with ConsoleDatabase(site.state_dir) as database:
        console_url = validate_public_url(
            args.url or database.get_setting(URL_SETTING) or ConsoleAddress().get_public_url()
        )
        exit_status = _demote_if_requested(site, database, args)
        with database.open_transaction():
            name = _get_or_create_admin(database, args).name
            secret = admins.create_password_link(database, name, site.actor)
    link_url = admins.build_password_link_url(console_url, secret)
    print_link(f"password setup link for {name} (single use, valid for one day)", link_url)
    return exit_status


def _set_password(args: argparse.Namespace) -> int:
    password, site = read_secret("password"), _open_site(args, create=True)
    with ConsoleDatabase(site.state_dir) as database:
        exit_status = _demote_if_requested(site, database, args)
        with database.open_transaction():
            admin = _get_or_create_admin(database, args)
            admins.set_password(database, admin.name, password, site.actor)
    print_text(f"the password of {admin.name} is set, and all their sessions are logged out")
    return exit_status


def _remove_admin(args: argparse.Namespace) -> int:
    site = _open_site(args)
    with ConsoleDatabase(site.state_dir) as database:
        exit_status = _offboard_admin(site, database, args, keep_as_viewer=False)
    print_text(f"{args.name} can no longer log in")
    return exit_status


def _demote_if_requested(site: Site, database: ConsoleDatabase, args: argparse.Namespace) -> int:
    admin = admins.find_admin(database, args.name)
    if admin and admin.role == "admin" and args.role == "viewer":
        return _offboard_admin(site, database, args, keep_as_viewer=True)
    if args.hand_over_to:
        raise UsageError(
            "--hand-over-to requires the demotion of an admin with --role viewer, "
            f"got --role {args.role or '(none)'} for {args.name!r}"
        )
    return 0


def _offboard_admin(
    site: Site, database: ConsoleDatabase, args: argparse.Namespace, *, keep_as_viewer: bool
) -> int:
    """Offboard `args.name`. Return 1 if a door still accepts a cancelled delivery PIN."""
    secrets = offboard_admin(
        site, database, args.name, keep_as_viewer=keep_as_viewer, successor=args.hand_over_to
    )
    result = f"handed over to {args.hand_over_to}" if args.hand_over_to else "revoked"
    for token in secrets.api_tokens:
        print_stderr(f"API token {token.name}: {result}")
    for delivery in secrets.delivery_pins:
        print_stderr(f"delivery PIN {delivery.name}: {result}")
    if secrets.open_invitations:
        print_stderr(f"invitation links {result}: {len(secrets.open_invitations)}")
    return push_access_list(site, None) if secrets.delivery_pins and not args.hand_over_to else 0


def _get_or_create_admin(
    database: ConsoleDatabase, args: argparse.Namespace
) -> admins.AdminAccount:
    """Return the account `args.name`, creating it if needed. Only --role changes its role."""
    if (admin := admins.find_admin(database, args.name)) is None:
        return admins.add_admin(database, args.name, args.role or "admin", get_command_actor())
    if args.role not in (None, admin.role):
        admins.set_role(database, admin.name, args.role, get_command_actor())
    return admin


def _open_site(args: argparse.Namespace, *, create: bool = False) -> Site:
    return open_site(select_photo_directory(args.photos, create=create), get_command_actor())
