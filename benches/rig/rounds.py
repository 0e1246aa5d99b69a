"""Interleaved rounds, so that a machine's drift falls on every contender alike."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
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


def ratios(these: Iterable[float], those: Iterable[float]) -> list[float]:
    """Each round's own ratio, from which the drift between rounds drops out."""
    return [this / that for this, that in zip(these, those, strict=True)]


def spread(values: Sequence[float]) -> str:
    """The median, with the lowest and the highest."""
    return f"{statistics.median(values):.2f} ({min(values):.2f}–{max(values):.2f})"
