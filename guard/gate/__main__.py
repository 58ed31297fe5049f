"""Installed gates run this, as `python -m guard.gate`."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # collecting among the imports takes longer than the check
    from guard.gate.check import main

    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # tearing the interpreter down would add a tenth to the gate's time
