"""A one-node ZooKeeper, for Flink's high availability."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .flink import QUICK_JVM
from .processes import Process, accepts, free_port, require
from .programs import ZOOKEEPER_JAR


@contextmanager
def zookeeper(folder: Path) -> Iterator[str]:
    """Gives the server's address."""
    port = free_port()
    folder.mkdir(parents=True)
    config = folder / "zoo.cfg"
    config.write_text(f"dataDir={folder}\nclientPortAddress=127.0.0.1\nclientPort={port}\nadmin.enableServer=false\n")
    command = [require("java"), *QUICK_JVM, "-cp", ZOOKEEPER_JAR, "org.apache.zookeeper.server.ZooKeeperServerMain"]
    with Process([*command, config], folder / "zookeeper.log") as server:
        server.wait_until(lambda: accepts("127.0.0.1", port), "ZooKeeper to listen")
        yield f"127.0.0.1:{port}"
