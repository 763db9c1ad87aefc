from leakkit._errors import LeakkitError
from leakkit._loading import load, load_trace, loads
from leakkit._logs import Logs
from leakkit._recording import record
from leakkit._analysis.triage import triage
from leakkit._analysis.compare import compare
from leakkit._analysis.trend import trend
from leakkit._analysis.suppressions import suppressions
