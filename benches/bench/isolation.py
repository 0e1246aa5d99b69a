"""What one cluster's trouble costs another, and what a crowd costs a slow JobManager.

One client asks a healthy cluster at a fixed rate. Every turn has a new gateway, so that nothing is
left over from the last; all three clusters are on its one IO thread.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

from harness.processes import wait_until

from rig import clients, gateway, origin, report, slow_jobmanager, wrk
from rig.options import add_rounds, positive
from rig.rounds import interleave, ratios, spread
from rig.usage import MIB

# Socket buffers would swallow a small log whole, and the gateway would never feel the stall.
HUGE_LOG = 64 * MIB
CROWD = 300
SLOW_SECONDS = 0.2


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rate", type=positive, default=1000, help="healthy requests a second")
    add_rounds(parser, rounds=31, seconds=1)


def needs(options: argparse.Namespace) -> list[str]:
    return ["nginx", "wrk"]


def run(options: argparse.Namespace, folder: Path) -> None:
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

        def turn(trouble: list[str]) -> list[float]:
            urls = {"healthy": upstream.url}
            if trouble:
                urls |= {"hung": f"http://127.0.0.1:{silent}", "logs": upstream.url}
            with gateway.serve(folder, urls) as proxy, clients.waiting(proxy.port, trouble):
                queued = partial(proxy.metric, "flink_gateway_upstream_queued")
                wait_until(lambda: queued() >= len(trouble) / 2, "the clients to queue", timeout=8)
                ask = partial(clients.paced, proxy.port, healthy, origin.JOB_SIZE, options.rate)
                ask(0.5)  # to warm up
                return ask(options.seconds)

        report.progress("a healthy cluster, alone and beside trouble")
        turns = {name: partial(turn, paths) for name, paths in troubles.items()}
        latencies = interleave(turns, options.rounds)

    p99 = {
        name: [statistics.quantiles(turn, n=100)[-1] for turn in rounds]
        for name, rounds in latencies.items()
    }
    report.table(
        f"A healthy cluster's latency at {options.rate:,} requests a second",
        ["Beside it", "p50 ms", "p99 ms", "p99 over alone (range)"],
        (
            [
                name,
                f"{statistics.median(map(statistics.median, latencies[name])):.3f}",
                f"{statistics.median(tails):.3f}",
                spread(ratios(tails, p99["Alone"])),
            ]
            for name, tails in p99.items()
        ),
    )


def crowd(options: argparse.Namespace, folder: Path) -> None:
    report.progress("a crowd on one URL")
    load = wrk.Load([f"/clusters/slow{slow_jobmanager.PATH}"], origin.JOB_SIZE, CROWD)
    with (
        slow_jobmanager.serve(SLOW_SECONDS) as slow,
        gateway.serve(folder, {"slow": slow.url}) as proxy,
    ):
        reading = wrk.run(wrk.Turn(proxy.url, load, proxy.process.pid), 5 * options.seconds)
        rejected = proxy.metric("flink_gateway_rejections_total")
    report.table(
        f"{CROWD} clients polling one URL of a JobManager that takes {SLOW_SECONDS * 1e3:.0f} ms",
        ["Served", "Refused", "Upstream calls", "Served per call", "p99 ms"],
        [
            [
                f"{reading.requests:,}",
                f"{rejected:.0f}",
                f"{slow.calls:,}",
                f"{reading.requests / slow.calls:.1f}",
                f"{reading.p99_ms:.0f}",
            ]
        ],
    )
