"""Running `unskew` as a user would."""

import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests import tiny

UNSKEW = Path(sys.executable).with_name("unskew")


def unskew(*arguments):
    """What the command prints with --json."""
    return json.loads(
        subprocess.run([UNSKEW, *map(str, arguments), "--json"], stdout=subprocess.PIPE, check=True).stdout
    )


def fit_tiny(folder):
    """In another process: a child's peak memory starts from its parent's, so this one must not load torch."""
    with ProcessPoolExecutor(1) as pool:
        encoder = pool.submit(tiny.save_clip, folder / "encoder").result()
    (folder / "task.yaml").write_text(tiny.TASK)
    unskew("fit", folder / "task.yaml", "--out", folder / "bundle", "--encoder", encoder)
    return folder / "bundle"
