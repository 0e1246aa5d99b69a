"""A real memory limit, at which the kernel kills a process as it would a container."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.report import BenchError

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    folder: Path
    peak_file: str

    @property
    def wrapper(self) -> list[str]:
        """A command that runs its arguments inside."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.folder / "cgroup.procs")]

    def peak_bytes(self) -> int:
        return int((self.folder / self.peak_file).read_text())


@contextmanager
def limited_to(limit: int) -> Iterator[Cgroup]:
    """Whatever was started inside must have ended before the exit."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in groups:
        parent = ROOT / "memory" / groups["memory"].lstrip("/")
        limit_file = "memory.limit_in_bytes"
        peak_file = "memory.max_usage_in_bytes"
    else:
        # In version 2 a group with processes cannot have limited children, so this is a sibling.
        parent = (ROOT / groups[""].lstrip("/")).parent if groups[""] != "/" else ROOT
        limit_file = "memory.max"
        peak_file = "memory.peak"
    folder = parent / f"flink-gateway-bench-{secrets.token_hex(4)}"
    try:
        folder.mkdir()
    except OSError as error:
        raise BenchError(f"cannot make a cgroup, which needs root: {error}") from error
    try:
        (folder / limit_file).write_text(str(limit))
        yield Cgroup(folder, peak_file)
    finally:
        folder.rmdir()
