from leakkit._errors import LeakkitError
from leakkit._loading import load, load_trace, loads
from leakkit._logs import Logs
from leakkit._recording import record
