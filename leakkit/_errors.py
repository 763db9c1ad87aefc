"""The one exception that leakkit raises."""


class LeakkitError(Exception):
    """Input or a request that leakkit cannot use. The message names the file or argument, and the cause."""
