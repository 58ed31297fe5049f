import os
import subprocess

import pytest
from lab import tool


@pytest.fixture
def private(lab):
    """From now on the lab's commands run in user and mount namespaces of their own.

    Mounts and limits set there leave the machine's alone. The test itself does not see those mounts.
    """
    if not (tool("unshare") and tool("nsenter")):
        pytest.skip("unshare and nsenter are not installed")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with lab.start(["unshare", "-Urm", "sh", "-c", "echo inside; cat"], lab.top, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"namespaces are not allowed here: {holder.stderr.read().decode().strip()}")
        enter = f'exec nsenter -t {holder.pid} -U -m --preserve-credentials env -C "$PWD" "$@"'
        lab.prefix = ["sh", "-c", enter, "sh"]
        inside = lab.sh("readlink /proc/self/ns/user /proc/self/ns/mnt").stdout.split()
        assert len(inside) == 2 and not {os.readlink(f"/proc/self/ns/{kind}") for kind in ("user", "mnt")} & {*inside}
        yield
        lab.prefix = []
