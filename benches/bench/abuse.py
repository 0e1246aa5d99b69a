"""Every known way to starve the gateway or fill its memory at once, beside one well-behaved caller.

It runs directly, and once more through a hub. The gateways share one core, and each has a real cgroup limit, which it
finds by itself. The run fails unless they survive and the caller's every probe, cancel and sign-in succeeds.
"""

import argparse
import collections
import re
import secrets
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness import replies
from harness.gateway import Gateway
from harness.jobmanager import JobManager
from harness.processes import free_port
from harness.raw_server import Exchange

from rig import abusers, cgroup, cores, crowds, fleets, good_caller, logins, origin, proxies, report, usage
from rig.good_caller import Attempt, Task
from rig.options import positive, some_of
from rig.usage import MIB

ROUTES = ["direct", "hub"]
ROLES = {good_caller.NAME: "admin", **abusers.ROLES}
JOBS_IN_7_MIB = 7 * MIB // len(replies.job_list([0], "1"))
RUN_SECONDS = 5
MAX_CONNECTIONS = 16  # the default, for one cluster


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--routes", type=some_of(ROUTES), default=",".join(ROUTES), help="how callers reach the clusters")
    add("--seconds", type=positive, default=300, help="of abuse, on each route")
    add("--memory", type=positive, default=512, help="each gateway's cgroup limit in MiB")
    add("--descriptors", type=positive, help="the limit on open files; default: the machine's")
    add("--clusters", type=positive, default=2000, help="ordinary ones, with five jobs each")
    add("--large-lists", type=positive, default=20, help="clusters whose list of jobs is 7 MiB")
    add("--largest-crowd", type=positive, default=20_000, help="cut each crowd to this, for a light trial")


def needs(options: argparse.Namespace) -> list[str]:
    return ["nginx", "openssl"]


class SlowFlink:
    """A JobManager where runs take a while and savepoints hang. It shows that the abuse arrives."""

    def __init__(self) -> None:
        self.jobmanager = JobManager(respond=self._respond)
        self.most_runs_at_once = 0
        self._runs = 0
        self._lock = threading.Lock()

    def _respond(self, exchange: Exchange) -> None:
        if exchange.path.endswith("/savepoints"):
            exchange.stall()
            return
        if exchange.path.endswith("/run"):
            # As in Flink, it goes on when its client leaves.
            self._count_runs(+1)
            time.sleep(RUN_SECONDS)
            self._count_runs(-1)
        self.jobmanager.as_flink(exchange)

    def _count_runs(self, change: int) -> None:
        with self._lock:
            self._runs += change
            self.most_runs_at_once = max(self.most_runs_at_once, self._runs)


@dataclass(frozen=True)
class Limited:
    gateway: Gateway
    group: cgroup.Cgroup


def run(options: argparse.Namespace, folder: Path) -> None:
    failures = [f"{route}: {failure}" for route in options.routes for failure in abuse(route, options, folder / route)]
    if failures:
        raise report.BenchError("\n  ".join(["the abuse got through:", *failures]))
    report.paragraph(f"Every probe, cancel and sign-in succeeded, within {options.memory} MiB for each gateway.")


def abuse(route: str, options: argparse.Namespace, folder: Path) -> list[str]:
    """Prints the route's results, and gives what went wrong."""
    folder.mkdir()
    tokens = {name: secrets.token_hex(16) for name in ROLES}
    tls_port = free_port()
    slow = SlowFlink()
    with ExitStack() as stack:
        stack.enter_context(slow.jobmanager)
        issuer = stack.enter_context(logins.Issuer(folder))
        clusters = {"clusters": stack.enter_context(fleet(folder, slow, options))}
        entrance = for_callers(folder, tokens, tls_port, issuer)
        if route == "hub":
            hub_login = token_logins(folder, {"hub": secrets.token_hex(16)}, {"hub": "admin"})
            site = stack.enter_context(limited(folder / "site", clusters | {"auth": hub_login}, options))
            sites = {"sites": {"eu": {"url": site.gateway.url, "token_file": folder / "hub.token"}}}
            front = stack.enter_context(limited(folder / "hub", sites | entrance, options))
            running = {"hub": front, "site": site}
        else:
            front = stack.enter_context(limited(folder / "gateway", clusters | entrance, options))
            running = {"gateway": front}

        target = abusers.Target(front.gateway, tls_port, tokens, ".eu" if route == "hub" else "")
        tasks = good_caller.tasks(target, {name: each.gateway for name, each in running.items()})
        front.gateway.process.wait_until(lambda: all_succeed(tasks), "the caller's tasks to succeed without abuse")

        everyone = [replace(crowd, size=min(crowd.size, options.largest_crowd)) for crowd in abusers.everyone(target)]
        report.progress(f"{route}: {options.seconds} s of abuse")
        with crowds.gathered(everyone, options.seconds):
            results = good_caller.repeat(tasks, options.seconds)

        title = f"{route.capitalize()}: {sum(crowd.size for crowd in everyone):,} abusers for {options.seconds} s"
        failures = judge_the_calls(title, results)
        failures += judge_the_arrivals(slow, issuer)
        for name, each in running.items():
            failures += judge_the_gateway(name, each, options.memory)
        return failures


def all_succeed(tasks: list[Task]) -> bool:
    results = good_caller.repeat(tasks, seconds=0)
    return not any(attempt.failure for attempts in results.values() for attempt in attempts)


@contextmanager
def fleet(folder: Path, slow: SlowFlink, options: argparse.Namespace) -> Iterator[dict[str, dict[str, str]]]:
    """The `clusters` section."""
    size = 3 + options.clusters
    with fleets.serve(folder, size, hung_port=slow.jobmanager.port) as upstream, origin.silent_port() as silent:
        upstream.add_file("large.json", b" " * 8_000_000)
        upstream.add_file("medium.json", b" " * 256 * 1024)
        urls = fleets.urls(upstream, size)
        urls["abused"] = urls.pop("c0")
        urls["other"] = urls.pop("c1")
        urls["stuck"] = urls.pop("c2")
        urls["slow"] = slow.jobmanager.url
        urls["hung"] = f"http://127.0.0.1:{silent}"
        for number in range(options.large_lists):
            prefix = f"/c{size + number}"
            first_job = size * fleets.JOBS_EACH + number * JOBS_IN_7_MIB
            upstream.add_long_list(prefix, range(first_job, first_job + JOBS_IN_7_MIB))
            urls[f"large{number}"] = upstream.url + prefix
        yield {name: {"url": url} for name, url in urls.items()}


def token_logins(folder: Path, tokens: Mapping[str, str], roles: Mapping[str, str]) -> dict[str, Any]:
    """An `auth` section. Each token is in `folder`, as NAME.token."""
    for name, token in tokens.items():
        (folder / f"{name}.token").write_text(token)
    return {
        "tokens": [{"name": name, "token_file": folder / f"{name}.token"} for name in tokens],
        "grants": [{"subject": f"token:{name}", "role": role, "clusters": ["*"]} for name, role in roles.items()],
    }


def for_callers(folder: Path, tokens: Mapping[str, str], tls_port: int, issuer: logins.Issuer) -> dict[str, Any]:
    auth = token_logins(folder, tokens, ROLES)
    auth["grants"].append({"subject": "group:team-0", "role": "viewer", "clusters": ["*"]})
    credentials = proxies.make_credentials(folder)
    tls = {"listen": f"127.0.0.1:{tls_port}", "cert_file": credentials.cert, "key_file": credentials.key}
    return {"tls": tls, "auth": auth | issuer.auth()}


@contextmanager
def limited(folder: Path, config: Mapping[str, Any], options: argparse.Namespace) -> Iterator[Limited]:
    with cgroup.limited_to(options.memory * MIB) as group:
        wrapper = group.wrapper
        if options.descriptors:
            wrapper += ["sh", "-c", f'ulimit -n {options.descriptors} && exec "$@"', "sh"]
        gateway = Gateway(folder, config, wrapper=wrapper)
        with cores.pinned(cores.MEASURED):
            gateway.start()
        try:
            yield Limited(gateway.wait_ready(), group)
        finally:
            gateway.process.kill()


def judge_the_calls(title: str, results: Mapping[Task, list[Attempt]]) -> list[str]:
    rows = []
    failures = []
    for task, attempts in results.items():
        causes = collections.Counter(attempt.failure for attempt in attempts if attempt.failure)
        failed = ", ".join(f"{count} × {cause}" for cause, count in causes.most_common())
        times = sorted(attempt.ms for attempt in attempts)
        figures = [statistics.median(times), times[len(times) * 99 // 100], times[-1]]
        rows.append([task.title, f"{len(attempts):,}", failed or "0", *(f"{ms:.1f}" for ms in figures)])
        if failed and task.must_succeed:
            failures.append(f"{task.title}: {failed}")
    report.table(title, ["The well-behaved caller", "Calls", "Failed", "p50 ms", "p99 ms", "Worst ms"], rows)
    return failures


def judge_the_arrivals(slow: SlowFlink, issuer: logins.Issuer) -> list[str]:
    arrivals = {
        "savepoints hung in Flink": len(slow.jobmanager.arrivals("/savepoints")),
        "runs were sent and then reset": len(slow.jobmanager.arrivals("/run")),
        "made-up codes reached the provider": issuer.refused_codes(),
    }
    counts = ", ".join(f"{count:,} {what}" for what, count in arrivals.items())
    report.paragraph(f"{counts}. Flink had at most {slow.most_runs_at_once} of those runs at once.")
    failures = [f"no {what}, so the run shows nothing about them" for what, count in arrivals.items() if not count]
    if slow.most_runs_at_once > MAX_CONNECTIONS:
        failures.append(f"{slow.most_runs_at_once} runs were in Flink at once, with a cap of {MAX_CONNECTIONS}")
    return failures


def judge_the_gateway(name: str, limited: Limited, limit_mib: int) -> list[str]:
    gateway = limited.gateway
    peak_mib = limited.group.peak_bytes() / MIB
    if not gateway.process.running:
        return [f"the {name} died, at a peak of {peak_mib:.0f} MiB"]
    resident_mib = usage.peak_mib(gateway.process.pid)
    evicted = gateway.metric("flink_gateway_clients_evicted_total")
    refusals = re.findall(r'rejections_total\{reason="(.*)"\} (\d+)', gateway.admin.get("/metrics").text)
    report.paragraph(
        f"The {name} survived. Its cgroup peaked at {peak_mib:.0f} MiB with the page cache of its log, and its "
        f"resident memory at {resident_mib:.0f} MiB. It closed {evicted:,.0f} idle connections, and refused: "
        f"{', '.join(f'{int(count):,} {reason}' for reason, count in refusals) or 'nothing'}."
    )
    return [f"the {name} had {resident_mib:.0f} MiB resident"] if resident_mib > limit_mib else []
