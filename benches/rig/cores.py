"""One core for the process being measured, another for everything that feeds it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

GRANTED = sorted(os.sched_getaffinity(0))
# The far ends of the list are the least likely to be two threads of one physical core.
LOAD = GRANTED[0]
MEASURED = GRANTED[-1]


@contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Pins this thread, and for good every process that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def kept_awake() -> Iterator[None]:
    """Spins both cores when nothing else wants them: a virtual one can take milliseconds to wake."""
    # Even at the idle priority, one that did not yield would now and then keep a core for a tick.
    spin = "import os\nwhile True: os.sched_yield()"
    with ExitStack() as stack:
        for core in {LOAD, MEASURED}:
            with pinned(core):
                spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(spinner.kill)
            os.sched_setscheduler(spinner.pid, os.SCHED_IDLE, os.sched_param(0))
        yield
