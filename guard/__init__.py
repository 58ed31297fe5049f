"""guard keeps git's hooks and config as a person approved them."""

__version__ = "0.1.0"
