"""What one cluster's trouble costs another, and what a crowd costs a slow JobManager.

One client asks a healthy cluster at a fixed rate. Each kind of trouble has a gateway of its own, new
in each round, with all clusters on one IO thread. The gateways take turns in short slices, so that
the machine's own pauses fall on all alike, and are stopped in between, so that none slows another.
"""

import argparse
import signal
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from harness.gateway import Gateway
from harness.jobmanager import JobManager
from harness.processes import wait_until
from harness.raw_server import Exchange

from rig import clients, cores, gateway, origin, report, wrk
from rig.options import add_rounds, positive
from rig.rounds import interleave, ratios, spread
from rig.usage import MIB

# Socket buffers would swallow a small log whole, and the gateway would never feel the stall.
HUGE_LOG = 64 * MIB
CROWD = 300
SLOW_SECONDS = 0.2
SLICE_SECONDS = 0.05
# A slice's first requests pay for the connection and for waking the gateway, and do not count.
WAKING = 3


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rate", type=positive, default=1000, help="healthy requests a second")
    add_rounds(parser, rounds=31, seconds=1)


def needs(options: argparse.Namespace) -> list[str]:
    return ["nginx", "wrk"]


def run(options: argparse.Namespace, folder: Path) -> None:
    with cores.kept_awake():
        neighbours(options, folder)
    crowd(options, folder)


def neighbours(options: argparse.Namespace, folder: Path) -> None:
    troubles = {
        "Alone": [],
        "Alone again, to show the noise": [],
        f"{CROWD} clients wait for a hung cluster": origin.job_paths("/clusters/hung")[:CROWD],
        f"{CROWD} clients stall on another's logs": origin.log_paths("/clusters/logs")[:CROWD],
    }
    healthy = origin.job_paths("/clusters/healthy")
    with origin.serve(folder, log_size=HUGE_LOG) as upstream, origin.silent_port() as silent:

        @contextmanager
        def beside(trouble: list[str]) -> Iterator[Gateway]:
            urls = {"healthy": upstream.url}
            if trouble:
                urls |= {"hung": f"http://127.0.0.1:{silent}", "logs": upstream.url}
            with gateway.serve(folder, urls) as proxy, clients.waiting(proxy.port, trouble):
                queued = partial(proxy.metric, "flink_gateway_upstream_queued")
                wait_until(lambda: queued() >= len(trouble) / 2, "the clients to queue", timeout=8)
                # To warm up, and for the stalled clients' buffers to fill.
                clients.paced(proxy.port, healthy, origin.JOB_SIZE, options.rate, 0.5)
                proxy.process.signal(signal.SIGSTOP)
                yield proxy
                proxy.process.signal(signal.SIGCONT)
                if queued() < len(trouble) / 2:
                    raise report.BenchError("the trouble ended before the round; lower --seconds")

        def ask(proxy: Gateway) -> list[float]:
            proxy.process.signal(signal.SIGCONT)
            slice_ = clients.paced(proxy.port, healthy, origin.JOB_SIZE, options.rate, SLICE_SECONDS)
            proxy.process.signal(signal.SIGSTOP)
            return slice_[WAKING:]

        report.progress("a healthy cluster, alone and beside trouble")
        latencies: dict[str, list[list[float]]] = {name: [] for name in troubles}
        for _ in range(options.rounds):
            with ExitStack() as stack:
                turns = {
                    name: partial(ask, stack.enter_context(beside(paths)))
                    for name, paths in troubles.items()
                }
                for name, slices in interleave(turns, int(options.seconds / SLICE_SECONDS)).items():
                    latencies[name].append(list(chain(*slices)))

    def p99(samples: Iterable[float]) -> float:
        return statistics.quantiles(samples, n=100)[-1]

    alone = latencies["Alone"]
    report.table(
        f"A healthy cluster's latency at {options.rate:,} requests a second, over all rounds",
        ["Beside it", "p50 ms", "p99 ms", "p99 over alone", "By round (range)", "p99.9 ms"],
        (
            [
                name,
                f"{statistics.median(chain(*rounds)):.3f}",
                f"{p99(chain(*rounds)):.3f}",
                f"{p99(chain(*rounds)) / p99(chain(*alone)):.2f}",
                spread(ratios(map(p99, rounds), map(p99, alone))),
                f"{statistics.quantiles(chain(*rounds), n=1000)[-1]:.2f}",
            ]
            for name, rounds in latencies.items()
        ),
    )


def crowd(options: argparse.Namespace, folder: Path) -> None:
    def take_its_time(exchange: Exchange) -> None:
        if exchange.path == path:
            time.sleep(SLOW_SECONDS)
        slow.as_flink(exchange)

    report.progress("a crowd on one URL")
    (path,) = origin.job_paths("", [0])
    load = wrk.Load([f"/clusters/slow{path}"], origin.JOB_SIZE, CROWD)
    with JobManager(respond=take_its_time) as slow, gateway.serve(folder, {"slow": slow.url}) as proxy:
        reading = wrk.run(wrk.Turn(proxy.url, load, proxy.process.pid), 5 * options.seconds)
        rejected = proxy.metric("flink_gateway_rejections_total")
    calls = len(slow.arrivals(path))
    report.table(
        f"{CROWD} clients polling one URL of a JobManager that takes {SLOW_SECONDS * 1e3:.0f} ms",
        ["Served", "Refused", "Upstream calls", "Served per call", "p99 ms"],
        [
            [
                f"{reading.requests:,}",
                f"{rejected:.0f}",
                f"{calls:,}",
                f"{reading.requests / calls:.1f}",
                f"{reading.p99_ms:.0f}",
            ]
        ],
    )
