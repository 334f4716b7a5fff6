"""`python -m gg` is the `gg` command."""

import sys

from gg._cli import main

if __name__ == "__main__":
    sys.exit(main())
