"""Git config as keys and values, and as text to edit."""
