"""A cluster's certificate authority, its certificates and its kubeconfig files."""

import base64
import json
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM
_AUTHORITY = x509.Name.from_rfc4514_string("CN=nvcre-sandbox")


@dataclass(frozen=True)
class Credentials:
    """The files of one cluster. A `.pem` holds a certificate and its key."""

    folder: Path

    @property
    def authority(self) -> Path:
        return self.folder / "authority.crt"

    @property
    def server(self) -> Path:
        """Serves 127.0.0.1, and signs ServiceAccount tokens."""
        return self.folder / "server.pem"

    @property
    def admin(self) -> Path:
        return self.folder / "admin.pem"

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        signer = ec.generate_private_key(ec.SECP256R1())
        self.authority.write_bytes(_certificate(_AUTHORITY, signer, signer))
        for path, subject in (self.server, "CN=server"), (self.admin, "CN=admin,O=system:masters"):
            key = ec.generate_private_key(ec.SECP256R1())
            private = key.private_bytes(
                _PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
            name = x509.Name.from_rfc4514_string(subject)
            path.write_bytes(_certificate(name, key, signer) + private)

    def client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.authority)
        context.load_cert_chain(self.admin)
        return context

    def server_context(self) -> ssl.SSLContext:
        """Admits only clients that this cluster's authority has signed."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.authority)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(self.server)
        return context

    def write_kubeconfig(self, path: Path, server: str, token: str | None = None) -> Path:
        """For the holder of `token`, or else for the administrator."""
        admin = _inline(self.admin)
        as_admin = {"client-certificate-data": admin, "client-key-data": admin}
        cluster = {"server": server, "certificate-authority-data": _inline(self.authority)}
        name = "nvcre-sandbox"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token} if token else as_admin}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path


def _inline(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> bytes:
    now = datetime.now(UTC)
    is_authority = key is signer
    builder = x509.CertificateBuilder(
        issuer_name=_AUTHORITY,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=365),
    )
    usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
    # From Python 3.13 on, a chain without key identifiers and key usage is refused.
    for extension, critical in [
        (x509.BasicConstraints(ca=is_authority, path_length=None), True),
        (usage, True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
        (x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False),
    ]:
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM)
