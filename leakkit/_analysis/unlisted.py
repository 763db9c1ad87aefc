"""What a tool's summary counts and no record shows. It must not read as a clean run."""

from collections import Counter
from typing import Any

from leakkit._analysis.causes import LOST, Cause
from leakkit._analysis.growth import Runs
from leakkit._analysis.notices import LEAK_CHECK
from leakkit._analysis.tables import rows_of
from leakkit._analysis.verdict import Verdict
from leakkit._logs import Logs
from leakkit._names import plural, size


def unlisted(logs: Logs, runs: Runs, judged: list[tuple[Cause, Verdict]]) -> list[dict[str, Any]]:
    """At most one row of `triage`, for the run that hides most. A run with a leak of its own needs none."""
    doubtful = {run for run, codes in runs.notices.items() if codes & {"totals-differ", "no-leak-check", "unprinted"}}
    if not doubtful:
        return []
    lost, records, failing = Counter[int](), Counter[int](), set()
    for cause, verdict in judged:
        for cell in (*cause.cells, *cause.consequences):
            # Valgrind's total is of direct losses; the other tools have one total for all.
            counted = cell.kind == "definitely-lost" or (cell.kind in LOST and runs.tools[cell.run] != "valgrind")
            lost[cell.run] += cell.bytes if counted else 0
            records[cell.run] += len(cell.ids)
            if verdict.verdict == "leak":
                doubtful.discard(cell.run)
            elif verdict.verdict == "error":
                failing.add(cell.run)
    rows = []
    for run in rows_of(logs.runs[logs.runs["run_id"].isin(doubtful)]):
        index, codes = run["run_id"], runs.notices[run["run_id"]]
        hidden = (run["definitely_lost_bytes"] or run["leaked_bytes"] or 0) - lost[index]
        errors = max((run["contexts"] or run["errors"] or 0) - records[index], 0)
        if hidden > 0:
            reason = f"The tool's summary counts {size(hidden)} as lost, and no record in the log shows where."
            reason += f" It also counts {plural(errors, 'error')} that the log does not show." * bool(
                errors and "no-leak-check" in codes
            )
            memory = "host" if run["tool"] in ("valgrind", "asan") else "device"
            rows.append(_row(run, codes, reason) | {"bytes": hidden, "memory": memory})
        elif index not in failing and ("unprinted" in codes or (errors and "totals-differ" in codes)):
            reason = f"The tool found {plural(errors, 'error') if errors else 'more'} that the log does not show."
            rows.append(_row(run, codes, reason) | {"count": errors or None})
    return sorted(rows, key=lambda row: (row.get("bytes", 0), row.get("count") or 0))[-1:]


def _row(run: dict[str, Any], codes: set[str], reason: str) -> dict[str, Any]:
    limited = "unprinted" in codes and run["tool"] == "compute-sanitizer"
    advice = f"Load the whole log of a run with {'--print-limit 0' if limited else LEAK_CHECK[run['tool']]}."
    return vars(Verdict("suspect", "unknown", "Counted, but not listed", reason, advice)) | {
        "cause_id": Cause(("unlisted",), []).id,
        "tool": run["tool"],
        "label": run["label"],
        "findings": 0,
        "consequences": 0,
        "finding_ids": [],
        "growth": [],
    }
