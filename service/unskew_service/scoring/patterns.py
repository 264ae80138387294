"""From what was typed as INPUT to the files and folders that it names: a name, a range in braces, or a glob."""

import glob
import os
from collections.abc import Iterator

from braceexpand import braceexpand

from unskew.data.storage import Node, is_url
from unskew.errors import UnskewError
from unskew_service.scoring.storage import STORAGE, is_input_name, locate, remote_nodes


def named_by(source: str) -> Iterator[Node]:
    """A name that exists is taken as it stands, even if it looks like a pattern."""
    if STORAGE.exists(source):
        yield Node(source, STORAGE.is_folder(source))
    elif (names := _without_braces(source)) != [source]:
        for name in names:
            # A gap in a numbered range is an input that failed, and gets its row.
            is_file = not glob.has_magic(name) and is_input_name(name)
            yield from [Node(name, False)] if is_file else named_by(name)
    elif glob.has_magic(source):
        yield from _matches(source)
    else:
        raise UnskewError(f"{source}: no such file or folder")


def _without_braces(pattern: str) -> list[str]:
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # Unbalanced braces.
        return [pattern]


def _matches(pattern: str) -> Iterator[Node]:
    if is_url(pattern):
        files, path = locate(pattern)
        found = remote_nodes(pattern, files.glob(path, detail=True).values())
    else:
        names = sorted(glob.iglob(pattern, recursive=True))  # noqa: PTH207
        found = [Node(name, os.path.isdir(name)) for name in names]  # noqa: PTH112
    if not found:
        raise UnskewError(f"{pattern}: the pattern matches nothing")
    # `**` matches a folder's files itself.
    return (node for node in found if not (node.is_folder and "**" in pattern))
