"""Is memory that is left at exit a leak? Growth decides where there are counts; elsewhere the rules are cautious."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import dataclass

from leakkit._analysis.attribution import RUNTIME
from leakkit._analysis.causes import LOST, Cause, Cell
from leakkit._analysis.growth import SETTLED, Growth, Runs
from leakkit._analysis.origins import UNLOADED
from leakkit._analysis.ownership import Owners, Ownership
from leakkit._analysis.verdict import Verdict
from leakkit._knowledge import Knowledge, Noise, matches
from leakkit._names import bare, base_name, first_few, joined, listed, plural, size

# From one run, repetition is all there is to go by. A released handle leaves a few single blocks behind; a held one
# leaves dozens, and one in each of its records for every call.
_MANY_UNDER_ACQUIRE = 8
_MANY_OF_USERS = 8
_MANY_OF_LIBRARYS = 64
_MANY_LOST = 16
_NOTHING = "Nothing to do."


@dataclass
class MemoryJudge:
    knowledge: Knowledge
    runs: Runs
    owners: Owners
    faulted: set[int]  # runs in which a kernel fault made every later call fail

    def __call__(self, cause: Cause) -> Verdict:
        growth, own = self.runs.growth(cause), self.owners.of(cause)
        rule = self.knowledge.rule(cause.first.noise)
        cells = self.runs.counted(cause)
        amount = f"{size(sum(cell.bytes for cell in cells))} of {cause.first.memory} memory"
        amount += f" in {plural(sum(cell.blocks for cell in cells), 'block')}"
        if (processes := len({cell.run for cell in cells})) > 1:
            amount += f", over {processes:,} runs,"
        title = _title(cause)
        if rule and not self.overrides(cause, growth):
            return self._noise(cause, rule, growth, amount)
        verdict, reason, advice = self._decide(cause, growth, own, amount)
        if verdict == "one-time":
            owner = "vendor" if own.owner == "user" and self._is_leftover(cause) else own.owner
            return Verdict(verdict, owner, title, reason, advice or _NOTHING, growth=growth)
        remark, hint = self._bookkeeping(cause)
        reason = joined(reason, own.why, remark)
        # Where the next step is another run, a plain "free it" would claim more than the logs show.
        advice = joined(advice, own.advice if own.release or not advice or own.owner == "unknown" else None, hint)
        follows = own.follows or cause.category == "cut" or all(cell.kind == "indirectly-lost" for cell in cause.cells)
        return Verdict(verdict, own.owner, title, reason, advice, own.release, growth, follows)

    def leftovers(self, cause: Cause) -> Verdict:
        """One verdict for what several calls each left behind."""
        growth, total = self.runs.growth(cause), sum(cell.bytes for cell in self.runs.counted(cause))
        calls = list(dict.fromkeys(cell.api for cell in cause.cells if cell.api))
        named = first_few(calls) if calls else "calls"
        proof = _no_growth(growth) if growth else "Only growth can prove that it is taken once."
        reason = f"{size(total)} of host memory, left by the first use of {named}. {proof}"
        return Verdict("one-time", "vendor", "First use of NVIDIA calls", reason, _NOTHING, growth=growth)

    @staticmethod
    def overrides(cause: Cause, growth: Growth | None) -> bool:
        """Whether growth sets a noise rule aside. Start-up varies from run to run, so a slight rise does not."""
        if growth is None or growth.shape not in ("steady", "slowing", "falling"):
            return False
        return not growth.series.hides_reachable or any(cell.kind in LOST for cell in cause.cells)

    def _noise(self, cause: Cause, rule: Noise, growth: Growth | None, amount: str) -> Verdict:
        framework = bool(rule.libraries) and any(cell.caller == "third-party" for cell in cause.cells)
        owner = "vendor" if self.owners.origin(cause) == "vendor" and not framework else "third-party"
        if any(cell.function and matches(rule.functions, bare(cell.function)) for cell in cause.cells):
            owner = "user"  # the rule names a function of the user's own
        owner = "unknown" if cause.library == UNLOADED and not rule.bytes else owner
        shown = f" It does not grow steadily over {_counts(growth)} iterations." if growth else ""
        reason = f"{amount.removesuffix(',')}. {rule.reason}{shown}"
        advice = (rule.advice if not growth or rule.verdict == "suspect" else "") or _NOTHING
        return Verdict(rule.verdict, owner, rule.name, reason, advice, growth=growth)

    def _decide(self, cause: Cause, growth: Growth | None, own: Ownership, amount: str) -> tuple[str, str, str]:
        """(verdict, reason, advice that goes before the owner's)."""
        live = [cell for cell in cause.cells if not cell.superseded]
        lost = [cell for cell in live if cell.kind in LOST]
        if not live:
            return (
                "one-time",
                f"A leak search during the run listed memory {cause.where}, and the last one did not.",
                "",
            )
        if lost and all(cell.kind == "leaked" and cell.run in self.faulted for cell in lost):
            reason = f"{amount} {cause.where} was never freed, but a kernel fault had made every later call fail."
            return "suspect", reason, "Mend the fault, then run again."
        if growth and growth.shape == "steady" and (lost or not growth.series.hides_reachable):
            return "leak", self._grows(cause, growth), ""
        if lost and own.owner == "user":
            return "leak", self._lost(cause, amount) + _beside(growth), ""
        if growth and growth.shape in SETTLED:
            if lost and own.owner == "unknown" and (cause.category != "cut" or cause.library == UNLOADED):
                return "suspect", f"{self._lost(cause, amount)} {_no_growth(growth)} If it is yours, it is a leak.", ""
            return "one-time", f"{amount} {cause.where}. {_no_growth(growth)}", ""
        if growth:
            return "suspect", _unclear(cause, growth), self._next_run(cause, growth)
        unjudged = " The runs differ in tool, flags or completeness, so growth was not judged." * (
            len(set(self.runs.counts.values())) > 1
        )
        if lost and (cause.category != "cut" or sum(cell.blocks for cell in lost) >= _MANY_LOST):
            return "leak", self._lost(cause, amount) + unjudged, ""
        if lost:
            return (
                "suspect",
                f"{self._lost(cause, amount)} It may be a part of start-up.{unjudged}",
                self._next_run(cause),
            )
        held = f"{amount} {cause.where} is still allocated at exit"
        late = own.follows and self.owners.origin(cause) == "vendor" and cause.library not in RUNTIME
        if doubt := self._doubt(cause, live, late):
            return "suspect", f"{held}. {doubt}{unjudged}", self._next_run(cause)
        reason = f"{held}. So few blocks look like one-time set-up, though only growth can prove it.{unjudged}"
        return "one-time", reason, "Nothing to do, unless memory rises while the program runs."

    def _doubt(self, cause: Cause, cells: list[Cell], of_handle: bool = False) -> str | None:
        blocks: Counter[int] = Counter()
        for cell in cells:
            blocks[cell.run] += cell.blocks
        total, most = max(blocks.values()), max(cell.most_blocks for cell in cells)
        if cause.category == "cut":
            return "It may be start-up or a leak." if total >= _MANY_UNDER_ACQUIRE else None
        if of_handle or self.knowledge.acquired_by(cause.api):
            many = most > 1 or total >= _MANY_UNDER_ACQUIRE
            return "That is how a missed release looks, and also a cache; one run cannot tell which." if many else None
        if cause.library is None and any(cell.kind == "possibly-lost" for cell in cells):
            return "Only pointers into its middle remain, as with a lost block, some containers, or an unjoined thread."
        many = total >= _MANY_OF_USERS if cause.library is None else most >= _MANY_OF_LIBRARYS
        return (
            "So many blocks may be a container that only grows, or a cache; one run cannot tell which."
            if many
            else None
        )

    def _is_leftover(self, cause: Cause) -> bool:
        """A few blocks that the library keeps for itself, as against handles that the user keeps."""
        return self.owners.origin(cause) == "vendor" and not self._doubt(cause, cause.cells)

    def _lost(self, cause: Cause, amount: str) -> str:
        cells = self.runs.counted(cause)
        total, lost = sum(cell.bytes for cell in cells), sum(cell.bytes for cell in cells if cell.kind in LOST)
        if cause.kind == "leaked":
            return f"{amount} {cause.where} was never freed."
        if cause.kind == "indirectly-lost":
            return f"{amount} {cause.where} is lost: only other lost blocks point to it."
        text = (
            f"{amount} {cause.where} is lost." if lost == total else f"Of {amount} {cause.where}, {size(lost)} is lost."
        )
        indirect = sum(cell.indirect_bytes or 0 for cell in cells)
        if indirect and not any(cell.kind == "indirectly-lost" for cell in cells):
            text += f" It points to {size(indirect)} more."
        return text

    def _grows(self, cause: Cause, growth: Growth) -> str:
        rate, last = growth.rate or 0, growth.points[-1]
        text = f"{str(cause.first.memory).capitalize()} memory grows by {size(rate)} per iteration {cause.where}"
        text += f", over {_counts(growth)} iterations."
        if (fixed := last.bytes - rate * last.iterations) > last.bytes / 2:
            text += f" Another {size(fixed)} there is set-up, and does not grow."
        if len(growth.points) == 2 and not any(cell.kind in LOST for cell in cause.cells):
            text += " Two counts cannot tell a leak from a cache that is still filling; a third can."
        return text

    def _bookkeeping(self, cause: Cause) -> tuple[str, str]:
        pair = self.knowledge.acquired_by(cause.api)
        host_tool = all(self.runs.tools[cell.run] in ("valgrind", "asan") for cell in cause.cells)
        if (
            not (pair and host_tool)
            or cause.category == "cut"
            or str(cause.api).startswith(("cudla", "NvSci", "nvrtc"))
        ):
            return "", ""
        kind = "pinned" if pair.block == "host" else "device"
        return (
            f"This is only the host's bookkeeping; {kind} memory behind it is not counted.",
            f"For its {kind} size, run compute-sanitizer --leak-check full, or sample nvidia-smi.",
        )

    def _next_run(self, cause: Cause, growth: Growth | None = None) -> str:
        run = cause.first.run
        if growth and growth.shape == "falling":
            return "Check which count goes with which log, and that the runs differ in nothing else."
        counts = [point.iterations for point in growth.points] if growth else [2, 8]
        counts = [*counts[-2:], counts[-1] * 4]
        words, count = (self.runs.commands[run] or "./app").split(), self.runs.counts.get(run)
        numbers = [i for i, word in enumerate(words) if i and (word.isdigit() if count is None else word == str(count))]
        slot = numbers[0] if len(numbers) == 1 else len(words)
        command = " ".join([*map(shlex.quote, words[:slot]), "{n}", *map(shlex.quote, words[slot + 1 :])])
        meaning = (
            ""
            if count is not None and slot < len(words)
            else " (put {n} where your program takes how often it repeats its work)"
        )
        tool = self.runs.tools[run].replace("cuda-memcheck", "compute-sanitizer")
        record = f"leakkit record --tool {tool} --iterations {','.join(map(str, counts))}"
        return f"To find out, run: {record} -- {command}{meaning or ' '}."


def _title(cause: Cause) -> str:
    if cause.category == "cut":
        return f"{cause.library or 'Memory'}, stack cut short"
    if not (cause.api or cause.library):
        return f"Allocation {cause.where}"
    own_thread = not (cause.api or cause.first.caller or cause.first.cut) and cause.library != UNLOADED
    return f"{cause.library}'s own thread" if own_thread else f"{cause.api or cause.library} {cause.at}".strip()


def _counts(growth: Growth) -> str:
    return listed([f"{point.iterations:,}" for point in growth.points])


def _sizes(growth: Growth) -> str:
    return ", ".join(f"{size(each.bytes)} at {each.iterations:,} ({base_name(each.source)})" for each in growth.points)


def _no_growth(growth: Growth) -> str:
    if growth.shape == "replaced":
        return f"Over {_counts(growth)} iterations it only trades blocks with another cause: their sum does not grow."
    if growth.shape == "levels" and growth.step[0] > 0:
        return f"Over {_counts(growth)} iterations it takes one late step of {size(growth.step[0])}, as set-up can."
    if growth.shape == "levels":
        return f"It rises and then levels off over {_counts(growth)} iterations, as a cache does."
    return f"It does not grow over {_counts(growth)} iterations."


def _beside(growth: Growth | None) -> str:
    if not growth:
        return ""
    if growth.shape == "falling":
        return f" It falls as the count rises: {_sizes(growth)}. Are counts and logs paired rightly?"
    return " It does not grow steadily with the count."


def _unclear(cause: Cause, growth: Growth) -> str:
    subject = f"{str(cause.first.memory).capitalize()} memory {cause.where}"
    (n0, bytes0, *_), (n1, bytes1, *_) = growth.points[-2:]
    if growth.shape == "falling":
        return f"{subject} falls as the count rises: {_sizes(growth)}. Are counts and logs paired rightly?"
    rise = f"{subject} rises by {size(bytes1 - bytes0)} from {n0:,} to {n1:,} iterations"
    if growth.series.hides_reachable:
        return f"{rise}, but these logs hide reachable blocks, and a block may be hidden in just one run."
    if growth.shape == "slowing":
        return f"{rise}, more slowly than before. It may be a cache that is nearly full, or a small leak beside one."
    return f"{rise}, which is less than a block each. It may be a one-off, or a slow leak."
