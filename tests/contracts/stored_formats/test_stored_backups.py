"""Door backups and key backups of format 2."""

import hashlib

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from edgeface.cli.main import main
from tests.contracts.stored_formats.support import (
    DEFAULT_TIME,
    PASSPHRASE,
    assert_matches_snapshot,
    derive_key,
    derive_public_key_hex,
    load_snapshot,
    requires_linux,
    set_clock,
)
from tests.support import run_json_command

# The salt and SHA-256 of a backup of the signing key that `edgeface key backup` wrote.
KEY_BACKUP_SALT = bytes.fromhex("6142ffff802fcf73711d3124bf74605f")
KEY_BACKUP_SHA256 = "e14767dabeb845834198429f1fe4ac1ecae3bd79992ad9d570aa8650765c8776"


def build_key_backup():
    """Return the header, then the key and an empty chunk, each encrypted and length-prefixed."""
    header = b"edgeface vault 2 signing key\n" + KEY_BACKUP_SALT
    cipher = ChaCha20Poly1305(
        hashlib.scrypt(PASSPHRASE.encode(), salt=header, n=2**15, r=8, p=4, maxmem=2**26, dklen=32)
    )
    content = header
    for index, chunk in enumerate([derive_key("signing").private_bytes_raw(), b""]):
        ciphertext = cipher.encrypt(index.to_bytes(12), chunk, header)
        content += len(ciphertext).to_bytes(4) + ciphertext
    return content


def test_key_backup_restores_signing_key(tmp_path, monkeypatch, capsys):
    content = build_key_backup()
    assert hashlib.sha256(content).hexdigest() == KEY_BACKUP_SHA256
    (tmp_path / "key.backup").write_bytes(content)
    monkeypatch.setenv("EDGEFACE_PASSPHRASE", PASSPHRASE)
    assert main(["key", "restore", str(tmp_path / "key.backup")]) == 0
    capsys.readouterr()
    assert main(["key"]) == 0
    assert capsys.readouterr().out.strip() == derive_public_key_hex("signing")


@requires_linux
def test_door_backup_restores_complete_state(fixture_root, tmp_path, monkeypatch, capsys):
    set_clock(monkeypatch, DEFAULT_TIME)
    original_config = (fixture_root / "doors/front/door.toml").read_bytes()
    config_path = tmp_path / "door.toml"
    config_path.write_bytes(original_config + b"\n# differs from the backup\n")
    options = ["--config", str(config_path)]

    assert main(["restore", str(fixture_root / "front.backup"), *options]) == 0
    assert_matches_snapshot(
        run_json_command(capsys, "status", "--people", *options), "restored-people"
    )
    assert main(["restore", "--confirm", "--anyway", *options]) == 0
    people = run_json_command(capsys, "status", "--people", *options)
    # The confirmation cancels the unused one-time PIN, and changes nothing else.
    (delivery,) = (person for person in people if person["name"] == "Parcel 18")
    assert (delivery["revoked"], delivery["code"]) == (True, "used_up")
    delivery.update(revoked=False, code=None)
    assert_matches_snapshot(people, "front-people")

    # The last entry of the original log records the backup itself.
    expected_hashes = [entry["hash"] for entry in load_snapshot("front-log")[:-1]]
    hashes = [entry["hash"] for entry in run_json_command(capsys, "log", "--last", 1000, *options)]
    assert hashes[: len(expected_hashes)] == expected_hashes
    assert main(["log", "--verify", *options]) == 0
    assert main(["log", "--picture", "57", *options]) == 0
    assert (tmp_path / "57.jpg").read_bytes() == (fixture_root / "probes/snapshot.jpg").read_bytes()

    assert (tmp_path / "door.toml.restored").read_bytes() == original_config
    trusted_keys = (tmp_path / "state/trusted-keys").read_text().split()
    assert sorted(trusted_keys) == sorted(map(derive_public_key_hex, ["signing", "spare"]))
    (bundle_path,) = (tmp_path / "state/bundles").glob("*.bundle")
    assert bundle_path.read_bytes() == (fixture_root / "site/door.edgeface").read_bytes()
