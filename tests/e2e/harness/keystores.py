"""Key and trust stores, made with keytool as Flink's documentation makes them."""

from __future__ import annotations

from pathlib import Path

from .processes import require, run

PASSWORD = "store-secret"


class Identity:
    """A self-signed certificate. Without `address` it has no subject alternative name, as is usual with Flink."""

    def __init__(self, folder: Path, name: str, address: str | None = None, key: str = "RSA -keysize 2048") -> None:
        self._stem = folder / name
        self.password_file = folder / "store.password"
        self.password_file.write_text(PASSWORD + "\n")
        self.certificate = folder / f"{name}.crt"
        self._store = folder / f"{name}.keystore.PKCS12"
        subject = ["-dname", f"CN={name}", *(["-ext", f"SAN=ip:{address}"] if address else [])]
        _keytool("-genkeypair", "-keystore", self._store, "-alias", name, "-keyalg", *key.split(), *subject)
        self._export("-nokeys", self.certificate)

    def keystore(self, kind: str = "PKCS12") -> Path:
        store = Path(f"{self._stem}.keystore.{kind}")
        if not store.exists():
            source: list[str | Path] = ["-srckeystore", self._store, "-srcstorepass", PASSWORD]
            _keytool("-importkeystore", *source, "-destkeystore", store, "-deststoretype", kind)
        return store

    def truststore(self, kind: str = "PKCS12") -> Path:
        """A store that trusts this certificate alone."""
        store = Path(f"{self._stem}.truststore.{kind}")
        if not store.exists():
            _keytool("-importcert", "-file", self.certificate, "-keystore", store, "-storetype", kind)
        return store

    def pem(self) -> Path:
        """The key and the certificate in one file."""
        return self._export("-nodes", Path(f"{self._stem}.pem"))

    def setting(self, store: Path) -> dict[str, Path]:
        """How the gateway's file names one of these stores."""
        return {"file": store, "password_file": self.password_file}

    def _export(self, what: str, target: Path) -> Path:
        openssl = require("openssl")
        run([openssl, "pkcs12", "-in", self._store, "-passin", f"pass:{PASSWORD}", what, "-out", target])
        return target


def _keytool(*arguments: str | Path) -> None:
    run([require("keytool"), "-J-XX:TieredStopAtLevel=1", *arguments, "-noprompt", "-storepass", PASSWORD])
