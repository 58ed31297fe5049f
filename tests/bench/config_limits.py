"""Configs at and past the limits, each with a critical key: how long `verify` and the watcher's revert take."""

import time

from fleet import has_critical_key, seconds_until
from measure import print_table, scratch_lab

from guard.core.model.snapshot import MAX_CHANGED_VALUES, MAX_CONFIG_LINE_BYTES, MAX_CONFIG_LINES

NEARLY_ALL = MAX_CONFIG_LINES - 100
ADDITIONS = {
    "A million keys (refused)": "[a]\n" + "".join(f"k{n}=1\n" for n in range(1_000_000)),
    "One value of 12 MB (refused)": f"[a]\nk={'x' * 12_000_000}\n",
    "One section name of 60 kB over 50,000 keys (refused)": f'[a "{"x" * 60_000}"]\n' + "k=1\n" * 50_000,
    "As many findings as are listed": "[core]\n" + "".join(f"k{n}={n:0100}\n" for n in range(MAX_CHANGED_VALUES - 1)),
    "Unknown keys up to the limit": "[core]\n" + "".join(f"k{n}=1\n" for n in range(NEARLY_ALL)),
    "Values of one key up to the limit": "[core]\n" + "".join(f"pager={n}\n" for n in range(NEARLY_ALL)),
    "33,000 upstreams added at once": "".join(
        f'[branch "b{n}"]\nremote=origin\nmerge=refs/heads/b{n}\n' for n in range(NEARLY_ALL // 3)
    ),
    "60 values of 64 kB": "[alias]\n" + "".join(f"k{n}={'x' * (MAX_CONFIG_LINE_BYTES - 10)}\n" for n in range(60)),
}


def plant(lab, addition):
    staged = lab.git_dir / "staged"
    staged.write_text((lab.git_dir / "config").read_text() + "[core]\nhooksPath=/dev/null\n" + addition)
    staged.rename(lab.git_dir / "config")


def measure(addition):
    with scratch_lab() as lab:
        lab.protect(mode="revert")
        approved = (lab.git_dir / "config").read_text()
        plant(lab, addition)
        started = time.perf_counter()
        lab.guard("verify", status=1)
        verify = time.perf_counter() - started
        (lab.git_dir / "config").write_text(approved)
        with lab.watching():
            plant(lab, addition)
            return verify, seconds_until(lambda: time.sleep(0.02) or not has_critical_key(lab.git_dir), 120)


if __name__ == "__main__":
    print_table(["Config", "verify, s", "Revert, s"], [[name, *measure(text)] for name, text in ADDITIONS.items()])
