"""The real operator over many clusters, with and without the sidecar and Netty's unpooled allocator.

The first cluster is real Flink, and the rest are stand-ins. All are session clusters with no job.
OPERATOR_VERSION or OPERATOR_CLASSPATH picks the operator's release.
"""

import argparse
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.http import Client
from harness.kubernetes import REST_PORT
from harness.node import cluster as node
from harness.node.kubelet import Pod
from harness.node.network import IPV4
from harness.operator import images, install, release, resources
from harness.processes import wait_until

from rig import cores, jvm, report, usage
from rig.options import positive

OWN_NETWORK = True
UNPOOLED = "-Dorg.apache.flink.shaded.netty4.io.netty.allocator.type=unpooled"
OPERATOR_JVM = ("-Xmx512m", "-XX:+UseG1GC", *jvm.OPTIONS)
REST_THREADS = ("flink-rest-serv", "Flink-Dispatche")
STEPS = 4


@dataclass(frozen=True)
class Variant:
    sidecar: bool
    unpooled: bool

    def __str__(self) -> str:
        route = "Sidecar" if self.sidecar else "Direct"
        return f"{route}, unpooled" if self.unpooled else route


@dataclass
class Turn:
    counts: Counter[str]
    """How far each counter rose."""
    samples: list[jvm.Sample]
    live_heap_mib: float = 0

    def a_minute(self, counter: str) -> str:
        return f"{self.counts[counter] * 60_000 / self.counts['milliseconds']:,.0f}"


# The sidecar's turns are in the middle, so that a JobManager's warming up favours neither side.
VARIANTS = [
    Variant(sidecar=False, unpooled=False),
    Variant(sidecar=True, unpooled=False),
    Variant(sidecar=True, unpooled=True),
    Variant(sidecar=False, unpooled=True),
]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clusters", type=positive, default=20, help="FlinkDeployments")
    add("--interval", type=positive, default=4, help="seconds between reconciliations of each")
    add("--warm-up", type=positive, default=10, help="seconds before each variant is measured")
    add("--seconds", type=positive, default=60, help="to measure each variant")


def needs(options: argparse.Namespace) -> list[str]:
    # Fetched now, since nothing leads out of the run's network.
    release.fetch()
    return ["etcd", "helm", "ip", "java", "jcmd", "kube-apiserver", "openssl", "unshare"]


def run(options: argparse.Namespace, folder: Path) -> None:
    chosen = release.chosen()
    # The harness trades the optimizing compiler for a quick start, which would inflate every cost.
    optimizing = ["env", "_JAVA_OPTIONS=-XX:TieredStopAtLevel=4"]
    programs = dict(images.IMAGES)
    programs["flink"] = lambda container: [*optimizing, *images.IMAGES["flink"](container)]
    settings = {**install.SETTINGS, "reconcile.interval": f"{options.interval} s"}

    with (
        cores.pinned(*cores.GRANTED),
        node.start(folder, IPV4, programs, chosen.definitions.values()) as cluster,
    ):
        report.progress(f"deploying {options.clusters} clusters with operator {chosen.version}")
        jobmanager = deploy(cluster, options.clusters, settings)
        turns = {}
        for variant in VARIANTS:
            report.progress(str(variant))
            allocator = [UNPOOLED] if variant.unpooled else []
            programs[install.NAME] = images.operator(*OPERATOR_JVM, *allocator)
            turns[str(variant)] = measure(cluster, jobmanager, variant, settings, options)
        idle = watch(cluster, jobmanager, None, options.seconds // 2)

    print_tables(idle, turns, options)
    report.paragraph(
        f"Operator {chosen.version} with `{' '.join(OPERATOR_JVM)}`, and Flink {chosen.flink}. "
        f"{options.clusters} clusters, each reconciled every {options.interval} s."
    )


def deploy(cluster: node.Cluster, count: int, settings: Mapping[str, str]) -> Pod:
    """Gives the real JobManager's pod, warmed up, and leaves no operator running."""
    install.prepare(cluster)
    resources.prepare(cluster.server)
    install.helm_install(cluster, settings, sidecar=False)
    fleet = [resources.Resource(cluster.server, "FlinkDeployment", f"c{n}") for n in range(count)]
    for each in fleet:
        each.create(resources.deployment_spec({}, "flink" if each is fleet[0] else "stand-in"))
    for each in fleet:
        each.wait_until(
            lambda status: status["jobManagerDeploymentStatus"] == "READY", "to be READY"
        )
    install.helm_uninstall(cluster)

    pod = cluster.kubelet.ready_pod(resources.NAMESPACE, app=fleet[0].name)
    api = Client(f"http://{pod.network.address}:{REST_PORT}/v1")
    for path in ["/jobs/overview", "/config", "/taskmanagers"] * 1000:
        api.get(path).ok()
    return pod


def measure(
    cluster: node.Cluster,
    jobmanager: Pod,
    variant: Variant,
    settings: Mapping[str, str],
    options: argparse.Namespace,
) -> Turn:
    before = len(cluster.wire.requests)
    operator = install.helm_install(cluster, settings, variant.sidecar).containers[install.NAME]
    wait_until(
        lambda: len(cluster.wire.requests) > before + 4 * options.clusters, "the operator's calls"
    )
    time.sleep(options.warm_up)
    turn = watch(cluster, jobmanager, operator.process.pid, options.seconds)
    if operator.starts > 1:
        raise report.BenchError(f"the operator exited: {operator.process.output()[-2000:]}")
    turn.live_heap_mib = jvm.live_heap_mib(operator.process.pid)
    install.helm_uninstall(cluster)
    return turn


def watch(cluster: node.Cluster, jobmanager: Pod, operator: int | None, seconds: int) -> Turn:
    (flink,) = jobmanager.containers.values()

    def counters() -> Counter[str]:
        requests = [each for each in cluster.wire.requests if each.line.startswith("GET /v1/")]
        return Counter(
            milliseconds=int(time.monotonic() * 1000),
            connections=jobmanager.network.connections_accepted(),
            requests=sum(each.pod == jobmanager.network.address for each in cluster.wire.requests),
            jobmanager_cpu=int(usage.cpu_seconds(flink.process.pid) * 1000),
            rest_cpu=int(jvm.cpu_seconds_of_threads(flink.process.pid, *REST_THREADS) * 1000),
            calls=len(requests),
            direct=sum(each.direct for each in requests),
            operator_cpu=int(usage.cpu_seconds(operator) * 1000) if operator else 0,
        )

    samples = [jvm.sample(operator)] if operator else []
    start = counters()
    for step in range(1, STEPS + 1):
        due = start["milliseconds"] / 1000 + seconds * step / STEPS
        time.sleep(max(due - time.monotonic(), 0))
        samples += [jvm.sample(operator)] if operator else []
    return Turn(counters() - start, samples)


def print_tables(idle: Turn, turns: Mapping[str, Turn], options: argparse.Namespace) -> None:
    report.table(
        "The real JobManager, in a minute",
        ["", "Requests", "New connections", "CPU ms in REST threads", "CPU ms in all"],
        [
            [name, *map(turn.a_minute, ("requests", "connections", "rest_cpu", "jobmanager_cpu"))]
            for name, turn in {**turns, "No operator": idle}.items()
        ],
    )
    report.table(
        "The operator",
        [
            "",
            "Calls a minute",
            "Direct",
            "CPU ms a call",
            "Threads started a call",
            "Live heap MiB",
        ],
        [
            [
                name,
                turn.a_minute("calls"),
                turn.a_minute("direct"),
                f"{turn.counts['operator_cpu'] / turn.counts['calls']:.1f}",
                f"{(turn.samples[-1].started - turn.samples[0].started) / turn.counts['calls']:.1f}",
                f"{turn.live_heap_mib:.0f}",
            ]
            for name, turn in turns.items()
        ],
    )
    report.table(
        "The operator over time: threads / heap MiB / direct MiB",
        ["", *(f"{options.seconds * step // STEPS} s" for step in range(STEPS + 1))],
        [
            [name, *(f"{s.threads} / {s.heap_mib:.0f} / {s.direct_mib:.0f}" for s in turn.samples)]
            for name, turn in turns.items()
        ],
    )
