"""Works out how many hosts each slice gets, from `slices.size` and the canary waves in `slices.first`."""

from fractions import Fraction
from typing import NamedTuple

from troupe_engine.protocol import Slicing


class SliceRange(NamedTuple):
    """The part of the ordered list of hosts that one slice gets."""

    start: int
    end: int
    canary_wave: int
    """The number of the slice's canary wave, from 1, or 0 if it is in none."""
    starts_later_wave: bool


def _count_hosts(size: int | str, total: int) -> int:
    """As in `serial`, a percentage is rounded down, but to no less than one host."""
    return size if isinstance(size, int) else max(int(Fraction(size.removesuffix("%")) * total / 100), 1)


def divide_hosts(total: int, slicing: Slicing) -> list[SliceRange]:
    """A wave with more hosts than `size` gets several slices. Waves for which no host is left get none."""
    waves = [(number, _count_hosts(size, total)) for number, size in enumerate(slicing.get("first", []), 1)]
    slices: list[SliceRange] = []
    wave_start = 0
    for number, count in [*waves, (0, total)]:
        wave_end = min(wave_start + count, total)
        for start in range(wave_start, wave_end, slicing["size"]):
            slices.append(SliceRange(start, min(start + slicing["size"], wave_end), number, start == wave_start > 0))
        wave_start = wave_end
    return slices
