"""Flink's own Java client, made anew for each call, watched from outside."""

import subprocess
from pathlib import Path

from harness import distribution
from harness.processes import run

from rig import cores, usage
from rig.report import BenchError

# The Flink Kubernetes Operator is built on the 1.20 client.
VERSION = next(version for version in distribution.VERSIONS if version.startswith("1.20."))
HEAP = "-Xmx512m"
SOURCE = Path(__file__).parents[1] / "java" / "ClientPerCall.java"


def call_repeatedly(url: str, seconds: int, folder: Path) -> tuple[list[usage.Sample], int]:
    """Returns the samples, and how many threads the JVM started in all."""
    flink = distribution.classpath(VERSION)
    run(["javac", "-proc:none", "-cp", flink, "-d", folder, SOURCE])
    command = ["java", HEAP, *distribution.module_options(VERSION), "-cp", f"{flink}:{folder}"]
    command += [SOURCE.stem, url, str(seconds)]
    samples = []
    threads_started = 0
    with (
        cores.pinned(*cores.GRANTED),
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java,
    ):
        assert java.stdout
        try:
            for line in java.stdout:
                match line.split():
                    case ["calls", calls, threads]:
                        samples.append(usage.sample(java.pid, int(calls)))
                        threads_started = int(threads)
                    case ["done"]:
                        return samples, threads_started
        finally:
            java.kill()
    raise BenchError("the Java client stopped early")
