"""Why a call is refused. One module for each group of rules that the owner can switch off."""
