"""A real JobManager's CPU for each of the operator's calls, direct and through the gateway.

The call is GET /v1/jobs/overview on a connection of its own, first with no job and then with one.
There are fewer clients than pooled connections, so none waits and no call is shared.
"""

import argparse
import os
import statistics
from collections.abc import Callable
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
    parser.add_argument("--warm-up", type=positive, default=15, help="rounds before any count")
    add_rounds(parser, rounds=11, seconds=2)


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
        assert cluster.jobmanager
        direct, through = (
            partial(turn, port, cluster.jobmanager.pid, options.seconds)
            for port in (cluster.port, proxy.port)
        )
        rows = [["None", *compare(direct, through, options)]]
        cluster.run_job("enrich-orders")
        rows.append(["One", *compare(direct, through, options)])
        if shared := proxy.metric("flink_gateway_shared_reads_total"):
            raise report.BenchError(f"{shared:.0f} reads shared a call, which flatters the gateway")

    report.table(
        f"What the operator's call costs a Flink {options.flink} JobManager, in CPU µs",
        ["Running jobs", "Direct", "Through the gateway", "Ratio (range)"],
        rows,
    )
    report.paragraph(f"{CLIENTS} clients, and no call was shared. The JVM may use every core.")


def compare(
    direct: Callable[[], float], through: Callable[[], float], options: argparse.Namespace
) -> list[str]:
    turns = {"direct": direct, "through": through}
    report.progress("warming the JVM up, then measuring")
    interleave(turns, options.warm_up)
    costs = interleave(turns, options.rounds)
    medians = [f"{statistics.median(each):.0f}" for each in costs.values()]
    return [*medians, spread(ratios(costs["through"], costs["direct"]))]


def turn(port: int, pid: int, seconds: int) -> float:
    """The JobManager's CPU microseconds for each call."""
    before = usage.cpu_seconds(pid)
    with cores.pinned(cores.LOAD):
        calls = clients.operator_style(port, HOST, "/v1/jobs/overview", CLIENTS, seconds)
    return (usage.cpu_seconds(pid) - before) / calls * 1e6
