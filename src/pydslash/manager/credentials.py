"""The file that says where a manager listens, and lets its holder in.

One certificate and its key serve the manager, its workers and its clients: each end of a
connection accepts that certificate alone.
"""

import dataclasses
import datetime
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydslash.errors import FileError
from pydslash.io.output import about, whole_file
from pydslash.manager.errors import UnreachableError

FORMAT, FORMAT_VERSION = "pydslash manager credentials", 1
FILE_NAME = "credentials.json"
LOOPBACK = "127.0.0.1"
Place = str | os.PathLike[str] | None


def manager_place(given: Place) -> Path:
    """A manager's folder, or a copy of its credentials file."""
    place = given or os.environ.get("PYDSLASH_MANAGER") or "~/.pydslash/manager"
    return Path(place).expanduser().absolute()


@dataclass(frozen=True)
class Credentials:
    host: str
    port: int
    certificate: str
    key: str = dataclasses.field(repr=False)

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def new(cls) -> Self:
        """Dask's own would expire after a year, and take a working pool down with them."""
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "dslash manager")])
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        certificate = x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - day, now + 36500 * day
        ).sign(key, hashes.SHA256())
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return cls(LOOPBACK, 0, certificate.public_bytes(pem).decode(), secret.decode())

    @classmethod
    def read(cls, place: Path) -> Self:
        with about(place):
            path = place / FILE_NAME if place.is_dir() else place
            if not path.exists():
                raise UnreachableError(
                    f"there are no credentials at {place}: start `dslash manager`, or give its "
                    "folder or a copy of its credentials with --manager or PYDSLASH_MANAGER"
                )
        with about(path):
            if path.stat().st_mode & 0o077:
                raise FileError("only its owner may have access to this file: chmod 600 it")
            try:
                stored = json.loads(path.read_bytes())
                if (stored["format"], stored["format_version"]) != (FORMAT, FORMAT_VERSION):
                    raise FileError("these credentials are for another version of pydslash")
                return cls(stored["host"], stored["port"], stored["certificate"], stored["key"])
            except (ValueError, KeyError, TypeError):
                raise FileError("this is not a manager's credentials file") from None

    def write(self, folder: Path) -> None:
        stored = {"format": FORMAT, "format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        with whole_file(folder / FILE_NAME, overwrite=True) as draft:
            draft.touch(0o600)
            draft.write_text(json.dumps(stored, indent=1))
