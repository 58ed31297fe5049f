"""guard keeps git's hooks and config as a person approved them."""

from guard._released import finder

__version__ = "0.1.0"

finder.install()
