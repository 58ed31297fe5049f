"""How git spells its config keys and its command lines."""
