"""Load from wrk, with every reply checked and one process's CPU time read around it."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rig import cores, rounds, usage
from rig.report import BenchError

SCRIPT = Path(__file__).parents[1] / "wrk" / "load.lua"


@dataclass(frozen=True)
class Load:
    paths: Sequence[str]
    reply_size: int
    connections: int = 32
    headers: Mapping[str, str] = field(default_factory=dict)
    method: str = "GET"
    body_size: int = 0


@dataclass(frozen=True)
class Reading:
    requests: int
    per_second: float
    p99_ms: float
    cpu_us: float
    """The watched process's CPU time for each request."""


def operator_style(paths: Sequence[str], reply_size: int, host: str, connections: int = 32) -> Load:
    """Requests as Flink's own client writes them: a connection each, and {} as the body."""
    headers = {
        # wrk adds a Host of its own unless this one is spelled with a capital.
        "Host": host,
        "connection": "close",
        "content-type": "application/json; charset=UTF-8",
    }
    return Load(paths, reply_size, connections, headers, body_size=2)


def run(url: str, load: Load, seconds: int, pid: int) -> Reading:
    """Fails unless every reply was a 200 of the right size."""
    with tempfile.NamedTemporaryFile("w") as paths, cores.pinned(cores.LOAD):
        paths.write("\n".join(load.paths))
        paths.flush()
        command = ["wrk", "-t1", f"-c{load.connections}", f"-d{seconds}s", "--timeout=30s"]
        command += [f"--header={name}: {value}" for name, value in load.headers.items()]
        command += [f"--script={SCRIPT}", url, "--", paths.name, load.method]
        command += [str(load.body_size), str(load.reply_size)]
        before = usage.cpu_seconds(pid)
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 60)
        cpu = usage.cpu_seconds(pid) - before

    if done.returncode != 0:
        raise BenchError(f"wrk failed on {url}: {done.stderr}{done.stdout}")
    counts = json.loads(done.stdout.splitlines()[-1])
    requests = counts["requests"]
    if counts["wrong"] or counts["lost"] or not requests:
        raise BenchError(
            f"{url}{load.paths[0]}: of {requests} replies {counts['wrong']} were wrong, "
            f"and {counts['lost']} requests got none. wrk said:\n{done.stdout}"
        )
    return Reading(
        requests=requests,
        per_second=requests / counts["microseconds"] * 1e6,
        p99_ms=counts["p99"] / 1e3,
        cpu_us=cpu / requests * 1e6,
    )


def median(readings: Iterable[Reading]) -> Reading:
    """Each figure's median, and the total of requests."""
    turns = list(readings)
    return Reading(
        requests=sum(reading.requests for reading in turns),
        per_second=statistics.median(reading.per_second for reading in turns),
        p99_ms=statistics.median(reading.p99_ms for reading in turns),
        cpu_us=statistics.median(reading.cpu_us for reading in turns),
    )


def cpu_range(readings: Sequence[Reading]) -> str:
    costs = [reading.cpu_us for reading in readings]
    return f"{min(costs):.1f}–{max(costs):.1f}"


def cpu_ratio(these: Sequence[Reading], those: Sequence[Reading]) -> float:
    return rounds.ratio((this.cpu_us for this in these), (that.cpu_us for that in those))
