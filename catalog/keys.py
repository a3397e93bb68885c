"""The SSH key of one MPI Workflow. Only the controller makes one, so no preview can print it."""

from base64 import b64encode

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from nvcre.api.base import Object


def with_ssh_key(secret: Object) -> Object:
    """The Secret with a new key pair. ECDSA, because sshd in FIPS mode refuses Ed25519."""
    key = ec.generate_private_key(ec.SECP256R1())
    files = {
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        "key.pub": key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n",
    }
    return secret | {"data": {name: b64encode(data).decode() for name, data in files.items()}}
