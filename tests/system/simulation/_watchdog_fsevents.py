"""Stands in for watchdog's C module. Its events come from the log that the simulated volume keeps.

Like the real one, a stream is recursive, waits out its latency, merges the flags of one file, reports a change of its
root, and cannot be started past a limit. While the file `$TOP/drop-events` exists, events are dropped and only that
is reported. Each process keeps the roots of its streams in `$TOP/streams`.
"""

import json
import os
import queue
import threading
import time

from simulated_macos import EVENT_LOG

LIMIT = int(os.environ.get("SIMULATED_STREAM_LIMIT", 200))
FLAGS = {
    "must_scan_subdirs": 0x1, "is_root_changed": 0x20, "is_mount": 0x40, "is_unmount": 0x80, "is_created": 0x100,
    "is_removed": 0x200, "is_inode_meta_mod": 0x400, "is_renamed": 0x800, "is_modified": 0x1000,
    "is_owner_change": 0x4000, "is_xattr_mod": 0x8000, "is_file": 0x10000, "is_directory": 0x20000,
    "is_symlink": 0x40000,
}  # fmt: skip
TOP = os.environ.get("TOP")

_running = []
_lock = threading.Lock()


class NativeEvent:
    """One path, and what happened to it."""

    def __init__(self, path, inode, flags, event_id):
        self.path, self.inode, self.flags, self.event_id = path, inode, flags, event_id
        vars(self).update({name: bool(flags & bit) for name, bit in FLAGS.items()})


class Stream:
    """The events below one folder."""

    def __init__(self, paths, latency=0.01):
        (self.root,), self.latency = paths, latency
        self.prefix, self.waiting = self.root.casefold() + "/", queue.SimpleQueue()

    def run(self, callback, started=None):
        with _lock:
            if len(_running) >= LIMIT:
                raise SystemError("Cannot start fsevents stream. Use a kqueue or polling observer instead.")
            _running.append(self)
            _note_streams()
        try:
            if started:
                started()
            while (events := self._next_batch()) is not None:
                paths, inodes = zip(*events, strict=True)
                callback(list(paths), list(inodes), list(events.values()), [0] * len(events))
        finally:
            with _lock:
                _running.remove(self)
                _note_streams()

    def stop(self):
        self.waiting.put(None)

    def _next_batch(self):
        batch = [self.waiting.get()]
        time.sleep(self.latency)
        while not self.waiting.empty():
            batch.append(self.waiting.get())
        if None in batch:
            return None
        merged = {}
        for path, inode, flags in batch:
            merged[path, inode] = merged.get((path, inode), 0) | flags
        return merged

    def offer(self, path, inode, flags):
        folder = path.casefold() + "/"
        if self.prefix.startswith(folder) and flags & (FLAGS["is_renamed"] | FLAGS["is_removed"]):
            self.waiting.put((self.root, 0, FLAGS["is_root_changed"]))
        elif folder.startswith(self.prefix):
            is_dropped = TOP and os.path.exists(f"{TOP}/drop-events")
            self.waiting.put((self.root, 0, FLAGS["must_scan_subdirs"]) if is_dropped else (path, inode, flags))


def _note_streams():
    if TOP:
        with open(f"{TOP}/streams.new", "w") as file:
            json.dump([stream.root for stream in _running], file)
        os.rename(f"{TOP}/streams.new", f"{TOP}/streams")


def _follow(log):
    line = b""
    while True:
        line += log.readline()
        if not line.endswith(b"\n"):
            time.sleep(0.002)
            continue
        event, line = json.loads(line), b""
        for stream in list(_running):
            stream.offer(*event)


_log = open(EVENT_LOG, "rb")  # noqa: SIM115
_log.seek(0, os.SEEK_END)
threading.Thread(target=_follow, args=[_log], daemon=True).start()
