"""The gateway as every benchmark runs it: default settings, one IO thread, a core to itself."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.gateway import Gateway

from rig import cores


@contextmanager
def launch(
    folder: Path, config: Mapping[str, Any], env: Mapping[str, str] | None = None
) -> Iterator[Gateway]:
    """Starts it without waiting for it to be ready."""
    own_folder = Path(tempfile.mkdtemp(prefix="gateway-", dir=folder))
    gateway = Gateway(own_folder, {"io_threads": 1, **config}, env=env)
    with cores.pinned(cores.MEASURED):
        gateway.start()
    try:
        yield gateway
    finally:
        # An orderly shutdown would wait for the calls that benchmarks leave hanging.
        gateway.process.kill()


@contextmanager
def serve(folder: Path, clusters: Mapping[str, str]) -> Iterator[Gateway]:
    """A ready gateway in front of these URLs."""
    with launch(
        folder, {"clusters": {name: {"url": url} for name, url in clusters.items()}}
    ) as gateway:
        yield gateway.wait_ready()
