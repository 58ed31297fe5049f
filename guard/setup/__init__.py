"""What `guard install` sets up for a user: the service, git's tracing and agents' hooks."""
