"""Where a new bundle goes: to the folder that was asked for, or to a scratch folder that its classifier owns."""

from pathlib import Path
from tempfile import TemporaryDirectory

from unskew.bundle import Bundle, check_destination
from unskew.classifier import Classifier
from unskew.results import Result
from unskew.support.cache import cache_folder
from unskew.support.public import StrPath


class Destination:
    """Make it before any slow work, so that a folder which is taken is refused at once."""

    def __init__(self, out: StrPath | None, force: bool) -> None:
        self._scratch = None
        if out is None:
            # Not in the system's temporary folder, which is often memory, and small.
            self._scratch = TemporaryDirectory(prefix="unsaved-", dir=cache_folder())
            out = Path(self._scratch.name, "bundle")
        self.folder, self.is_kept = Path(out), self._scratch is None
        check_destination(self.folder, force)

    def classifier(self, bundle: Bundle, device: str, report: Result) -> Classifier:
        return Classifier(bundle, device, report, self._scratch)
