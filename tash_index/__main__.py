"""`python -m tash_index` is the `tash` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
