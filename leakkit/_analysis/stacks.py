"""Looks up the stacks of single findings without paying for a pandas query each time."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Frame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    module: str | None
    library: str | None
    origin: str


class Stacks:
    def __init__(self, frames: pd.DataFrame) -> None:
        self._ids, self._depth = frames["finding_id"].to_numpy(), frames["depth"].to_numpy()
        self._line = frames["line"].array
        names = ("stack", "function", "file", "module", "library", "origin")
        columns = [pd.Categorical(frames[name], copy=False) for name in names]
        self._columns = [(column.codes, [*column.categories.tolist(), None]) for column in columns]

    def of(self, finding_id: int) -> list[tuple[str, list[Frame]]]:
        """(role, frames from the innermost) for each stack, in the log's order."""
        start, end = np.searchsorted(self._ids, np.array([finding_id, finding_id + 1], dtype=self._ids.dtype))
        cells = [[values[code] for code in codes[start:end].tolist()] for codes, values in self._columns]
        lines = self._line[start:end].to_numpy(dtype=int, na_value=0).tolist()
        stacks: list[tuple[str, list[Frame]]] = []
        for depth, line, role, function, file, module, library, origin in zip(self._depth[start:end], lines, *cells):
            if depth == 0 or not stacks:
                stacks.append((role, []))
            stacks[-1][1].append(Frame(function, file, line or None, module, library, origin))
        return stacks
