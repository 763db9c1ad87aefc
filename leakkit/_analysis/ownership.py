"""Whose memory it is. The library that called malloc does not settle that; who must release it does."""

from dataclasses import dataclass
from typing import NamedTuple

from leakkit._analysis.causes import Cause
from leakkit._analysis.notices import MORE_FRAMES
from leakkit._analysis.origins import UNLOADED
from leakkit._knowledge import Knowledge, Pair, matches

_SCRIPT = "A script asked for it, and the stack does not show whether that is yours or a package."


class Ownership(NamedTuple):
    owner: str
    advice: str
    why: str = ""  # a sentence for the reason
    release: str | None = None
    follows: bool = False


@dataclass
class Owners:
    knowledge: Knowledge
    released: frozenset[str]
    tools: dict[int, str]
    handles: list[Cause]  # the acquiring calls whose memory leaks, or may

    def of(self, cause: Cause) -> Ownership:
        cell, origin = cause.first, self.origin(cause)
        more = f"Record again with {MORE_FRAMES[self.tools[cell.run]]} to see whose it is."
        if cause.category == "cut" and origin != "third-party":
            return Ownership("unknown", more, "The stack ends before it shows who made the call.")
        if (rule := self.knowledge.rule(cell.noise)) and rule.holds_yours:
            advice = "Look for a list or a cache of yours that keeps these objects alive. If there is none, report it."
            return Ownership("unknown", advice, "The framework holds it for objects that your program may still keep.")
        if cell.caller == "third-party":
            return Ownership(
                "third-party",
                "Check that you release the framework's objects made here; if you do, report it to that project.",
                "A framework made this call, not your code.",
            )
        if origin == "vendor":
            pair = self.knowledge.acquired_by(cause.api) if cell.caller != "vendor" else None
            return self._acquired(cause, pair, more) if pair else self._used(cause) or self._unpaired(cause, more)
        if cause.library == UNLOADED:
            advice = "To see whose it is, run Valgrind with --keep-debuginfo=yes, or leave out the dlclose."
            return Ownership("unknown", advice, "Its library was unloaded before the report, and may be your own.")
        if origin == "third-party":
            if cell.caller == "unknown":
                return Ownership("unknown", "Look for what the script keeps, or takes and never frees.", _SCRIPT)
            library = self.knowledge.library(cause.library)
            advice = (
                f"Check whether this call into {cause.library} hands you something to free; if not, report it there."
            )
            return Ownership("unknown" if library and library.hands_out and cell.caller else "third-party", advice)
        if cause.on_device_heap:
            return Ownership(
                "unknown",
                "Find the kernels that call malloc or new, and free in a kernel too.",
                "The tool keeps no stack for it.",
            )
        if cell.caller != "user":
            return Ownership("unknown", more if cell.cut else "No frame of yours is in this stack.")
        if cell.kind == "leaked":
            return Ownership("user", "Free each allocation before the program ends.")
        line = "" if cause.site[2] else " Build with -g to see the line."
        cycle = " A cycle of shared_ptr is lost in this way too." * any(each.indirect_bytes for each in cause.cells)
        return Ownership(
            "user", f"Free what is allocated here on every path, or give it an owner that does.{cycle}{line}"
        )

    def origin(self, cause: Cause) -> str | None:
        """Of the library that was called. Start-up spans several, and NVIDIA's then stand for all."""
        origins = {self.knowledge.origin(name) for name in {cell.library for cell in cause.cells}}
        return "vendor" if "vendor" in origins else "third-party" if "third-party" in origins else None

    def _stated(self, cause: Cause, releases: list[str]) -> bool:
        return cause.id in self.released or not self.released.isdisjoint(releases)

    def _acquired(self, cause: Cause, pair: Pair, more: str) -> Ownership:
        releases = pair.releases(str(cause.api))
        call, stated = releases[0], self._stated(cause, releases)
        if pair.block and any(cell.kind == "leaked" for cell in cause.cells):
            why = f"The very block that {cause.api} returned is still allocated, so {call} was missed for it." * stated
            # Without symbols, a static runtime's frames pass for the program's, and only the driver's call has a name.
            unsure = not str(cause.api).startswith("cuda") and cause.library == "CUDA driver" and not any(cause.site)
            advice = f"Call {call}{', or its counterpart in the runtime,' * unsure} for each allocation, on every path."
            return Ownership("unknown" if cause.first.caller in (None, "unknown") else "user", advice, why)
        if (holder := self._holder(cause, pair)) and self.of(holder).owner == "user":
            why = f"It may belong to the handle from {holder.api} {holder.at}".strip() + ", which is not released."
            advice = f"Release that handle first. If this remains, call {call} for each {cause.api}."
            return Ownership("user", advice, why, call, follows=True)
        if stated:
            return _on_statement(call)
        advice = f"Call {call} for each {cause.api}; if you already do, pass released=['{call}']."
        if cause.first.caller == "unknown":
            return Ownership("unknown", advice, _SCRIPT, call)
        if cause.first.caller is None:
            return Ownership("unknown", f"{advice} {more}", "The stack ends before it shows who made the call.", call)
        return Ownership("user", advice, release=call)

    def _holder(self, cause: Cause, own: Pair) -> Cause | None:
        """A leaking pool or context, which keeps bookkeeping for what was made in it, even once that is released."""
        pairs = ((handle, self.knowledge.acquired_by(handle.api)) for handle in self.handles)
        return next((h for h, pair in pairs if pair and pair is not own and matches(pair.holds, cause.api)), None)

    def _used(self, cause: Cause) -> Ownership | None:
        """Memory that a library took late, for a handle made earlier."""
        pairs = self.knowledge.used_by(cause.api)
        handles = [(handle, pair) for handle in self.handles if (pair := self.knowledge.acquired_by(handle.api))]
        for handle, pair in sorted(handles, key=lambda each: each[1] not in pairs):
            thread = not (cause.api or cause.first.caller)  # one that the library started for the handle
            alike = cause.library == handle.library and (pair.uses or pair.holds)
            related = pair in pairs or (alike and (thread or cause.first.caller in ("user", "unknown")))
            if related and (owner := self.of(handle)).owner != "third-party":
                why = f"It probably belongs to the handle from {handle.api} {handle.at}"
                if owner.owner == "vendor" or cause.id in self.released:
                    return _on_statement(pair.releases(str(handle.api))[0])._replace(follows=True)
                return owner._replace(why=f"{why.strip()}, which is not released either.", follows=True)
        if cause.first.memory != "device":
            return None
        if not pairs:
            unnamed_malloc = (
                not cause.api and cause.library in ("CUDA runtime", "CUDA driver") and cause.first.caller == "user"
            )
            return Ownership("user", "Free each allocation before the program ends.") if unnamed_malloc else None
        call = pairs[0].release[0]
        if self._stated(cause, list(pairs[0].release)):
            return _on_statement(call)
        advice = f"Call {call} on that handle; if you already do, pass released=['{call}']."
        why = "Device memory under such a call belongs to the handle that it works on."
        return Ownership("unknown" if cause.first.caller == "unknown" else "user", advice, why, call)

    def _unpaired(self, cause: Cause, more: str) -> Ownership:
        cell = cause.first
        if (cell.cut and cause.library == "CUDA driver") or (not cause.api and cell.caller in ("user", "unknown")):
            return Ownership("unknown", more, "The stack does not show which call this is.")
        if cell.memory == "device":
            advice = "See whether this call hands you something to release, or loads something that stays until exit."
            return Ownership("unknown", advice)
        why = f"{cause.api} hands the caller nothing to release." if cause.api else "It is on a thread of NVIDIA's own."
        return Ownership("vendor", "Report it to NVIDIA with leakkit.report, with runs at three counts.", why)


def _on_statement(call: str) -> Ownership:
    advice = "Report it to NVIDIA with leakkit.report, with runs at three counts and a program that shows the release."
    return Ownership("vendor", advice, f"It is the library's own, on your statement that you call {call}.", call)
