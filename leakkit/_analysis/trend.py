"""`trend`: does memory over time grow, level off or stay flat?"""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pandas as pd

from leakkit._analysis.tables import TEXT, from_rows, require
from leakkit._names import plural, size

Floats = npt.NDArray[np.float64]
_COLUMNS = {
    **dict.fromkeys(("source", "series", "shape"), TEXT),
    "rate": "Float64",
    "per": TEXT,
    **dict.fromkeys(("start_bytes", "end_bytes", "samples"), "Int64"),
    "reason": TEXT,
}
_CONTEXT = 64 * 2**20  # the least that creating a context takes; an idle GPU drifts by less
_FEWEST = 5
_FULL = 0.03  # of a GPU's memory, which the driver keeps from programs


def trend(trace: pd.DataFrame) -> pd.DataFrame:
    """One row per series of `load_trace`: its shape, and its rate in bytes per iteration, second or sample.

    Shapes: `growing`, `plateau`, `flat`, or `unclear` when the trace is too short or too coarse to tell.
    Idle samples, start-up and exit are left out.
    """
    require(trace, ("source", "series", "iteration", "seconds", "bytes"), "trend", "leakkit.load_trace")
    rows = []
    for (source, series), samples in trace.groupby(["source", "series"], sort=False):
        if samples["bytes"].isna().all():
            continue
        per, x, y = axes_of(samples.dropna(subset="bytes"))
        active = _active(y, per == "iteration")
        row = {"source": source, "series": series, "per": per, "samples": len(y[active])}
        if row["samples"]:
            row |= {"start_bytes": int(y[active][0]), "end_bytes": int(y[active][-1])}
        judged = _judge(x[active], y[active], per)
        absent = len(samples) - 1 - int(np.flatnonzero(samples["bytes"].notna())[-1])
        if judged[0] in ("flat", "plateau") and absent > len(samples) / 4:
            judged = "unclear", None, f"The last {plural(absent, 'sample')} of {len(samples):,} have no value."
        if judged[0] == "plateau" and "total_bytes" in samples and _fills(y[active], samples["total_bytes"].max()):
            full = f"Memory rises until the GPU is nearly full, at {size(y[active].max())}."
            judged = "unclear", None, f"{full} A leak stops there too. Record a run that needs less for each step."
        rows.append(row | dict(zip(("shape", "rate", "reason"), judged)))
    busy = {row["source"] for row in rows if row["samples"]}
    for row in rows:
        if not row["samples"] and row["source"] in busy:  # the program ran on another GPU
            row |= {"shape": "flat", "rate": 0.0, "reason": "It was idle throughout."}
    return from_rows(rows, _COLUMNS)


def axes_of(samples: pd.DataFrame) -> tuple[str, Floats, Floats]:
    y = samples["bytes"].to_numpy(dtype=float)
    for per, column in (("iteration", "iteration"), ("second", "seconds")):
        if samples[column].notna().all():
            return per, samples[column].to_numpy(dtype=float), y
    return "sample", np.arange(len(y), dtype=float), y


def _active(y: Floats, from_inside: bool) -> slice:
    """The samples between start-up and exit. A program's own samples have no idle time around them."""
    start, end, steps = 0, len(y), np.diff(y)
    if from_inside:
        return slice(0, _before_clean_up(np.trim_zeros(y, "b") if y.any() else y))
    if y.max() < _CONTEXT and y[0] == y[-1] == 0:
        return slice(0, 0)
    busy = np.flatnonzero(y > y[0] + _CONTEXT)
    if len(busy) and busy[0] > 0:
        rises = steps[busy[0] :][steps[busy[0] :] > 0]
        # A first step like all the later ones is the leak itself, caught in mid-run.
        if y[0] < _CONTEXT or (
            steps[busy[0] - 1] > _CONTEXT and (not len(rises) or steps[busy[0] - 1] > 2 * np.median(rises))
        ):
            late = y[0] >= _CONTEXT and y[-1] > y[0] + _CONTEXT and busy[0] > len(y) / 2
            start = 0 if late else int(busy[0])
    peak = y[start:].max()
    if peak - y[-1] > _CONTEXT and y[-1] < y[start] - _CONTEXT / 2:  # the program has gone
        end = int(np.flatnonzero(y >= y[start] - _CONTEXT / 2)[-1]) + 1
        while end > start + 1 and y[end - 1] < y[end - 2]:
            end -= 1
    return slice(start, start + _before_clean_up(y[start:end]))


def _before_clean_up(y: Floats) -> int:
    """How many samples come before a last, short descent that is unlike any fall while the program worked."""
    steps = np.diff(y)
    last_rise = int(np.flatnonzero(steps > 0).max(initial=-1))
    falls = np.flatnonzero(steps[last_rise + 1 :] < 0)
    end = last_rise + 2 + int(falls[0]) if len(falls) else len(y)
    unlike = y[end - 1] - y[-1] > -2 * steps[: end - 1].min(initial=0)
    return end if unlike and len(y) - end <= max(3, len(y) / 4) else len(y)


def _fills(y: Floats, total: float) -> bool:
    """Whether it rose step by step until there was hardly room for another. A pool that is taken whole is one step."""
    rises = np.diff(y)[np.diff(y) > 0]
    return bool(pd.notna(total) and len(rises) >= 3 and total - y.max() <= max(_FULL * total, 2 * np.median(rises)))


def _floor(y: Floats) -> Floats:
    """The level that memory never goes back under, so that a working set which comes and goes is no growth."""
    falls = np.flatnonzero(np.diff(y) < 0)
    if len(falls):
        last = falls[-1] + 1
        if len(falls) > 1 and y[last:].max() - y[last] <= 1.5 * -np.diff(y).min():
            y = y[: last + 1]  # the last rise has not had its turn to fall
    return np.minimum.accumulate(y[::-1])[::-1]


def _judge(x: Floats, y: Floats, per: str) -> tuple[str, float | None, str]:
    longer = "Record a run several times as long."
    if not len(y):
        return "unclear", None, "The GPU was idle throughout, so the trace says nothing about the program."
    if len(y) < _FEWEST or x[-1] <= x[0]:
        return "unclear", None, f"Only {plural(len(y), 'sample')} of the running program. {longer}"
    floor, falls = _floor(y), -np.diff(y)[np.diff(y) < 0]
    if len(floor) < len(y) / 2:
        floor = np.minimum.accumulate(y[::-1])[::-1]
    rise, count = floor[-1] - floor[0], len(floor)
    steps = np.flatnonzero(np.diff(floor) > 0) + 1
    if not len(steps) or (len(falls) > len(y) / 10 and rise <= np.median(falls) and len(steps) < 5):
        if len(falls) and y[len(y) // 2 :].max() > y[: len(y) // 2].max() + max(np.median(falls), _CONTEXT):
            return "unclear", None, f"Memory goes back to {size(floor[-1])}, but its peaks rise. {longer}"
        return (
            "flat",
            0.0,
            f"Memory stays at {size(floor[-1])}" + (", apart from what comes and goes." if len(falls) else "."),
        )
    late, quiet = steps[steps > count / 10], count - 1 - steps[-1]
    gap = np.diff(steps, prepend=steps[0] if len(steps) > 1 else 0)[len(steps) // 2 :].max()
    if len(late) >= 3 and late[-1] - late[0] >= count / 3 and quiet <= max(2 * gap, count / 5):
        span = slice(int(max(count / 10, late[0] - gap)), int(min(steps[-1] + gap, count)))
        rate = float(np.polyfit(x[span] - x[0], y[span] if len(falls) > 2 else floor[span], 1)[0])
        third = (span.stop - span.start) // 3
        if rate > 0 and floor[span][-1] - floor[span][-1 - max(third, gap)] >= (floor[span][-1] - floor[span][0]) / 12:
            ends = f"from {size(floor[0])} to {size(max(floor[-1], y[-1]))}"
            return "growing", rate, f"Memory grows by {size(rate)} per {per}, {ends}."
        return "unclear", None, f"Memory rises by {size(rise)}, ever more slowly. {longer}"
    if quiet >= 0.3 * count and quiet > 2.5 * gap:
        return (
            "plateau",
            0.0,
            f"Memory rises by {size(rise)} and then stays at {size(floor[-1])}, as a pool or a cache does.",
        )
    how = f"in {plural(len(steps), 'step')}: too few" if len(late) < 3 else "in too short a stretch"
    return "unclear", None, f"Memory rises by {size(rise)} {how} to tell a leak from a cache. {longer}"
