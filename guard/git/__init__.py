"""Reading and repairing a git directory. This is the only package that runs git."""
