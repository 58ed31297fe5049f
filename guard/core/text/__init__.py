"""Text that is safe to show, send and type."""
