"""Sends what is queued while no watcher runs, and ends. Its arguments are the store's folders."""

import sys
import threading

from guard.alerts.delivery import Delivery
from guard.alerts.outbox import subscriptions
from guard.store.folders import Folders
from guard.store.store import Store

if __name__ == "__main__":
    store = Store(Folders(*sys.argv[1:]))
    threads = [threading.Thread(target=Delivery(store, s).run_once) for s in subscriptions(store)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
