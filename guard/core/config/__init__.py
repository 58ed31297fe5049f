"""Git config and agents' settings, as text to read and edit."""
