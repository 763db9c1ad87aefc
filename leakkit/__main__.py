import sys

from leakkit._presentation.cli import main

sys.exit(main())
