"""What the text and XML of compute-sanitizer and cuda-memcheck have in common: headlines and stack roles."""

import re

from leakkit._reading.records import NUMBER, Record, number

DEVICE_HEAP = "on the device heap"
_SPACE = r"[_*]{0,4}(?:global|shared|local)[_*]{0,4}"  # Markdown eats the underscores
_SEVERITY = r"(?:(?:ERROR|Error|WARNING|Warning|WARN|INFO|Info): ?(?:\(Warp Level Programming\) ?)?)?"
HEADLINES = {
    rf"Leaked (?:{NUMBER} bytes|an? Opti|[^\n]{{0,60}}?from CUDA)": "leaked",
    rf"Invalid {_SPACE} read": "invalid-read",
    rf"Invalid {_SPACE} (?:write|atomic)": "invalid-write",
    r"Program hit (?:[\w ]{1,80} \()?error \d|CUDA API (?:Error|Warning):": "api-error",
    r"Malloc/Free (?:error|warning) encountered": "invalid-free",
    r"Use-after-free on allocation": "use-after-free",
    r"(?:Use|Free)-before-alloc on allocation": "use-before-alloc",
    rf"{_SEVERITY}(?:Race reported between|Potential (?:\w{{3}} hazard|invalid {_SPACE}))": "race",
    rf"Uninitialized {_SPACE} memory read": "uninitialised-value",
    r"Host API memory access error": "invalid-host-access",
    rf"Unused (?:{_SPACE} )?memory in allocation": "unused-memory",
    r"Barrier error|Warpgroup MMA sequence error": "barrier-error",
}
_BARE_HEADLINES = {  # too plain to mark the start of a line that has no marker
    r"(?i:(?:(?:warp|device|lane)(?: hit)? )?(?:illegal|misaligned|out[- ]of[- ]range|invalid (?:pc|address space))"
    r"|warp assert|(?:\w+ )?stack overflow|unknown error$|fatal uvm)": "device-exception",
}
_ALL = {**HEADLINES, **_BARE_HEADLINES}
_HEADLINE, _KINDS = re.compile("|".join(f"({pattern})" for pattern in _ALL)), list(_ALL.values())
_LEAKED = re.compile(rf"Leaked ({NUMBER}) bytes")
_ACCESS_SIZE = re.compile(rf"of size ({NUMBER})")
_ADDRESS = re.compile(r" (?:at|to|allocation|__shared__) 0x([0-9A-Fa-f]+)(?! in [^b])")


def new_record(text: str, line: int, body: str) -> Record:
    """The record under a headline. Its kind is `other` when the headline is not known."""
    match = _HEADLINE.match(text)
    kind = _KINDS[match.lastindex - 1] if match and match.lastindex else "other"
    record = Record(kind, text, line, [body], device=kind != "api-error")
    if leaked := _LEAKED.match(text):
        record.bytes, record.blocks = number(leaked[1]), 1
        record.detail = DEVICE_HEAP if "device heap" in text else None
    elif "allocation" not in text and (size := _ACCESS_SIZE.search(text)):
        record.access_size = number(size[1])
    if "Race reported" not in text and (address := _ADDRESS.search(text)):
        record.set_address(address[1])
    return record


def host_role(record: Record, heading: str) -> str:
    """The role of a host stack, from the `at ... time` of its heading and the record that it is in."""
    if record.kind in ("leaked", "unused-memory"):
        return "allocated"
    if "launch" in heading.lower():
        return "launched"
    if record.has_frames():
        return "freed" if "Free" in heading else "allocated" if "alloc" in heading.lower() else "launched"
    return "happened"
