"""The one exception that leakkit raises."""

import os
from pathlib import Path


class LeakkitError(Exception):
    """Input or a request that leakkit cannot use. The message names the file or argument, and the cause."""


def as_path(value: object, argument: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise LeakkitError(f"{argument} must be a path, not a {type(value).__name__}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 (Path raises for an unknown user)
