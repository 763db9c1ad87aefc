"""Verdicts for what is not a leak: invalid accesses, races, uninitialised values and failed calls."""

from __future__ import annotations

import re
from dataclasses import dataclass

from leakkit._analysis.attribution import RUNTIME
from leakkit._analysis.causes import AFTER_FREE, Cause, Cell
from leakkit._analysis.growth import Runs
from leakkit._analysis.notices import MORE_FRAMES
from leakkit._analysis.stacks import Frame, Stacks
from leakkit._analysis.verdict import Verdict
from leakkit._knowledge import Knowledge
from leakkit._names import joined, listed, plural, site

# After one of these, every call in the context returns it. 4 and 77 are the numbers before CUDA 10.1.
_STICKY = re.compile(r"error (?:700|710|71[4-9])\b|cudaError(?:LaunchFailure|IllegalAddress|MisalignedAddress)")
_STOPS_KERNEL = ("invalid-read", "invalid-write", "invalid-free", "device-exception", "barrier-error", "other")
_PLACE = re.compile(  # what differs from one report of a cause to the next
    r"^(?:Error|ERROR|Warning|WARN(?:ING)?|INFO): ?|(?: at host access to| on address| on| at(?: __shared__)?) 0x\w+"
    r"|\(0x[^)]*\)| in block \([^)]*\) ?:"
)
_SAMPLE = 8  # findings of a cause whose other stacks are looked at
_ROLES = {
    "allocated": "It was allocated",
    "freed": "It was freed",
    "origin": "It was created",
    "conflict": "The other access is",
}


def attach_consequences(causes: list[Cause]) -> tuple[list[Cause], set[int]]:
    """Move failed calls that only follow from an earlier fault to it. Also returns the runs whose context died."""
    events = sorted((cell.ids[0], cell, cause) for cause in causes if not cause.is_memory for cell in cause.cells)
    fault: dict[int, Cause] = {}  # by run: the latest fault in a kernel
    failed: dict[tuple[int, str | None], Cause] = {}
    dead: set[int] = set()
    for _, cell, cause in events:
        root = None
        if cell.kind == "api-error":
            if _STICKY.search(cell.message):
                dead.add(cell.run)
                fault.setdefault(cell.run, cause)
            if cell.run in dead:
                root = fault[cell.run]
            elif cell.api in ("cudaGetLastError", "cudaPeekAtLastError"):
                root = failed.get((cell.run, cell.variety))
            failed[cell.run, cell.variety] = root or cause
        elif cell.memory == "device" and cell.kind in _STOPS_KERNEL and not cell.noise:
            fault[cell.run] = cause
        if root and root is not cause and not cell.noise:
            root.consequences.append(cell)
            cause.cells = [each for each in cause.cells if each is not cell]
    stopped = {run for run, cause in fault.items() if cause.key[1] != "barrier-error"}
    return [cause for cause in causes if cause.cells], dead | stopped


@dataclass
class FaultJudge:
    knowledge: Knowledge
    runs: Runs
    stacks: Stacks

    def __call__(self, cause: Cause) -> Verdict:
        cell, fault = cause.first, self.knowledge.fault(cause.kind)
        stacks = self.stacks.of(cell.ids[0])
        owner = self._owner(cause, stacks)
        reason = joined(_headline(cell), _where(cause)) + f"{_how_often(self.runs.counted(cause))}."
        if rule := self.knowledge.rule(cell.noise):
            if rule.verdict == "artifact":
                owner = "third-party" if rule.libraries else "vendor"
            return Verdict(rule.verdict, owner, rule.name, joined(reason, rule.reason), rule.advice or "Nothing to do.")
        ids = [each for cell in cause.cells for each in cell.ids[:_SAMPLE]][:_SAMPLE]
        others = [stack for each in ids for stack in self.stacks.of(each)[1:]]
        reason = joined(reason, _detail(cell), *_related(others), _consequences(cause))
        name = cell.variety if cell.kind == "api-error" and len(cell.variety or "") < 60 else fault.title
        name = f"{name} {AFTER_FREE}" if cell.variety == AFTER_FREE else name
        call = cell.named_by_kernel or cause.api or cause.library
        verdict = "suspect" if cell.kind == "unused-memory" else "error"
        advice = self._advice(cause, owner, fault.advice, stacks)
        return Verdict(verdict, owner, joined(name, call and f"in {call}", cause.at), reason, advice)

    def _owner(self, cause: Cause, stacks: list[tuple[str, list[Frame]]]) -> str:
        cell = cause.first
        if cell.caller in ("third-party", "vendor"):
            return "unknown" if cell.cut and cell.caller == "vendor" else cell.caller
        if cause.library is None:
            return "user" if cell.caller == "user" else "unknown"
        # These report the caller's mistake, wherever the stack happens to end.
        host_call = cell.kind == "api-error" or (cell.memory == "device" and not cell.kernel)
        makers = [_maker(frames) for role, frames in stacks[1:] if role != "launched"]
        if (host_call and cell.caller == "user") or "user" in makers:
            return "user"
        origin = self.knowledge.origin(cause.library)
        return "third-party" if origin == "third-party" and cell.caller != "user" else "unknown"

    def _advice(self, cause: Cause, owner: str, advice: str, stacks: list[tuple[str, list[Frame]]]) -> str:
        cell, tool = cause.first, self.runs.tools[cause.first.run]
        if cell.kind == "api-error" and _STICKY.search(cell.message):
            return "An earlier kernel failed, and this call only reports it. Find it with compute-sanitizer's memcheck."
        if owner != "user" and cause.library:
            inside = "a library's kernel" if cell.kernel and cause.library in RUNTIME else cause.library
            advice = f"It happens inside {inside}, which may only be using what it was given. "
            advice += "Check the call's arguments before you report it."
        if cell.cut and not cell.kernel:
            advice += f" Record again with {MORE_FRAMES[tool]} to see the caller."
        elif cell.caller == "user" and not cause.site[2] and "-lineinfo" not in advice:
            advice += f" Build with {'-lineinfo' if cell.kernel else '-g'} to see the line."
        if "uninitialised" in cell.message and tool == "valgrind" and all(role != "origin" for role, _ in stacks):
            advice += " --track-origins=yes shows where it comes from."
        return advice


def _maker(frames: list[Frame]) -> str | None:
    return next((frame.origin for frame in frames if frame.origin != "system"), None)


def _how_often(cells: list[Cell]) -> str:
    times = sum(cell.times for cell in cells)
    return f", {'at least ' * any(cell.uncounted for cell in cells)}{times:,} times" if times > 1 else ""


def _where(cause: Cause) -> str:
    cell = cause.first
    if cell.kernel:
        return joined(f"in kernel {cell.kernel}", cause.where if cause.site[1] else None)
    return cause.at if cause.api and cause.api in cell.message else cause.where


def _headline(cell: Cell) -> str:
    if "Race reported" in cell.message or cell.message == "Race condition":
        return "Threads race on shared memory"
    text = _PLACE.sub("", cell.message[:400]).rstrip(". ")
    return text[:1].upper() + text[1:]


def _detail(cell: Cell) -> str | None:
    if not cell.detail or cell.detail in cell.message:
        return None
    return f"{cell.detail.rstrip('.')}." if cell.detail[0].isupper() else f"The address is {cell.detail.rstrip('.')}."


def _related(stacks: list[tuple[str, list[Frame]]]) -> list[str]:
    sites: dict[str, dict[str, None]] = {role: {} for role in _ROLES}
    for role, frames in stacks:
        if role in sites and (frame := next((each for each in frames if each.origin == "user" and each.file), None)):
            inner = [each.library for each in frames[: frames.index(frame)] if each.origin in ("vendor", "third-party")]
            inside = f"inside {inner[-1]}, called " if inner and inner[-1] not in RUNTIME else ""
            sites[role][f"{inside}at {site(*frame[:3])}"] = None
    return [f"{_ROLES[role]} {listed(list(found)[:3], 'or')}." for role, found in sites.items() if found]


def _consequences(cause: Cause) -> str | None:
    if not cause.consequences:
        return None
    count = sum(len(cell.ids) for cell in cause.consequences)
    calls = list(dict.fromkeys(cell.api for cell in cause.consequences if cell.api))[:4]
    return f"As a consequence, {plural(count, 'later call')} failed" + (f" ({', '.join(calls)})." if calls else ".")
