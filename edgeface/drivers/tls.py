"""TLS for the door's outgoing connections."""

import ssl
from pathlib import Path

from edgeface.common.errors import InvalidFileError

# OpenSSL's X509_V_ERR_* values.
_VALIDITY_PERIOD_CODES = (9, 10)  # CERT_NOT_YET_VALID, CERT_HAS_EXPIRED
_NAME_MISMATCH_CODES = (62, 64)  # HOSTNAME_MISMATCH, IP_ADDRESS_MISMATCH


class _ClientSocket(ssl.SSLSocket):
    """A TLS socket that closes itself after a failed handshake, which paho does not do."""

    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except OSError:
            self.close()
            raise


class TlsClientContext(ssl.SSLContext):
    """A TLS client context that stores the `ca_file` path for use in error messages."""

    sslsocket_class = _ClientSocket
    ca_file: Path | None = None

    def describe_verification_error(self, error: ssl.SSLCertVerificationError) -> str:
        """Return the cause of `error` and the fix that applies to it."""
        if error.verify_code in _NAME_MISMATCH_CODES:
            fix = "use a host name that the certificate lists"
        elif error.verify_code in _VALIDITY_PERIOD_CODES:
            fix = "check the door's clock, or renew the certificate"
        elif self.ca_file:
            fix = f"{self.ca_file} does not contain the authority that signed the certificate"
        else:
            fix = "set `ca_file` to its certificate authority"
        return f"certificate verify failed ({error.verify_message}); {fix}"


def create_client_context(ca_file: Path | None) -> TlsClientContext:
    """Return a context that verifies hostname and certificate; `ca_file=None` uses system CAs."""
    # Unlike `ssl.create_default_context`, omit VERIFY_X509_STRICT: it rejects a CA without a
    # keyUsage extension, as `openssl req -x509` creates it.
    context = TlsClientContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.ca_file = ca_file
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
        else:
            context.load_default_certs()
    except OSError as error:
        raise InvalidFileError(
            f"cannot load ca_file {ca_file}: {error.strerror}", ca_file=ca_file
        ) from error
    return context
