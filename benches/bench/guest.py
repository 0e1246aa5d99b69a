"""What the gateway's polls and health checks cost a real JobManager.

Each Flink version runs four healthy jobs that make a checkpoint every 3 s. The JobManager's CPU is
taken without a gateway, twice with one, and without again, so that a JVM that warms up favours neither.
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

from harness import flink, sick

from rig import gateway, report, usage
from rig.options import positive

JOBS = 4


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=positive, default=1, help="of each of the four turns")


def needs(options: argparse.Namespace) -> list[str]:
    return ["javac"]


def run(options: argparse.Namespace, folder: Path) -> None:
    with ExitStack() as stack:
        clusters = [stack.enter_context(flink.Cluster(v, folder / v)) for v in flink.VERSIONS]
        for cluster in clusters:
            for n in range(JOBS):
                job = sick.submit(cluster.api, cluster.version, f"job-{n}", "steady", folder)
                flink.wait_for_state(cluster.api, job, "RUNNING")
        pids = [cluster.jobmanager.pid for cluster in clusters if cluster.jobmanager]
        urls = {cluster.version: cluster.url for cluster in clusters}

        def turn() -> list[float]:
            before = [usage.cpu_seconds(pid) for pid in pids]
            time.sleep(options.minutes * 60)
            used = [usage.cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True)]
            return [seconds / (options.minutes * 60) * 100 for seconds in used]

        report.progress("letting Flink load the classes of its routes")
        with gateway.serve(folder, urls):
            time.sleep(30)
        first = turn()
        with gateway.serve(folder, urls):
            second = turn()
            third = turn()
        fourth = turn()

    report.table(
        f"A JobManager with {JOBS} jobs, in % of a core",
        ["Flink", "Alone", "With a gateway", "The gateway's share"],
        (
            row(version, alone=[first[n], fourth[n]], with_a_gateway=[second[n], third[n]])
            for n, version in enumerate(urls)
        ),
    )


def row(version: str, alone: list[float], with_a_gateway: list[float]) -> list[str]:
    share = statistics.mean(with_a_gateway) - statistics.mean(alone)
    turns = [", ".join(f"{percent:.2f}" for percent in each) for each in (alone, with_a_gateway)]
    return [version, *turns, f"{share:.2f}"]
