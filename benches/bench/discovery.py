"""What discovered clusters cost, and what is left after thousands have come and gone.

A real kube-apiserver and etcd run in a network namespace of their own. Every cluster has its own
pod address there, and one job. Fleets are compared in interleaved rounds, with their polls running.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from harness.gateway import Gateway
from harness.kubernetes import ApiServer
from harness.processes import wait_until

from rig import cores, gateway, network, origin, report, services, usage, wrk
from rig.options import add_rounds, numbers, positive, some_of
from rig.rounds import interleave, ratios, spread

OWN_NETWORK = True
PARTS = ("sizes", "churn")
STARTS = 3


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--parts", type=some_of(PARTS), default=",".join(PARTS), help="any of these")
    add("--clusters", type=numbers, default="1,200,2000", help="fleet sizes")
    add("--churn", type=positive, default=10_000, help="clusters to add and then remove")
    add_rounds(parser, rounds=9, seconds=1)


def needs(options: argparse.Namespace) -> list[str]:
    return ["etcd", "ip", "kube-apiserver", "nginx", "openssl", "unshare", "wrk"]


def run(options: argparse.Namespace, folder: Path) -> None:
    # The disk's speed is not what is being measured.
    os.environ["ETCD_UNSAFE_NO_FSYNC"] = "true"
    jobs = {network.pod_address(n): [n] for n in range(max(*options.clusters, options.churn + 1))}
    with ExitStack() as stack:
        upstream = stack.enter_context(origin.serve(folder, jobs, address="0.0.0.0"))
        with cores.pinned(*cores.GRANTED):
            server = stack.enter_context(ApiServer(folder))
        if "sizes" in options.parts:
            sizes(server, upstream.port, options, folder)
        if "churn" in options.parts:
            churn(server, upstream.port, options.churn, folder)


def watch(server: ApiServer, namespace: str, folder: Path) -> AbstractContextManager[Gateway]:
    return gateway.launch(folder, {"kubernetes": {"namespaces": [namespace]}}, server.admin_env)


def wait_for_polls(proxy: Gateway, clusters: int) -> None:
    def polled() -> bool:
        known = proxy.metric("flink_gateway_clusters")
        return known == clusters and proxy.metric("flink_gateway_cluster_up") == clusters

    wait_until(polled, f"exactly {clusters} clusters, all up", interval=1)


def time_to_ready(server: ApiServer, size: int, folder: Path) -> float:
    start = time.perf_counter()
    with watch(server, f"fleet-{size}", folder) as proxy:
        wait_until(lambda: proxy.admin.get("/readyz").status == 200, "/readyz", interval=0.005)
        seconds = time.perf_counter() - start
        if (known := proxy.metric("flink_gateway_clusters")) != size:
            raise report.BenchError(f"ready with {known:.0f} of {size} clusters")
    return seconds


def sizes(server: ApiServer, port: int, options: argparse.Namespace, folder: Path) -> None:
    report.progress(f"creating {sum(options.clusters):,} clusters")
    for size in options.clusters:
        services.add(server, f"fleet-{size}", range(size), port)

    report.progress("timing starts, then requests")
    starts = {size: partial(time_to_ready, server, size, folder) for size in options.clusters}
    ready = interleave(starts, STARTS)
    with ExitStack() as stack:
        fleets = {
            size: stack.enter_context(watch(server, f"fleet-{size}", folder)).wait_ready()
            for size in options.clusters
        }
        for size, proxy in fleets.items():
            wait_for_polls(proxy, size)
        polled = {size: usage.sample(proxy.process.pid, 0) for size, proxy in fleets.items()}

        def turn(size: int, targets: int) -> wrk.Turn:
            names = [services.cluster_name(f"fleet-{size}", n) for n in range(targets)]
            count = max(options.clusters[-1], 1000)
            paths = [
                origin.job_paths(f"/clusters/{names[n % targets]}", [n])[0] for n in range(count)
            ]
            load = wrk.Load(paths, origin.JOB_SIZE)
            proxy = fleets[size]
            return wrk.Turn(proxy.url, load, proxy.process.pid)

        turns = {(size, targets): turn(size, targets) for size in fleets for targets in (1, size)}
        wrk.costs(turns, 1, 1)  # to warm up
        costs = wrk.costs(turns, options.rounds, options.seconds)
        peaks = {size: usage.peak_mib(proxy.process.pid) for size, proxy in fleets.items()}

    def cost(size: int, targets: int) -> str:
        each = costs[size, targets]
        base = costs[options.clusters[0], 1]
        return f"{statistics.median(each):.1f}, ×{spread(ratios(each, base))}"

    figures: dict[str, Callable[[int], object]] = {
        "Threads": lambda size: polled[size].threads,
        "Seconds to ready": lambda size: f"{statistics.median(ready[size]):.2f}",
        "Resident MiB once all are polled": lambda size: f"{polled[size].resident_mib:.1f}",
        "Peak MiB under load": lambda size: f"{peaks[size]:.1f}",
        "CPU µs/request, all to one cluster": lambda size: cost(size, 1),
        "CPU µs/request, spread over the fleet": lambda size: cost(size, size),
    }
    report.table(
        "Discovered clusters",
        ["Clusters", *(f"{size:,}" for size in fleets)],
        ([name, *map(figure, fleets)] for name, figure in figures.items()),
    )


def churn(server: ApiServer, port: int, count: int, folder: Path) -> None:
    # One cluster stays throughout, so that "before" includes what a first cluster sets up.
    services.add(server, "churn", range(1), port)
    passing = range(1, count + 1)
    with watch(server, "churn", folder) as proxy:

        def row(moment: str) -> list[object]:
            now = usage.sample(proxy.process.pid, 0)
            lines = proxy.admin.get("/metrics").text.splitlines()
            series = sum(1 for line in lines if line and not line.startswith("#"))
            return [moment, f"{now.resident_mib:.1f}", f"{series:,}", now.threads, now.descriptors]

        wait_for_polls(proxy.wait_ready(), 1)
        rows = [row("Before")]
        # The second cycle tells a leak from what the allocator keeps.
        for cycle in "first", "second":
            report.progress(f"adding {count:,} clusters")
            services.add(server, "churn", passing, port)
            wait_for_polls(proxy, count + 1)
            rows.append(row(f"All added and polled, {cycle} time"))
            report.progress(f"removing {count:,} clusters")
            services.remove(server, "churn", passing)
            wait_for_polls(proxy, 1)
            time.sleep(usage.SETTLE_SECONDS)
            rows.append(row(f"{usage.SETTLE_SECONDS} s after the last was removed"))
    report.table(
        f"Adding and removing {count:,} clusters",
        ["Moment", "Resident MiB", "Series", "Threads", "Descriptors"],
        rows,
    )
