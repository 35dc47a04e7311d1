"""The result of a benchmark as a row of a Markdown table, and the helpers that time things fairly."""

import statistics
import time
from dataclasses import dataclass


@dataclass
class Result:
    """One measurement of Troupe, optionally with the same measurement of a peer to compare it with."""

    measure: str
    unit: str
    troupe: float
    peer: float | None = None
    peer_name: str = ""
    at_most: float | None = None
    at_least: float | None = None
    """`at_most` and `at_least` are targets: for the ratio if there is a peer, and otherwise for Troupe's value."""

    @property
    def figure(self):
        """The number that the targets apply to."""
        return self.troupe / self.peer if self.peer else self.troupe

    @property
    def met(self):
        return (self.at_most is None or self.figure <= self.at_most) and self.figure >= (self.at_least or 0)

    def row(self):
        target = (
            f"≤ {format_number(self.at_most)}"
            if self.at_most is not None
            else f"≥ {self.at_least:.3g}"
            if self.at_least
            else ""
        )
        peer = f"{format_number(self.peer)} ({self.peer_name})" if self.peer else ""
        ratio = f"{self.figure:.2f}" if self.peer else ""
        verdict = target and ("met" if self.met else "**missed**")
        return (
            f"| {self.measure}, {self.unit} | {format_number(self.troupe)} | {peer} | {ratio} | {target} | {verdict} |"
        )


HEADER = "| Measure | Troupe | Peer | Ratio | Target | |\n|---|--:|---|--:|---|---|"


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def seconds_of(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def in_turns(rounds, *contenders, warm_up=1):
    """Call each contender once per round, and return the median of each one's results.

    The order rotates, so that none always runs first. The first `warm_up` rounds are not counted.
    """
    figures = [[] for _ in contenders]
    for turn in range(rounds + warm_up):
        for offset in range(len(contenders)):
            place = (turn + offset) % len(contenders)
            figures[place].append(contenders[place]())
    return [_median(series[warm_up:]) for series in figures]


def _median(series):
    """Return the median. For a series of tuples, return the median of each position."""
    return (
        tuple(map(statistics.median, zip(*series, strict=True)))
        if isinstance(series[0], tuple)
        else statistics.median(series)
    )
