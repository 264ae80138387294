import shutil

import pytest

from tests.golden.replay import restore_dates


@pytest.fixture(scope="session")
def copy_of(tmp_path_factory):
    """Copy a release's files to a new folder. Tests work only on copies, since opening a file may migrate it."""

    def copy(release):
        folder = shutil.copytree(release / "files", tmp_path_factory.mktemp(release.name) / "files")
        restore_dates(folder)
        return folder

    return copy
