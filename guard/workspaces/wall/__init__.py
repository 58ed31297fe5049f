"""The wall: a bubblewrap sandbox in which a command can write only to its clone and to what was allowed."""
