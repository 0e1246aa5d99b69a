"""A stand-in JobManager that serves pages, as a tenant's might."""

from collections.abc import Callable

from .jobmanager import JobManager
from .raw_server import Exchange


def StandIn(page_at: Callable[[str], str]) -> JobManager:
    """`page_at` maps a request's target to the HTML to send."""

    def respond(exchange: Exchange) -> None:
        exchange.respond(page_at(exchange.target), headers={"content-type": "text/html"})

    return JobManager(respond=respond)
