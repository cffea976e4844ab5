"""A cluster's TLS key. Whoever reaches Dask can run code, so only the holders of the key may."""

import json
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
    unsigned = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 1, 1, tzinfo=UTC),
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    certificate = unsigned.sign(key, hashes.SHA256()).public_bytes(pem)
    write_private(path, (secret + certificate).decode())
    return path


def write_dask_config(path: Path, key: Path) -> None:
    """Write the Dask settings with which a scheduler, a worker or a client uses the key, and refuses all others."""
    tls = {"ca-file": str(key)} | {role: {"cert": str(key)} for role in _ROLES}
    settings = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", "utf-8")  # JSON is YAML too


def security_options(key: Path) -> dict[str, Any]:
    """The arguments of Dask's `Security`, for any role."""
    files = ["tls_ca_file", *(f"tls_{role}_{kind}" for role in _ROLES for kind in ("cert", "key"))]
    return dict.fromkeys(files, str(key)) | {"require_encryption": True}


def client_environment(key: Path) -> dict[str, str]:
    """The variables with which another process connects."""
    return {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(key) for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY")}
