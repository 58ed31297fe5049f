"""Installed gates run this, as `python -m guard.gate`."""

import os
import sys

from guard.gate.check import main

if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # tearing the interpreter down would add a tenth to the gate's time
