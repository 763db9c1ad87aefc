"""One suppression rule: which could match a stack, whether it hides another, and how each tool spells it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from leakkit._analysis.stacks import Frame
from leakkit._knowledge import Noise, matches
from leakkit._names import api_name, bare, base_name

UNSAFE = re.compile(r"[^\w .:<>,&()~+=@/-]", re.ASCII)  # wildcards, comments and braces must not come from a log
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MOST_CALLERS = 3


class Anchor(NamedTuple):
    """A frame that a rule names. No part of it changes with a driver upgrade."""

    function: str | None = None
    library: str | None = None  # as in libcuda.so
    source: tuple[str, int] | None = None

    def may_match(self, frame: Frame) -> bool:
        """Never False when the tool would match it. Valgrind's text shows a module or a file, not both."""
        if self.source:
            return (base_name(frame.file or ""), frame.line) == self.source
        if self.library:
            hidden = not frame.module and frame.origin not in ("user", "system")
            return hidden or base_name(frame.module or "").startswith(self.library)
        name = str(self.function)
        if "(" not in name:
            return api_name(frame.function or "?") == api_name(name)
        as_mangled = _IDENTIFIER.sub(lambda word: f"{len(word[0])}{word[0]}", frame.function or "")
        return fnmatchcase(as_mangled, _mangled(name))

    def for_valgrind(self) -> str:
        if self.source:
            return f"src:{UNSAFE.sub('?', self.source[0])}:{self.source[1]}"
        if self.library:
            return f"obj:*/{UNSAFE.sub('?', self.library)}*"
        name = str(self.function)
        if "(" in name:  # Valgrind matches the mangled name, and the log holds only the demangled one
            return f"fun:_Z{_mangled(name)}"
        if api_name(name) != bare(name):  # cublasCreate_v2 may become _v3
            return f"fun:{UNSAFE.sub('?', api_name(name))}_*"
        unversioned = name.partition("@")[0]
        return f"fun:{UNSAFE.sub('?', unversioned)}" + "@*" * (unversioned != name)

    def for_lsan(self) -> str:
        if self.library:
            return f"leak:/{UNSAFE.sub('*', self.library)}"
        name, bracket, _ = str(self.function).replace("(anonymous namespace)", "*").partition("(")
        return f"leak:^{UNSAFE.sub('*', name)}{bracket or '$'}"


class Rule(NamedTuple):
    anchors: tuple[Anchor, ...]
    depth: int | None = None  # of the first anchor, where it must not stand just anywhere in the stack
    tight: bool = False  # no frame may stand between the first two anchors

    def may_hide(self, frames: Sequence[Frame]) -> bool:
        start = self.depth or 0
        if self.depth is not None and not any(map(self.anchors[0].may_match, frames[start : start + 1])):
            return False
        if self.tight and not any(map(self.anchors[1].may_match, frames[start + 1 : start + 2])):
            return False
        rest = iter(frames[start:])
        return all(any(map(anchor.may_match, rest)) for anchor in self.anchors)

    def for_valgrind(self) -> list[str]:
        lines = [line for anchor in self.anchors for line in ("...", anchor.for_valgrind())]
        if self.tight:
            del lines[2]
        return lines if self.depth is None else ["obj:*"] * self.depth + lines[1:]


def _identifiers(function: str) -> list[str]:
    """The names that a mangled symbol spells out, in order. Constructors, operators and lambdas have codes instead."""
    parts = bare(function).split("::")
    return list(dict.fromkeys(part for part in parts if _IDENTIFIER.fullmatch(part) and part != "std"))


def _mangled(function: str) -> str:
    return "*" + "".join(f"{len(part)}{part}*" for part in _identifiers(function))


def _named(frames: Sequence[Frame]) -> list[Anchor]:
    names = [frame.function for frame in frames if frame.function and not frame.function.startswith("libcuda")]
    return [Anchor(name) for name in names if _identifiers(name)]


def _libraries(frames: Sequence[Frame]) -> list[Anchor]:
    files = [base_name(frame.module or "").partition(".so") for frame in frames]
    return [Anchor(library=name + ending) for name, ending, _ in files if ending]


def candidates(frames: Sequence[Frame], noise: Noise | None, is_leak: bool, tool: str, picked: bool) -> Iterator[Rule]:
    """Rules that match this stack, the broadest sound one first. One for a `picked` cause should outlast an edit."""
    site = next((index for index, frame in enumerate(frames) if frame.origin == "user"), len(frames))
    foreign = [frame for frame in frames[:site] if frame.origin in ("vendor", "third-party")]
    callers = _named([frame for frame in frames[site:] if frame.origin == "user"])
    library, call = _libraries(foreign)[:1], _named(foreign)[-1:]
    markers = [f for f in frames[:site] if noise and f.function and matches(noise.functions, api_name(f.function))]
    marker = _named(markers[-1:])
    # The loader's frames stand under the user's own constructors too, so they are never enough alone.
    by_loader = bool(marker) and markers[-1].origin == "system"
    if tool == "asan":  # a rule names one frame. One for all of libcuda would hide the user's handles too.
        whole = [each for each in library if by_loader and not str(each.library).startswith("libcuda")]
        yield from (Rule((each,)) for each in [*([] if by_loader else marker), *call, *whole, *callers[:1]])
        return
    depth = None
    if foreign and foreign[0].origin == "third-party" and not marker:
        # A framework calls the user's code back, so its frame counts only where nothing of the user's can be inside.
        base, depth = (_named(foreign[:1]) or _libraries(foreign[:1])), frames.index(foreign[0])
    elif by_loader:
        inner = library or [each for each in _named(frames[1:site]) if str(each.function).startswith("_dl_")][:1]
        outside = bool(library) and frames.index(foreign[0]) > frames.index(markers[-1])
        base = marker + inner if outside else inner + marker if inner or not callers else []
    elif not is_leak:
        base = library + call
    elif marker and noise and noise.internal:  # the user may make that call too
        base = marker + call
    else:
        threads = _named([frame for frame in frames if frame.function == "start_thread" and not callers])
        base = marker or call or (library + (threads or callers[:1]) if library and (threads or callers) else [])
    file, line = (frames[site].file, frames[site].line) if site < len(frames) else (None, None)
    by_line = [Rule((Anchor(source=(base_name(file), line)),), site)] if file and line else []
    # The function's name would hide whatever else it takes later. Valgrind misses a line that has code inlined into it.
    if by_line and site == 1 and not (base or picked):
        yield from by_line
        return
    for count in range(min(len(callers), _MOST_CALLERS) + 1):
        if base:
            yield Rule(tuple(dict.fromkeys(base + callers[:count])), depth)
        elif count and callers[0].function == frames[site].function:
            # A wildcard for what the site called would match any function of the user's too, and hide its leaks.
            called = (_named(frames[site - 1 : site]) or _libraries(frames[site - 1 : site])) if site > 1 else []
            if called or site <= 1:
                yield Rule((*called, *callers[:count]), site - len(called), bool(called))
    yield from by_line
