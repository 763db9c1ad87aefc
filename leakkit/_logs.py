"""The tables of one or more logs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral

import pandas as pd

from leakkit._errors import LeakkitError
from leakkit._knowledge import Knowledge
from leakkit._markup import block, escape, note, plain
from leakkit._names import base_name, first_few, listed, plural
from leakkit._reading.store import Text


@dataclass(repr=False, eq=False)
class Logs:
    """What `load` returns. Each table is a plain DataFrame; docs/api.md lists the columns."""

    runs: pd.DataFrame
    findings: pd.DataFrame
    frames: pd.DataFrame
    notices: pd.DataFrame
    traces: pd.DataFrame
    _knowledge: Knowledge = field(default_factory=Knowledge)
    _text: Text = field(default_factory=Text)
    _markers: list[str] = field(default_factory=list)  # by run
    _origins: dict[str, str] = field(default_factory=dict)  # each file -> the argument of `load` that named it

    def lines(self, finding_ids: int | Iterable[int]) -> str:
        """The log's own lines for these findings, without what a CI system or a mail program put before them."""
        ids = _ids(finding_ids)
        runs = self.findings.loc[self.findings["finding_id"].isin(ids)].set_index("finding_id")["run_id"].to_dict()
        if unknown := [each for each in ids if each not in runs]:
            raise LeakkitError(f"There is no finding {unknown[0]} in these logs.")
        found = self._text.of(ids)
        markers = {each: f"{marker} " if (marker := self._markers[runs[each]]) else "" for each in ids}
        return "\n\n".join("\n".join(markers[each] + line for line in found[each] if line.strip()) for each in ids)

    def _size(self) -> str:
        tools = listed(self.runs["tool"].unique().tolist()) if len(self.runs) else "any checker"
        text = f"{plural(len(self.runs), 'run')} of {tools}: {plural(len(self.findings), 'finding')}"
        series = len(self.traces[["source", "series"]].drop_duplicates())
        return (
            f"{text}, {plural(len(self.frames), 'frame')}" + f", {plural(series, 'memory trace')}" * bool(series) + "."
        )

    def __repr__(self) -> str:
        return plain("\n".join([*(f"[{heading}] {text}" for heading, text in warnings_of(self)), self._size()]))

    def _repr_html_(self) -> str:
        hint = "Tables: .runs, .findings, .frames, .notices. For the verdicts: leakkit.summary(logs)."
        notes = (note(*each) for each in warnings_of(self))
        return block(*notes, f"<p><b>{escape(self._size())}</b></p>", f'<p class="lk-dim">{hint}</p>')


def _ids(given: object) -> list[int]:
    """One id, a list, or a column of lists as `triage` has it."""
    if isinstance(given, Integral):
        return [int(given)]
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise LeakkitError(f"lines() takes finding ids, which are whole numbers, not {given!r}.")
    return [each for part in given for each in _ids(part)]


def warnings_of(logs: Logs) -> list[tuple[str, str]]:
    """(heading, text) for labels and notices. A notice that many runs share is given once."""
    found = [("label", f"{label[:1].upper()}{label[1:]}.") for label in logs.runs["label"].dropna().unique()]
    shared: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for source, code, message in zip(*(logs.notices[name].tolist() for name in ("source", "code", "message"))):
        gist = re.sub(r"\d[\d,]*", "", message.removeprefix(source))
        shared.setdefault((code, gist), []).append((source, message))
    for (code, _), ((source, message), *more) in shared.items():
        named = f"{base_name(source)}: " * (code != "unreadable" and logs.runs["source"].nunique() > 1)
        others = list(dict.fromkeys(base_name(each) for each, _ in more if each != source))
        also = first_few(others) if others else ""
        found.append((code, f"{named}{message}" + f" Likewise {also}." * bool(also)))
    return found


def combined(first: Logs, second: Logs) -> Logs:
    """Both sets of logs, with the second's ids moved past the first's."""
    shifts = {"run_id": len(first._markers), "forked_from": len(first._markers), "finding_id": len(first._text)}
    tables = {}
    for name in ("runs", "findings", "frames", "notices", "traces"):
        one, other = getattr(first, name), getattr(second, name)
        other = other.assign(**{key: other[key] + shift for key, shift in shifts.items() if key in other})
        for column in one.select_dtypes("category"):
            both = pd.CategoricalDtype(one[column].cat.categories.union(other[column].cat.categories))
            one, other = one.astype({column: both}), other.astype({column: both})
        tables[name] = pd.concat([one, other], ignore_index=True)
    text = Text()
    text.absorb(first._text)
    text.absorb(second._text)
    markers, origins = first._markers + second._markers, first._origins | second._origins
    return replace(first, **tables, _text=text, _markers=markers, _origins=origins)


def without(logs: Logs, source: str) -> Logs:
    tables = {name: getattr(logs, name) for name in ("runs", "notices", "traces")}
    tables = {name: table[table["source"] != source] for name, table in tables.items()}
    tables["findings"] = logs.findings[logs.findings["run_id"].isin(tables["runs"]["run_id"])]
    tables["frames"] = logs.frames[logs.frames["finding_id"].isin(tables["findings"]["finding_id"])]
    return replace(logs, **tables, _origins={name: each for name, each in logs._origins.items() if name != source})
