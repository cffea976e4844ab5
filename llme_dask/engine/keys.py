"""A cluster's throwaway TLS key. Whoever reaches Dask can run code, so only the holders of the key may.

`python -m llme_dask.engine.keys FILE` makes one, unless it is there.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from llme_dask.store.files import write_private

_ROLES = ("client", "scheduler", "worker")


def write_key(path: Path) -> Path:
    """Write a new key, and its certificate, which is its own authority, to one file.

    Dask's `Security.temporary` expires after a year, which would stop a service.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=llme")
    always = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *always)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_private(path, (secret + certificate.sign(key, hashes.SHA256()).public_bytes(pem)).decode())
    return path


def security_options(key: Path) -> dict[str, Any]:
    """The arguments of Dask's `Security`, for any role."""
    files = ["tls_ca_file", *(f"tls_{role}_{kind}" for role in _ROLES for kind in ("cert", "key"))]
    return dict.fromkeys(files, str(key)) | {"require_encryption": True}


def client_environment(key: Path) -> dict[str, str]:
    """The variables with which another process connects."""
    return {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(key) for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY")}


if __name__ == "__main__" and not Path(sys.argv[1]).exists():
    write_key(Path(sys.argv[1]))
