"""Labels that are numbers, with the classes' names listed in a file beside them."""

import posixpath

from unskew.data.storage import Storage
from unskew.data.values import Vocabulary
from unskew.support.files import text_stream
from unskew.support.notices import notice

_FILE_NAMES = ("classnames.txt", "classes.txt")
ADVICE = "if they are numbers of classes, list the names in classnames.txt beside the data, one a line from 0"


def numbered_classes(location: str, storage: Storage) -> Vocabulary:
    """Map numbers to names by the list in this folder, beside this file, or in the folder above. It may be empty."""
    folder = location if storage.is_folder(location) else posixpath.dirname(location)
    for parent in (folder, posixpath.dirname(folder)):
        for path in (posixpath.join(parent, name) for name in _FILE_NAMES):
            if storage.exists(path):
                with storage.open(path) as file:
                    names = text_stream(file, path).read().strip().splitlines()
                notice(f"Taking a label that is a number for a line of {path}, counted from 0.")
                return Vocabulary({str(number): name.strip() for number, name in enumerate(names)})
    return Vocabulary({})
