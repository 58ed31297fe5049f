"""The daemon that alerts on changes and reverts them. `inotify.py` explains what the kernel tells it."""
