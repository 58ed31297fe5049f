"""Who wrote a change: from git's traces, from leases, or from one search of the processes."""
