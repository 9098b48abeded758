"""`python -m nbpasses` is the command line."""

import sys

from nbpasses.cli import main

if __name__ == "__main__":
    sys.exit(main())
