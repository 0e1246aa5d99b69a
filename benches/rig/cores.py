"""One core for the process being measured, another for everything that feeds it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

GRANTED = sorted(os.sched_getaffinity(0))
# The far ends of the list are the least likely to be two threads of one physical core.
LOAD, MEASURED = GRANTED[0], GRANTED[-1]


@contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Pins this thread, and for good every process that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
