"""`revoke --undo` at a site."""

from unittest import mock

import pytest

from edgeface.cli.main import main
from edgeface.protocol.client import deploy


@pytest.mark.slow
def test_undo_cancels_local_revocation_in_one_connection(site, local_door, capsys):
    assert main(["deploy", str(site.bundle), "local"]) == 0
    assert main(["revoke", "Linus", "--config", str(local_door.config_path)]) == 0
    capsys.readouterr()
    with mock.patch.object(deploy, "open_connection", wraps=deploy.open_connection) as connect:
        assert main(["revoke", "Linus", "--undo"]) == 0
    connect.assert_called_once_with("local")
    output = "".join(capsys.readouterr())
    assert "revoked at local" not in output and "has a local revocation" not in output
    assert site.open_site().read_snapshot().doors["local"].revoked == ()
