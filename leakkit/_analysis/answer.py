"""The whole answer about a set of logs: the causes, the one sentence, and the status for a build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from leakkit._analysis.growth import Iterations, Runs
from leakkit._analysis.notices import REACHABLE
from leakkit._analysis.tables import rows_of
from leakkit._analysis.trend import trend
from leakkit._analysis.triage import triage
from leakkit._analysis.verdict import ALARMS, FAULTS
from leakkit._logs import Logs
from leakkit._names import listed, plural, size

CANNOT_TELL = {
    "tool-failed": "a run failed",
    "unsupported": "the tool cannot judge this program",
    "truncated": "a log is cut off or an excerpt",
    "unreadable": "a file could not be read",
}
INCOMPLETE = {"unprinted": "not every report was printed", "totals-differ": "the records do not add up to the summary"}
STAND_IN = "stand-in library"  # in a label, it keeps NVIDIA's name off the verdicts
_START_UP = ("CUDA start-up", "Kernel loading", "Library loading", "C++ exception pool", "MPI start-up")
_WHOSE = {
    "user": "in your code",
    "vendor": "in NVIDIA's code",
    "third-party": "in third-party code",
    "unknown": "of unknown owner",
}


@dataclass(frozen=True)
class Answer:
    logs: Logs
    causes: pd.DataFrame
    trends: pd.DataFrame
    pairing: list[tuple[int, str]]  # (count, source)
    unchecked: tuple[str, ...] = ()  # the titles of a baseline's alarms that these logs could not have shown

    @classmethod
    def of(cls, logs: Logs, iterations: Iterations = None, released: Iterable[str] = ()) -> Answer:
        if isinstance(iterations, Iterable) and not hasattr(iterations, "__len__"):
            iterations = list(iterations)
        causes = triage(logs, iterations, released)
        return cls(logs, causes, trend(logs.traces), Runs(logs, iterations).pairing())

    @property
    def sentence(self) -> str:
        rows, codes = rows_of(self.causes), set(self.logs.notices["code"])
        doubts = [words for code, words in (CANNOT_TELL | INCOMPLETE).items() if code in codes]
        unseen = self._unseen(rows, codes)
        found = _alarms(rows, bool(self.logs.runs["label"].str.contains(STAND_IN).any())) + _traces(self.trends)
        if found:
            text = ", ".join(found + _harmless(rows))
        elif doubts:
            text, doubts = f"These logs cannot tell: {listed(doubts)}", []
            text += f"; they show only {listed(harmless)}" if (harmless := _harmless(rows)) else ""
        else:
            blind = "reachable-hidden" in codes or {"reachable blocks", "host memory", "other host memory"} & {*unseen}
            clean = "No error" if "no-leak-check" in codes else "Nothing wrong" if blind else "No leak or error"
            text = ", ".join([f"{clean} found", *_harmless(rows)])
        text += f"; but {listed(doubts)}" if doubts else ""
        text += f"; not checked: {listed(unseen)}" if unseen else ""
        return f"{text[0].upper()}{text[1:]}."

    def _unseen(self, rows: list[dict[str, Any]], codes: set[str]) -> list[str]:
        tools = set(self.logs.runs["tool"])
        unchecked = (self.logs.notices["code"] == "no-leak-check").sum()
        if unchecked and unchecked == len(self.logs.runs):
            return ["leaks"]
        leaks = any(row["verdict"] == "leak" for row in rows)
        unseen = [f"leaks in {plural(unchecked, 'run')}"] * bool(unchecked)
        hidden = self.logs.notices["message"].str.startswith(REACHABLE).any()
        unseen += ["reachable blocks"] * bool(hidden or ("asan" in tools and "valgrind" not in tools))
        if not leaks and tools and tools.isdisjoint(("valgrind", "asan")):
            unseen.append("other host memory" if any(row["memory"] == "host" for row in rows) else "host memory")
        if (
            not leaks
            and tools <= {"valgrind", "asan"}
            and any(row["library"] == "CUDA driver" or row["rule"] == "CUDA start-up" for row in rows)
        ):
            unseen += ["device memory"] * self.trends.empty
        if "reachable-hidden" in codes and not self.logs.findings["kind"].eq("possibly-lost").any():
            possible = self.logs.runs["possibly_lost_bytes"].fillna(0).max()
            unseen += [f"possibly lost blocks ({size(possible)})"] * bool(possible)
        if suppressed := self.logs.runs["suppressed_bytes"].fillna(0).max() if len(self.logs.runs) else 0:
            unseen.append(f"{size(suppressed)} that was suppressed{' and rises with the count' * self._hides_growth()}")
        if len(allocations := self.logs.runs["allocations"].dropna()) and not allocations.any():
            unseen.append("the heap, since Valgrind saw no allocation (a static program, or one that did not start?)")
        held = [row for row in rows if row["bytes"] is not None]
        return unseen + ["growth"] * (not leaks and bool(held) and not any(row["growth"] for row in held))

    def _hides_growth(self) -> bool:
        """Whether the suppressed bytes rise at every count, as they do when a rule covers a leak."""
        counts = self.logs.runs["source"].map({source: count for count, source in self.pairing})
        steps = self.logs.runs["suppressed_bytes"].groupby(counts).max().dropna().diff().iloc[1:]
        return bool(len(steps) and (steps > 0).all())

    def status(self, causes: pd.DataFrame | None = None) -> int:
        """1 for a leak or an error; 2 for input that could not be used; 3 when the logs cannot tell; else 0."""
        verdicts, codes = set((self.causes if causes is None else causes)["verdict"]), set(self.logs.notices["code"])
        if verdicts & set(FAULTS):
            return 1
        if "unreadable" in codes:
            return 2
        rising = self.trends["shape"].isin(["growing", "unclear"]).any()
        return 3 if "suspect" in verdicts or rising or codes & set(CANNOT_TELL) else 0


def _alarms(rows: list[dict[str, Any]], stand_in: bool) -> list[str]:
    whose = _WHOSE | ({"vendor": "in the stand-in library"} if stand_in else {})
    counts = Counter((row["verdict"], row["owner"] if row["verdict"] != "suspect" else None) for row in rows)
    return [
        f"{plural(count, verdict)} {whose[owner] if owner else 'that these logs cannot settle'}"
        for (verdict, owner), count in counts.items()
        if verdict in ALARMS
    ]


def _traces(trends: pd.DataFrame) -> list[str]:
    words = {
        "growing": "with growing memory",
        "unclear": "that cannot tell",
        "plateau": "levelling off",
        "flat": "staying flat",
    }
    return [
        f"{plural(count, 'trace')} {words[shape]}" for shape in words if (count := (trends["shape"] == shape).sum())
    ]


def _harmless(rows: list[dict[str, Any]]) -> list[str]:
    once = [row for row in rows if row["verdict"] == "one-time"]
    parts = []
    for memory in ("host", "device"):
        if total := sum(row["bytes"] or 0 for row in once if row["memory"] == memory):
            start = sum(row["bytes"] or 0 for row in once if row["rule"] in _START_UP and row["memory"] == memory)
            what = "start-up" if memory == "host" and start > total / 2 else f"{memory} memory"
            parts.append(f"{size(total)} of one-time {what}")
    if at_exit := sum(row["findings"] for row in once if row["records"]):
        parts.append(plural(at_exit, "harmless report"))
    false = sum(row["findings"] for row in rows if row["verdict"] == "artifact")
    return parts + [plural(false, "false report")] * bool(false)
