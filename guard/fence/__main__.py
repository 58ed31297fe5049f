"""Takes the place of a supervisor that was killed. Arguments: the listener, its ledger, the notices, the terms."""

import json
import signal
import sys
import threading
from functools import partial

from guard.fence.judge import Terms
from guard.fence.kernel import CallListener
from guard.fence.start import supervise, teller
from guard.store.folders import Folders

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    listener, ledger, notices = map(int, sys.argv[1:4])
    announce = partial(teller(notices), "The fence's supervisor was killed, and another has taken its place.")
    folders, *rest = json.loads(sys.argv[4])
    may_end = threading.Event()
    supervise(CallListener(listener, ledger), notices, Terms(Folders(*folders), *rest), announce, may_end)
    may_end.set()
    threading.Event().wait()
