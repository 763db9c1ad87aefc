"""The tables of one or more logs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from leakkit._errors import LeakkitError
from leakkit._knowledge import Knowledge
from leakkit._reading.records import Text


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
        ids = [int(each) for each in (finding_ids if isinstance(finding_ids, Iterable) else [finding_ids])]
        runs = self.findings.loc[self.findings["finding_id"].isin(ids)].set_index("finding_id")["run_id"].to_dict()
        if unknown := [each for each in ids if each not in runs]:
            raise LeakkitError(f"There is no finding {unknown[0]} in these logs.")
        found = self._text.of(ids)
        markers = {each: f"{marker} " if (marker := self._markers[runs[each]]) else "" for each in ids}
        return "\n\n".join("\n".join(markers[each] + line for line in found[each] if line.strip()) for each in ids)

    def __repr__(self) -> str:
        from leakkit._presentation.overview import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from leakkit._presentation.overview import as_html

        return as_html(self)
