"""Two replicas of the gateway, and a real Prometheus that runs the shipped alert rules on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import ROOT
from .gateway import Gateway
from .processes import wait_until
from .prometheus import Prometheus


@dataclass
class Pager:
    gateways: list[Gateway]
    prometheus: Prometheus

    def problems(self, query: str) -> list[dict[str, Any]]:
        """Those of both replicas."""
        return [one for gateway in self.gateways for one in gateway.api.get(f"/problems?{query}").ok()["problems"]]

    def wait_until_well(self, query: str) -> None:
        def both_agree() -> bool:
            path = f"/jobs?health=ok&state=running&{query}"
            return all(gateway.api.get(path).ok()["jobs"] for gateway in self.gateways)

        wait_until(both_agree, f"{query} to be well", timeout=300, interval=1)

    def job_alerts(self, selector: str, state: str = "pending|firing") -> list[dict[str, str]]:
        """The labels of each job or deployment alert that has ever been in this state."""
        alerts = f'ALERTS{{alertname=~"FlinkJob.*", alertstate=~"{state}", {selector}}}'
        found = self.prometheus.query(f"max without (alertstate) (max_over_time({alerts}[1h]))")
        return [series["metric"] for series in found]

    def wait_until_firing(self, selector: str) -> dict[str, str]:
        """The one alert that fires, which has been active without a break since it first was."""
        (alert,) = wait_until(lambda: self.job_alerts(selector, "firing"), "an alert", timeout=420, interval=1)
        starts = f'ALERTS_FOR_STATE{{alertname="{alert["alertname"]}", {selector}}}'
        assert self.prometheus.query(f"changes({starts}[1h]) == 0"), "it began more than once"
        return alert


@contextmanager
def start(folder: Path, config: Mapping[str, Any], env: Mapping[str, str] | None = None) -> Iterator[Pager]:
    with ExitStack() as stack:
        gateways = [stack.enter_context(Gateway(folder / name, config, env=env)) for name in ("first", "second")]
        targets = [gateway.admin_address for gateway in gateways]
        rules = [ROOT / "monitoring/alerts.yaml"]
        yield Pager(gateways, stack.enter_context(Prometheus(folder / "prometheus", targets, rule_files=rules)))
