"""What `guard run` puts around a command."""
