"""A stand-in identity provider, whose tokens are about as long as Keycloak's and GitHub's, and ways to sign in."""

import base64
import json
import secrets
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from harness.http import Client, Response
from harness.processes import run
from harness.raw_server import Exchange, RawServer

# A code is good if it starts so. The rest is the nonce, so the provider need remember nothing.
GOOD_CODE = "good."
# What a provider on another network takes to refuse a code.
REFUSAL_SECONDS = 0.2


class Visitor:
    """Keeps whatever cookies a gateway sets, as a browser does."""

    def __init__(self, gateway: Client) -> None:
        self._gateway = gateway
        self._cookies: dict[str, str] = {}

    @property
    def cookie_header(self) -> dict[str, str]:
        pairs = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        return {"cookie": pairs} if pairs else {}

    def get(self, path: str) -> Response:
        return self._keep_cookies(self._gateway.get(path, self.cookie_header))

    def post(self, path: str, form: Mapping[str, str] | None = None) -> Response:
        headers = {"content-type": "application/x-www-form-urlencoded", **self.cookie_header}
        return self._keep_cookies(self._gateway.request("POST", path, urlencode(form or {}).encode(), headers))

    def sign_in_with_token(self, token: str) -> Response:
        return self.post("/auth/login", {"token": token, "to": "/"})

    def sign_in_at_the_provider(self) -> Response:
        """The callback's response, or the refusal that came before it."""
        redirect = self.post("/auth/login")
        if redirect.status != 303:
            return redirect
        return self.get(callback_for(redirect))

    def _keep_cookies(self, response: Response) -> Response:
        for line in response.headers.get_all("set-cookie", []):
            pair, *attributes = (part.strip() for part in line.split(";"))
            name, _, value = pair.partition("=")
            if value and "max-age=0" not in map(str.lower, attributes):
                self._cookies[name] = value
            else:
                self._cookies.pop(name, None)
        return response


def callback_for(redirect: Response, code: str | None = None) -> str:
    """Where the provider would send a browser that `redirect` sent to it. By default the code is good."""
    asked = dict(parse_qsl(urlsplit(redirect.headers["location"]).query))
    return "/auth/callback?" + urlencode({"code": code or GOOD_CODE + asked["nonce"], "state": asked["state"]})


class Issuer(RawServer):
    """Its one user is in the groups team-0 to team-9."""

    def __init__(self, folder: Path) -> None:
        super().__init__(self._as_a_provider)
        self._key = folder / "issuer.key"
        run(["openssl", "genrsa", "-out", self._key, "2048"])

    def auth(self) -> dict[str, object]:
        """For the gateway's `auth` section. wrk keeps no renewed cookie, so no recheck falls due."""
        return {
            "oidc": {"issuer": self.url, "client_id": "flink", "recheck_interval": "8h"},
            "jwt": [{"name": "ci", "issuer": self.url, "audience": "flink"}],
        }

    def jwt(self, **more_claims: object) -> str:
        header = {"alg": "RS256", "kid": "1"}
        claims = {
            "iss": self.url,
            "aud": "flink",
            "sub": "repo:shop/orders",
            "exp": int(time.time()) + 8 * 3600,
            "others": "x" * 600,
            **more_claims,
        }
        signed = ".".join(_encode(json.dumps(part).encode()) for part in (header, claims))
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self._key], input=signed.encode())
        return f"{signed}.{_encode(signature)}"

    def refused_codes(self) -> int:
        return sum(not _code_of(exchange).startswith(GOOD_CODE) for exchange in self.arrivals("/token"))

    def _as_a_provider(self, exchange: Exchange) -> None:
        if exchange.path == "/token":
            self._redeem(exchange)
        elif exchange.path == "/keys":
            modulus = run(["openssl", "rsa", "-in", self._key, "-noout", "-modulus"]).stdout.partition("=")[2]
            key = {"kty": "RSA", "kid": "1", "e": "AQAB", "n": _encode(bytes.fromhex(modulus))}
            exchange.respond(json.dumps({"keys": [key]}))
        else:
            discovery = {
                "issuer": self.url,
                "jwks_uri": f"{self.url}/keys",
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
            }
            exchange.respond(json.dumps(discovery))

    def _redeem(self, exchange: Exchange) -> None:
        code = _code_of(exchange)
        if not code.startswith(GOOD_CODE):
            time.sleep(REFUSAL_SECONDS)
            exchange.respond('{"error":"invalid_grant"}', 400)
            return
        groups = [f"team-{number}" for number in range(10)]
        tokens = {
            "token_type": "Bearer",
            "access_token": "unused",
            "refresh_token": secrets.token_hex(350),
            "id_token": self.jwt(nonce=code.removeprefix(GOOD_CODE), groups=groups),
        }
        exchange.respond(json.dumps(tokens))


def _code_of(exchange: Exchange) -> str:
    return dict(parse_qsl(exchange.body.decode())).get("code", "")


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
