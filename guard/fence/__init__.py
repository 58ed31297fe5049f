"""The fence: a command's writes to the surface are judged at the system call, before they land."""
