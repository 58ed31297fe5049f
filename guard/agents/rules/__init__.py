"""Why a call is refused. The rules come in groups, which the owner can switch off."""
