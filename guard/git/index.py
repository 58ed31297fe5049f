"""What an index's own bytes say of the folders in it, which spares a git process for each checkout."""

import os
import re

# The cached tree, up to the count of its root. That is -1 once a file was added since the tree was made.
_WHOLE_TREE = rb"(?s)TREE....\0\d+ \d+\n"


def lacks_folder(index: bytes, folder: str) -> bool:
    """Whether it certainly has no file in a folder of this relative path, at any depth. False in doubt."""
    # Version 4 shortens each path by the one before it, and a split index has most paths in another file.
    if index[4:8] in (b"\0\0\0\2", b"\0\0\0\3") and b"link\0" not in index:
        return os.fsencode(f"{folder}/") not in index
    tree = re.search(_WHOLE_TREE, index)
    return tree is not None and index.find(os.fsencode(os.path.basename(folder)) + b"\0", tree.end()) < 0
