"""Pairs runs with their iteration counts, and judges how a cause's memory goes with the count."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from leakkit._analysis.causes import Cause, Cell, counted_runs, families
from leakkit._errors import LeakkitError
from leakkit._logs import Logs
from leakkit._names import base_name, folder_of, known, listed, plural

Iterations = Mapping[Any, int] | Iterable[int] | None
_ABOUT_ONE = 0.75  # blocks per iteration
_SLOWER = 0.5  # of the rate before; a cache that is filling up drops below it, a leak does not
_SLOWER_BYTES = 0.25  # a buffer that doubles is uneven
_SMALL, _FEW = 4096, 2  # bytes and blocks: a library's late one-off
_ALARM = ("steady", "falling", "slowing", "slight", "replaced", "levels", "flat")
SETTLED = _ALARM[-3:]


class Point(NamedTuple):
    iterations: int
    bytes: int
    blocks: int
    source: str


@dataclass(frozen=True)
class Series:
    """Runs that can be compared: one tool, the same view of memory, none cut short."""

    runs: tuple[int, ...]
    hides_reachable: bool
    excerpts: bool
    part: bool = False  # one program or process out of several that ran at each count


@dataclass(frozen=True)
class Growth:
    shape: str  # one of _ALARM
    points: tuple[Point, ...]
    series: Series

    @property
    def rate(self) -> float | None:
        """Between the two longest runs, where warm-up weighs least."""
        (n0, bytes0, *_), (n1, bytes1, *_) = self.points[-2:]
        if self.shape == "falling":
            return None
        return 0.0 if self.shape in SETTLED else (bytes1 - bytes0) / (n1 - n0)

    @property
    def step(self) -> tuple[int, int]:
        """The bytes and blocks that the longest run has over the one before."""
        before, last = self.points[-2:]
        return last.bytes - before.bytes, last.blocks - before.blocks


class Runs:
    """What the verdicts need to know about each run."""

    def __init__(self, logs: Logs, iterations: Iterations) -> None:
        ids = logs.runs["run_id"].tolist()
        self.tools: dict[int, str] = dict(zip(ids, logs.runs["tool"].tolist()))
        self._families = families(logs.runs)
        self.sources: dict[int, str] = dict(zip(ids, logs.runs["source"].tolist()))
        self.commands: dict[int, str | None] = dict(zip(ids, map(known, logs.runs["command"].tolist())))
        self.notices: dict[int, set[str]] = {run: set() for run in ids}
        for run, code in zip(logs.notices["run_id"].tolist(), logs.notices["code"].tolist()):
            self.notices.get(known(run), set()).add(code)
        recorded = {run: n for run, n in zip(ids, logs.runs["iterations"].tolist()) if known(n) is not None}
        self.counts: dict[int, int] = recorded | _given_counts(logs, self.sources, iterations)
        self.series = self._comparable(logs) if self.counts else []
        self._steps: set[tuple[Series, int, int]] = set()

    def _comparable(self, logs: Logs) -> list[Series]:
        run_ids, size = logs.findings["run_id"].to_numpy(), max(self.tools) + 1
        total = np.bincount(run_ids, minlength=size)
        cut = np.bincount(run_ids[logs.findings["cut_stack"].to_numpy()], minlength=size)
        banners = dict(zip(self.tools, logs.runs["has_banner"].tolist()))
        views, empty = defaultdict(list), defaultdict(list)
        for run in self.counts:
            tool, codes = self.tools[run], self.notices[run]
            excerpt = not banners[run] and bool(codes & {"truncated", "totals-differ"})
            if codes & {"tool-failed", "unsupported", "unprinted", "no-leak-check"}:
                continue
            if not excerpt and codes & {"truncated", "totals-differ"}:
                continue
            if total[run] or codes:
                views[tool, "reachable-hidden" in codes, excerpt, bool(cut[run] > total[run] / 4)].append(run)
            else:
                empty[tool].append(run)  # it has nothing to hide, so it compares with any view
        series = [Series((*runs, *empty[tool]), hidden, excerpt) for (tool, hidden, excerpt, _), runs in views.items()]
        series += [Series(tuple(runs), False, False) for runs in empty.values()]
        series += [part for each in series for part in self._parts(each)]
        return [each for each in dict.fromkeys(series) if len({self.counts[run] for run in each.runs}) > 1]

    def _parts(self, series: Series) -> list[Series]:
        """So that what one recording, or a forked child, holds cannot cover the growth of another."""
        parts = defaultdict(list)
        for run in series.runs:
            program = re.sub(r"\d+", "", self.commands[run] or ""), self._families[run].root == run
            parts[program, "*"].append(run)
            parts[program, folder_of(self.sources[run])].append(run)
        return [replace(series, runs=tuple(runs), part=True) for runs in parts.values() if tuple(runs) != series.runs]

    def weigh(self, causes: list[Cause]) -> None:
        """Note each cause's last step, so that `growth` knows one that only takes over another's blocks."""
        moving = (each for each in map(self.growth, causes) if each and min(map(abs, each.step)) > 1)
        self._steps = {(each.series, *each.step) for each in moving}

    def growth(self, cause: Cause) -> Growth | None:
        amounts: dict[int, list[int]] = defaultdict(lambda: [0, 0])
        for cell in cause.cells:
            amounts[cell.run][0] += cell.bytes
            amounts[cell.run][1] += cell.blocks
        found, jitter = [], _SMALL * any(cell.library or cell.noise or cell.caller != "user" for cell in cause.cells)
        for series in self.series:
            points: dict[int, Point] = {}
            for run in series.runs if any(run in amounts for run in series.runs) else ():
                if run in amounts or not series.excerpts:  # what an excerpt does not show is unknown, not zero
                    size, blocks = amounts.get(run, (0, 0))
                    point = Point(self.counts[run], size, blocks, self.sources[run])
                    # Several ranks at one count are the same experiment: take the worst, never the sum.
                    points[point.iterations] = max(point, points.get(point.iterations, point))
            if len(points) > 1:
                ordered = tuple(sorted(points.values()))
                growth = Growth(shape_of(ordered, jitter), ordered, series)
                if (series, -growth.step[0], -growth.step[1]) in self._steps:
                    growth = replace(growth, shape="replaced")
                if growth.shape == "steady" or not series.part:
                    found.append(growth)
        return min(found, key=lambda growth: _ALARM.index(growth.shape), default=None)

    def counted(self, cause: Cause) -> list[Cell]:
        """The cells whose sizes stand for the cause."""
        sizes: dict[int, int] = defaultdict(int)
        for cell in cause.cells:
            sizes[cell.run] += cell.bytes if cause.is_memory else cell.times
        growth = self.growth(cause) if self.series and cause.is_memory else None
        counts = {run: self.counts[run] for run in growth.series.runs} if growth else self.counts
        chosen = set(counted_runs(sizes, self._families, counts))
        return [cell for cell in cause.cells if cell.run in chosen]

    def pairing(self) -> list[tuple[int, str]]:
        return sorted({(count, self.sources[run]) for run, count in self.counts.items()})


def shape_of(points: tuple[Point, ...], jitter: int) -> str:
    """`jitter` is the bytes by which identical runs may differ."""
    steps = [(b.iterations - a.iterations, b.bytes - a.bytes, b.blocks - a.blocks) for a, b in zip(points, points[1:])]
    for (added, size, blocks), before in zip(steps, points):
        many = -blocks >= max(2, min(_ABOUT_ONE * added, 0.75 * before.blocks))
        if size < 0 and (many or -size >= max(jitter, before.bytes / 4)):
            return "falling"
    added, size, blocks = steps[-1]
    if blocks >= _ABOUT_ONE * added and size >= 0:
        slower = len(steps) > 1 and blocks / added < _SLOWER * steps[-2][2] / steps[-2][0]
        return "slowing" if slower else "steady"
    if size <= 0:
        return "levels" if points[-1].bytes > points[0].bytes else "flat"
    if len(steps) > 1 and all(step[1] > 0 for step in steps):
        return "steady" if size / added > _SLOWER_BYTES * steps[-2][1] / steps[-2][0] else "slowing"
    one_off = len(steps) > 1 and size < _SMALL and 0 < blocks <= min(_FEW, 0.1 * added)
    return "levels" if one_off else "slight"


def _given_counts(logs: Logs, sources: dict[int, str], iterations: Iterations) -> dict[int, int]:
    origins = logs._origins
    if iterations is None:
        return {}
    if isinstance(iterations, str) or not isinstance(iterations, Iterable):
        raise LeakkitError(f"iterations must be a list such as [2, 8, 32], or {{source: count}}, not {iterations!r}.")
    pairs = list(iterations.items()) if isinstance(iterations, Mapping) else _in_order(logs, sources, list(iterations))
    counts: dict[int, int] = {}
    for name, count in pairs:
        if isinstance(count, bool) or not isinstance(count, int | float | np.integer) or count < 0 or count % 1:
            raise LeakkitError(f"The count for {name} must be a whole number of 0 or more, not {count!r}.")
        counts |= dict.fromkeys(_runs_named(name, sources, origins), int(count))
    return counts


def _in_order(logs: Logs, sources: dict[int, str], counts: list[Any]) -> list[tuple[Any, Any]]:
    """One count for each argument of `load`, for each file, or for each run: the first that fits."""
    origins, read = logs._origins, list(dict.fromkeys(sources.values()))
    # Ranks and forks are one run of the program, so they cannot have counts of their own.
    one_job = logs.runs["rank"].nunique() > 1 or logs.runs["forked_from"].notna().any()
    for names in (list(dict.fromkeys(origins.values())), list(origins), read, read if one_job else list(sources)):
        if len(names) == len(counts):
            return list(zip(names, counts))
    shown = listed([base_name(name) for name in read[:6]] + ["more"] * (len(read) > 6)) if read else "none"
    raise LeakkitError(
        f"There are {plural(len(counts), 'count')} for {plural(len(read), 'log')} ({shown}). Give one each."
    )


def _runs_named(name: Any, sources: dict[int, str], origins: dict[str, str]) -> list[int]:
    if isinstance(name, int | np.integer) and name in sources:
        return [int(name)]
    text = str(name)
    files = [file for file in origins if text in (file, origins[file])]
    if not files:
        path = os.path.realpath(text)
        files = [file for file in origins if f"{os.path.realpath(file)}/".startswith(f"{path}/")]
    if not files and len(files := [file for file in origins if f"/{file}".endswith(f"/{text}")]) > 1:
        raise LeakkitError(f"{text} names several logs: {listed(files)}. Give its whole path.")
    if not files:
        raise LeakkitError(f"iterations names {text}, which is not among the logs: {', '.join(list(origins)[:6])}.")
    return [run for run, source in sources.items() if source in files]
