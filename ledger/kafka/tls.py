"""Whom a TLS client trusts, and the certificate that it shows."""

import ssl

from ledger.errors import BadInput


def tls_context(
    prefix: str, ca_file: str | None, cert_file: str | None = None, key_file: str | None = None
) -> ssl.SSLContext:
    """`prefix` starts the names of the three settings, for messages."""
    if key_file is not None and cert_file is None:
        raise BadInput(f"{prefix}key_file needs {prefix}cert_file")
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadInput(f"cannot load {prefix}ca_file: {error}") from None
    try:
        if cert_file is not None:
            context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        raise BadInput(f"cannot load {prefix}cert_file or {prefix}key_file: {error}") from None
    return context
