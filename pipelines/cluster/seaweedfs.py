"""SeaweedFS, the S3 server of `cpnet services`."""

import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

HOST = "127.0.0.1"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def command(folder: Path, ports: dict[str, int]) -> list[str]:
    """Return the command for an S3 server on loopback, without telemetry."""
    return [
        *("weed", "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.ip.bind={HOST}"),
        "-disableHttp",
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=500", "-master.volumeSizeLimitMB=1024"),
        *(f"-{name}={ports[name]}" for name in PORTS),
    ]


def locks(folder: Path) -> dict[str, str]:
    """Return the variables that close its inner ports, through which any local user could otherwise change a file."""
    (both := folder / "seaweedfs.pem").write_bytes(_key_and_certificate())
    tokens = ("SIGNING", "FILER_SIGNING", "FILER_SIGNING_READ")
    peers = [f"{part}_{file}" for part in ("MASTER", "VOLUME", "FILER", "S3", "CLIENT") for file in ("CERT", "KEY")]
    signed = {f"WEED_JWT_{name}_KEY": secrets.token_hex(24) for name in tokens}
    return signed | {f"WEED_GRPC_{name}": str(both) for name in ("CA", *peers)}


def _key_and_certificate() -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=cpnet"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate.public_bytes(Encoding.PEM)
