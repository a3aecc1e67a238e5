"""The console's listen address, public URL, self-signed certificate and reverse proxy support."""

import datetime
import ipaddress
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ifaddr
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edgeface.common.errors import UsageError
from edgeface.common.files import write_private_file
from edgeface.config.section import is_loopback
from edgeface.web.common.server import WsgiApp

DEFAULT_PORT = 8443
_WILDCARD_ADDRESSES = ("0.0.0.0", "::")
# Apple platforms reject a certificate that is valid for more than 825 days.
_CERTIFICATE_VALIDITY_DAYS = 820
_RENEWAL_MARGIN_DAYS = 90


@dataclass(frozen=True)
class ConsoleAddress:
    """The console's network settings. Raises UsageError if `port`, `url` or a proxy is invalid."""

    listen: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    # The paths of the TLS certificate file and its key file.
    certificate: tuple[Path, Path] | None = None
    url: str | None = None  # the public URL, for a different hostname or a reverse proxy
    proxies: tuple[str, ...] = ()  # addresses or networks whose X-Forwarded-For is trusted

    def __post_init__(self) -> None:
        if not 0 < self.port < 2**16:
            raise UsageError(f"--port must be between 1 and 65535, got {self.port}", port=self.port)
        if self.url is not None:
            validate_public_url(self.url)
        try:
            for proxy in self.proxies:
                ipaddress.ip_network(proxy)
        except ValueError as error:
            raise UsageError(
                f"--proxy must be an IP address or network, got {proxy[:60]!r}: {error}"
            ) from None

    @property
    def uses_tls(self) -> bool:
        """Whether the console itself terminates TLS."""
        return self.certificate is not None or not is_loopback(self.listen)

    @property
    def is_secure(self) -> bool:
        """Whether browsers connect by HTTPS, directly or through a proxy."""
        return self.url.startswith("https:") if self.url else self.uses_tls

    @property
    def is_remotely_reachable(self) -> bool:
        """Whether the public URL has a non-loopback host."""
        return not is_loopback(urlsplit(self.get_public_url()).hostname or "")

    def get_public_url(self) -> str:
        """Return the base URL for browsers, without a trailing slash."""
        if self.url:
            return self.url.rstrip("/")
        host = self.listen
        if host in _WILDCARD_ADDRESSES:
            host = next(iter(_list_network_addresses()), "127.0.0.1")
        host = f"[{host}]" if ":" in host else host
        return f"http{'s' if self.uses_tls else ''}://{host}:{self.port}"

    def wrap_proxy_middleware(self, app: WsgiApp) -> WsgiApp:
        """Wrap `app` to apply X-Forwarded-For from trusted proxies and the URL path prefix."""
        prefix = urlsplit(self.url or "").path.rstrip("/")
        trusted_networks = [ipaddress.ip_network(proxy) for proxy in self.proxies]

        def call_app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
            client_address = environ.get("HTTP_X_FORWARDED_FOR", "").rpartition(",")[2].strip()
            if client_address and any(
                ipaddress.ip_address(environ["REMOTE_ADDR"]) in network
                for network in trusted_networks
            ):
                environ["REMOTE_ADDR"] = client_address[:45]
            # Some proxies strip the prefix, and others forward it.
            if f"{environ['PATH_INFO']}/".startswith(f"{prefix}/"):
                environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix) or "/"
            environ["SCRIPT_NAME"] = prefix
            return app(environ, start_response)

        return call_app


def validate_public_url(url: str) -> str:
    """Return `url` without a trailing slash. Raises UsageError if it is malformed or insecure."""
    try:
        components = urlsplit(url)
        is_valid = components.scheme in ("http", "https") and components.port != 0 and url.isascii()
    except ValueError:
        is_valid = False
    if (
        not is_valid
        or not components.hostname
        or components.query
        or components.fragment
        or components.username
    ):
        redacted_url = re.sub("[^/]*@", "***@", url)[:200]
        raise UsageError(
            f"--url must be a URL such as https://doors.example.org, got {redacted_url!r}",
            url=redacted_url,
        )
    if components.scheme == "http" and not is_loopback(components.hostname):
        raise UsageError(
            f"--url must use https:// for the non-loopback host {components.hostname!r}; "
            "http:// would send passwords and photos unencrypted"
        )
    return url.rstrip("/")


def ensure_self_signed_certificate(directory: Path, address: ConsoleAddress) -> Path:
    """Return the self-signed PEM file in `directory`; create or renew it for `address` if needed.

    A change of `address` does not replace the certificate, because each new certificate triggers a
    warning in every browser.
    """
    path, now = directory / "console.pem", datetime.datetime.now(datetime.UTC)
    try:
        existing_certificate = x509.load_pem_x509_certificate(path.read_bytes())
        renewal_time = existing_certificate.not_valid_after_utc - datetime.timedelta(
            _RENEWAL_MARGIN_DAYS
        )
        if existing_certificate.not_valid_before_utc <= now < renewal_time:
            return path
    except FileNotFoundError, ValueError:
        pass
    machine_name = socket.gethostname().partition(".")[0]
    public_host = urlsplit(address.get_public_url()).hostname or "localhost"
    hosts = dict.fromkeys(
        (public_host, f"{machine_name}.local", "localhost", "127.0.0.1", *_list_network_addresses())
    )
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "edgeface console")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(1))
        .not_valid_after(now + datetime.timedelta(_CERTIFICATE_VALIDITY_DAYS))
        .add_extension(x509.SubjectAlternativeName(map(_to_general_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private_key_pem = key.private_bytes(pem, key_format, serialization.NoEncryption())
    write_private_file(path, certificate.public_bytes(pem) + private_key_pem)
    return path


def compute_certificate_fingerprint(certificate_path: Path) -> str:
    """Return the SHA-256 fingerprint of `certificate_path` as space-separated upper-case hex."""
    certificate = x509.load_pem_x509_certificate(certificate_path.read_bytes())
    return certificate.fingerprint(hashes.SHA256()).hex(" ").upper()


def _to_general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _list_network_addresses() -> list[str]:
    """Return this host's IPv4 addresses, with those of containers and tunnels last."""
    virtual_prefixes = ("docker", "br-", "veth", "virbr", "tun", "utun", "tailscale", "wg")
    adapters = sorted(
        ifaddr.get_adapters(), key=lambda adapter: adapter.nice_name.startswith(virtual_prefixes)
    )
    addresses = (entry.ip for adapter in adapters for entry in adapter.ips)
    return [
        ip for ip in addresses if isinstance(ip, str) and not ip.startswith(("127.", "169.254."))
    ]
