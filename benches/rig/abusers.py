"""Every known way to starve a gateway or fill its memory."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.gateway import Gateway
from harness.http import Client

from rig import crowds, logins, origin
from rig.crowds import Crowd, http1, http2
from rig.report import BenchError

VIEWERS = [f"viewer{number}" for number in range(16)]
ROLES = {
    "deployer": "admin",
    "runner": "admin",
    "uploader": "admin",
    "editor": "editor",
    **dict.fromkeys(VIEWERS, "viewer"),
}
CHUNKED = {"transfer-encoding": "chunked"}


@dataclass(frozen=True)
class Target:
    """The gateway that callers reach, which may be a hub."""

    gateway: Gateway
    tls_port: int
    tokens: Mapping[str, str]
    cluster_suffix: str

    @property
    def host(self) -> dict[str, str]:
        """A cookie may be good only for the origin that it came from."""
        return {"host": f"localhost:{self.gateway.port}"}

    def cluster(self, name: str) -> str:
        return f"/clusters/{name}{self.cluster_suffix}"

    def login(self, name: str) -> dict[str, str]:
        return {"authorization": f"Bearer {self.tokens[name]}"}


def everyone(target: Target) -> list[Crowd]:
    """The clusters `abused`, `hung`, `slow` and `stuck` must exist, and a token for each of ROLES."""
    return [*_never_read(target), *_never_finish(target), *_wait_for_flink(target), *_flood_sign_in(target)]


def _never_read(target: Target) -> list[Crowd]:
    port = target.gateway.port
    viewers = [target.login(name) for name in VIEWERS]
    abused = target.cluster("abused")
    large = f"GET {abused}/jobs/large"
    return [
        *(Crowd(1, port, http1(large, viewer), lifetime=5) for viewer in viewers),
        Crowd(16, port, http1(f"GET {abused}/jobmanager/logs/large", target.login("deployer"))),
        Crowd(10, target.tls_port, http2(large, viewers[2], 100)),
        Crowd(5, port, http1(f"GET /jobs?cluster={'*z,' * 20_000}", viewers[3]), lifetime=1),
        Crowd(134, port, http1("GET /jobs/overview", viewers[4])),
        Crowd(1_811, port, http1(f"GET {abused}/jobs/medium", viewers[5])),
    ]


def _never_finish(target: Target) -> list[Crowd]:
    port = target.gateway.port
    admin_port = int(target.gateway.admin_address.rpartition(":")[2])
    deployer = target.login("deployer")
    large = f"GET {target.cluster('abused')}/jobs/large"
    hung = target.cluster("hung")
    uploader = target.login("uploader")
    part_of_a_jar = http1(f"POST {hung}/jars/upload", uploader | {"content-length": "10000000"}, bytes(60_000))
    return [
        Crowd(12, port, http1(large, target.login(VIEWERS[0]) | CHUNKED) + b"1\r\na\r\n"),
        Crowd(60, port, part_of_a_jar),
        Crowd(4, target.tls_port, http2(f"POST {hung}/jars/upload", deployer, 8, body_size=60_000)),
        Crowd(10, target.tls_port, http2(f"POST {hung}/jars/x/run", {}, 100, body_size=60_000)),
        Crowd(256, admin_port, b""),
        Crowd(16_384, target.tls_port, crowds.PREFACE, lifetime=120),
        Crowd(2_000, port, b"GET / HTTP/1.1\r\nx: " + b"x" * 60_000),
    ]


def _wait_for_flink(target: Target) -> list[Crowd]:
    port = target.gateway.port
    hung = target.cluster("hung")
    editor = target.login("editor")
    savepoints = f"jobs/{origin.HUNG_JOB}/savepoints"
    resets = crowds.http2_resets(f"POST {target.cluster('slow')}/jars/x/run", target.login("runner"), 50)
    return [
        Crowd(16_400, port, http1(f"GET {hung}/jobs/overview", target.login(VIEWERS[1])), lifetime=40),
        Crowd(5_935, port, http1(f"POST {hung}/jars/x/run", target.login("deployer"), bytes(60_000)), lifetime=40),
        Crowd(64, port, http1(f"POST {target.cluster('abused')}/{savepoints}", editor, b"{}"), lifetime=40),
        # There downloads come and go, which frees connections. Here nothing does.
        Crowd(64, port, http1(f"POST {target.cluster('stuck')}/{savepoints}", editor, b"{}"), lifetime=40),
        Crowd(1, target.tls_port, crowds.PREFACE, resets, lifetime=5),
    ]


def _flood_sign_in(target: Target) -> list[Crowd]:
    # A made-up code reaches the provider only with the state and cookie of a sign-in that has begun.
    visitor = logins.Visitor(Client(target.gateway.url, target.host))
    redirect = visitor.post("/auth/login")
    if redirect.status != 303:
        raise BenchError(f"a sign-in at the provider does not begin: {redirect!r}")
    callback = f"GET {logins.callback_for(redirect, code='made-up')}"

    port = target.gateway.port
    wrong_token = {"authorization": "Bearer a-wrong-token-0123456789"}
    return [
        Crowd(400, port, http1("GET /jobs", wrong_token), lifetime=5),
        Crowd(400, port, http1("POST /auth/login", target.host | CHUNKED), lifetime=8),
        Crowd(400, port, http1(callback, target.host | visitor.cookie_header), lifetime=10),
    ]
