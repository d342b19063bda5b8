"""`python -m rowgate`."""

import sys
from pathlib import Path

# `-m` puts the working directory first on the path, and it may hold another `api` or `store`.
if not sys.flags.safe_path and Path(sys.path[0]) != Path(__file__).parent.parent:
    del sys.path[0]

from rowgate.cli import main

main()
