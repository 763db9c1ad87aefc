"""Reads whatever one file holds: logs, traces, and the manifest of a recording."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from leakkit._names import base_name, folder_of
from leakkit._reading import limits, manifest
from leakkit._reading.formats import read_log
from leakkit._reading.sources import Item, Stream, visit
from leakkit._reading.store import Store
from leakkit._reading.traces import is_trace, read_trace

_TOOL = re.compile(rb"==\d{1,10}==|========= |<valgrindoutput>")


@dataclass
class Contents:
    store: Store = field(default_factory=Store)
    traces: list[pd.DataFrame] = field(default_factory=list)
    manifests: dict[str, dict[str, Any]] = field(default_factory=dict)  # by the folder's name, with its slash
    failures: dict[str, str] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # each log's name -> the argument that it came from

    def absorb(self, other: Contents) -> None:
        self.store.absorb(other.store)
        self.traces += other.traces
        self.manifests |= other.manifests
        self.failures |= other.failures
        self.origins |= other.origins


def read_item(
    item: Item, contents: Contents | None = None, progress: Callable[[int], object] | None = None
) -> Contents:
    found = contents or Contents()

    def read(name: str, stream: Stream) -> None:
        if base_name(name) == manifest.NAME:
            found.manifests[folder_of(name)] = manifest.parse(stream.whole("the record"))
            return
        # A log may open with a table of the program's own.
        if is_trace(stream.head) and not _TOOL.search(stream.peek(limits.IN_MEMORY // 4)):
            found.traces.append(read_trace(name, stream.whole("the trace")))
            return
        found.origins[name] = item.origin
        if foreign := read_log(name, stream, found.store, progress or abs):
            found.failures[name] = f"{name}: {foreign}."

    def failed(name: str, cause: str) -> None:
        found.failures[name] = f"{name}: {cause}."
        if base_name(name) != manifest.NAME:
            found.origins.setdefault(name, item.origin)
        for run in found.store.runs:
            if run.source == name:
                run.said.setdefault("truncated", f"The file could not be read to its end: {cause}.")

    visit(item, read, failed)
    return found
