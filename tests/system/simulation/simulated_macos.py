"""Makes this interpreter take itself for one on macOS. The simulation's virtual environment imports it at start."""

import fcntl
import importlib.abc
import importlib.machinery
import os
import sys
import sysconfig
import time

FOLDER = os.path.dirname(sys.prefix)
EVENT_LOG = f"{FOLDER}/events"


def _adapt_psutil(psutil):
    """On a Mac psutil asks the kernel. Here it alone knows where /proc has been put."""
    psutil.PROCFS_PATH = f"{FOLDER}/proc"
    # macOS gives a process's start to the microsecond, while Linux gives the boot's to the second.
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    psutil._pslinux.boot_time = lambda: booted


# These have to be loaded for the system that is really there. Each has what is done to it afterwards.
LINUX_MODULES = {"psutil": _adapt_psutil, "ctypes": None, "urllib.request": None, "uuid": None}


class LoadedAsOnLinux(importlib.abc.MetaPathFinder):
    """Loads a module with the true `sys.platform`, and only once it is asked for."""

    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in LINUX_MODULES else None
        if spec:
            execute = spec.loader.exec_module

            def execute_on_linux(module):
                before, sys.platform = sys.platform, "linux"
                try:
                    execute(module)
                finally:
                    sys.platform = before
                if adapt := LINUX_MODULES[name]:
                    adapt(module)

            spec.loader.exec_module = execute_on_linux
        return spec


sysconfig.get_config_vars()
sys.meta_path.insert(0, LoadedAsOnLinux())
sys.platform = "darwin"
fcntl.F_FULLFSYNC = 51  # Linux rejects it, as a network volume would
# Where scripts that were written for Linux put guard's settings. The store is in ~/Library, as on a Mac.
os.environ.setdefault("XDG_CONFIG_HOME", os.path.expanduser("~/.config"))
