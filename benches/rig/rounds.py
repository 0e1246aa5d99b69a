"""Interleaved rounds, so that a machine's drift falls on every contender alike."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

Name = TypeVar("Name")
Result = TypeVar("Result")


def interleave(
    contenders: Mapping[Name, Callable[[], Result]], rounds: int
) -> dict[Name, list[Result]]:
    """Runs each contender once a round. They take turns to go first."""
    names = list(contenders)
    results: dict[Name, list[Result]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(contenders[name]())
    return results


def ratio(these: Iterable[float], those: Iterable[float]) -> float:
    """The median of each round's own ratio, from which the drift between rounds drops out."""
    return statistics.median(this / that for this, that in zip(these, those, strict=True))
