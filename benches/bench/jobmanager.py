"""A real JobManager's CPU for each of the operator's calls, direct and through the gateway.

The call is GET /v1/jobs/overview with one job running, on a connection of its own. There are fewer
clients than pooled connections, so none waits and no call is shared.
"""

import argparse
import os
import statistics
from functools import partial
from pathlib import Path

from harness import flink

from rig import clients, cores, gateway, report, usage
from rig.options import add_rounds, positive
from rig.rounds import interleave, ratios, spread

CLIENTS = 8
HOST = "orders-rest.prod:8081"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flink", choices=flink.VERSIONS, default=flink.VERSIONS[0], help="release"
    )
    parser.add_argument("--warm-up", type=positive, default=12, help="rounds before any count")
    add_rounds(parser, rounds=7, seconds=2)


def needs(options: argparse.Namespace) -> list[str]:
    return ["java", "javac"]


def run(options: argparse.Namespace, folder: Path) -> None:
    # The harness trades the optimizing compiler for a quick start, which would inflate every cost.
    os.environ["_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=4"
    report.progress(f"starting Flink {options.flink}, which is fetched on first use")
    with (
        cores.pinned(*cores.GRANTED),
        flink.Cluster(options.flink, folder / "flink", slots=1) as cluster,
        gateway.serve(folder, {"orders.prod": cluster.url}) as proxy,
    ):
        cluster.run_job("enrich-orders")
        assert cluster.jobmanager
        turns = {
            name: partial(turn, port, cluster.jobmanager.pid, options.seconds)
            for name, port in {"Direct": cluster.port, "Through the gateway": proxy.port}.items()
        }
        report.progress("warming the JVM up")
        interleave(turns, options.warm_up)
        report.progress("measuring")
        readings = interleave(turns, options.rounds)
        if shared := proxy.metric("flink_gateway_shared_reads_total"):
            raise report.BenchError(f"{shared:.0f} reads shared a call, which flatters the gateway")

    costs = {name: [cpu_us for _, cpu_us in rounds] for name, rounds in readings.items()}
    report.table(
        f"What the operator's call costs a Flink {options.flink} JobManager",
        ["Route", "JobManager CPU µs/request", "Ratio (range)", "Requests"],
        (
            [
                name,
                f"{statistics.median(cpu_us):.1f}",
                spread(ratios(cpu_us, costs["Direct"])),
                f"{sum(calls for calls, _ in readings[name]):,}",
            ]
            for name, cpu_us in costs.items()
        ),
    )
    report.paragraph(f"{CLIENTS} clients, and no call was shared. The JVM may use every core.")


def turn(port: int, pid: int, seconds: int) -> tuple[int, float]:
    """The number of calls, and the JobManager's CPU microseconds for each."""
    before = usage.cpu_seconds(pid)
    with cores.pinned(cores.LOAD):
        calls = clients.operator_style(port, HOST, "/v1/jobs/overview", CLIENTS, seconds)
    return calls, (usage.cpu_seconds(pid) - before) / calls * 1e6
