"""What docs/ci.md tells people to copy, taken from the page and run against real Flink."""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import ROOT, distribution, flink
from harness.gateway import Gateway
from harness.processes import run

pytestmark = pytest.mark.usefixtures("free_slots_afterwards")


def block(language: str) -> str:
    """The page's only block in this language."""
    [text] = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/ci.md").read_text(), re.DOTALL | re.MULTILINE)
    return text


@dataclass
class Pipeline:
    folder: Path
    jar: Path
    cluster_url: str
    token: str

    def deploy(self, label: str, *, check: bool = True, **variables: str) -> subprocess.CompletedProcess[str]:
        script = self.folder / "deploy.sh"
        script.write_text(block("bash"))
        env = {
            "CLUSTER_URL": self.cluster_url,
            "TOKEN": self.token,
            "JOB_NAME": "daily orders",
            "DEPLOY_ID": label,
            "RUN_OPTIONS": json.dumps({"programArgsList": ["daily orders", str(self.folder / "history"), label]}),
            "TIMEOUT": "180",
        }
        return run(["bash", script, self.jar], env=env | variables, check=check)

    def history(self) -> list[str]:
        """The deploys whose state the job had when it last started."""
        return (self.folder / "history").read_text().split()


@pytest.fixture
def secured(cluster_urls, logins, tmp_path) -> Iterator[Gateway]:
    with Gateway(tmp_path, {"clusters": cluster_urls, "auth": logins}) as started:
        yield started


def test_the_deploy_script_keeps_a_jobs_state_through_an_upgrade_a_repeat_and_a_failed_run(
    secured, cluster, name, version, tokens, tmp_path
):
    pipeline = Pipeline(tmp_path, distribution.jar(version, "HistoryJob"), secured.cluster(name).base, tokens["admin"])

    def running() -> list[str]:
        return [job for job, state in flink.job_states(cluster.api).items() if state == "RUNNING"]

    assert "Set SAVEPOINT" in pipeline.deploy("first", check=False).stderr
    pipeline.deploy("first", SAVEPOINT="none")
    [first] = running()

    assert "admin" in pipeline.deploy("refused", TOKEN=tokens["editor"], check=False).stderr
    assert "Unset SAVEPOINT" in pipeline.deploy("twin", SAVEPOINT="none", check=False).stderr
    assert running() == [first]

    upgrade = pipeline.deploy("second")
    [second] = running()
    assert re.fullmatch(rf"Stopped {first}\. Savepoint: \S+\nRunning {second}\n", upgrade.stdout)
    assert pipeline.history() == ["first", "second"]

    assert pipeline.deploy("second").stdout == f"Running {second}\n"

    # Without its arguments, the job's main method throws.
    broken = pipeline.deploy("third", RUN_OPTIONS="{}", check=False)
    assert broken.returncode != 0
    assert running() == []
    pipeline.deploy("third", SAVEPOINT=broken.stdout.partition("Savepoint: ")[2].strip())
    assert pipeline.history() == ["first", "second", "third"]


def test_flinks_client_reaches_one_cluster_by_rest_path_with_a_token(secured, clusters, name, version, tokens, run_job):
    jobs = {each: run_job(cluster, "idle") for each, cluster in clusters.items()}
    shown = dict(line.split(": ") for line in block("yml").splitlines())
    here = {
        "rest.address": "127.0.0.1",
        "rest.port": secured.port,
        "rest.path": shown["rest.path"].replace("orders.shop", name),
        "security.ssl.rest.enabled": False,
    }
    assert here.keys() == shown.keys()

    env = {"FLINK_REST_CLIENT_HEADERS": f"Authorization:Bearer {tokens['viewer']}"}
    listing = flink.cli(version, "list", config=here, env=env).stdout

    assert [each for each, job in jobs.items() if job in listing] == [name]
