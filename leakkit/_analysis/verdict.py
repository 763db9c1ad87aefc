"""What a rule concludes about a cause."""

from dataclasses import dataclass

from leakkit._analysis.growth import Growth

VERDICTS = ("leak", "error", "suspect", "one-time", "artifact")  # worst first
FAULTS, ALARMS = VERDICTS[:2], VERDICTS[:3]
OWNERS = ("user", "vendor", "third-party", "unknown")


@dataclass
class Verdict:
    verdict: str
    owner: str
    title: str
    reason: str
    advice: str
    release: str | None = None  # the call whose mention in `released=` would change the owner
    growth: Growth | None = None
    follows: bool = False  # mending another row mends this one too
