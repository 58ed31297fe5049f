"""Takes the place of a supervisor that was killed. Arguments: the listener, its ledger, the notices, the terms."""

import signal
import sys
import threading

from guard.fence.kernel import CallListener
from guard.fence.succession import Standby, supervise, teller
from guard.fence.terms import Terms

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    listener, ledger, notices = map(int, sys.argv[1:4])
    teller(notices)("The fence's supervisor was killed, and another has taken its place.")
    supervise(Standby(CallListener(listener, ledger), notices, Terms.from_json(sys.argv[4])))
    threading.Event().wait()
