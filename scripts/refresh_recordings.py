"""Records the cases afresh and puts the result in place of the committed recordings. Needs a GPU."""

import shutil
import sys
from pathlib import Path

import leakkit

try:
    for folder in map(Path, sys.argv[1:]):
        print(leakkit.Case(folder, live=True))
        shutil.rmtree(folder / "recorded", ignore_errors=True)
        (folder / "live").rename(folder / "recorded")
except leakkit.LeakkitError as error:
    sys.exit(str(error))
