"""edgeface restore: restore the door's state from a backup."""

import argparse
from pathlib import Path

from edgeface.cli.common import prompts
from edgeface.cli.common.active_door import load_active_config
from edgeface.cli.common.door_results import print_response
from edgeface.common.errors import UsageError
from edgeface.config.file import add_config_argument, find_config, load_config
from edgeface.provision import restore
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface restore` to `parser`."""
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE")
    parser.add_argument(
        "--confirm",
        action="store_true",
        help="after a restore or data loss, confirm that revocations and access restrictions are "
        "up to date",
    )
    parser.add_argument(
        "--anyway",
        action="store_true",
        help="with --confirm: use the backup's access list, although nothing was deployed since",
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="restore even if the door has been in use since the backup",
    )
    add_config_argument(parser)
    parser.epilog = "Without a terminal, the passphrase is read from EDGEFACE_PASSPHRASE."


def run_command(args: argparse.Namespace) -> int:
    """Restore from `args.file`, or end the restore lockout if `args.confirm` is set."""
    if args.confirm == (args.file is not None):
        raise UsageError(
            f"specify either FILE or --confirm, got {'both' if args.confirm else 'neither'}: "
            "restore FILE first, then check the revocations and use --confirm"
        )
    if args.confirm:
        config = load_active_config(args.config)
        print_response(
            restore.confirm_restore(config, get_command_actor(), allow_stale_list=args.anyway)
        )
        return 0

    def confirm_overwrite(newer_entry_count: int) -> bool:
        return args.replace or prompts.prompt_confirmation(
            f"This door has been in use since the backup "
            f"({newer_entry_count} audit log entries, which are kept). "
            "Restore, and lock it until you confirm?"
        )

    config = load_config(args.config)
    config_path, actor = find_config(args.config), get_command_actor()
    print_response(
        restore.restore_backup(
            config, config_path, args.file, prompts.read_passphrase, confirm_overwrite, actor
        )
    )
    return 0
