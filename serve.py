"""What `bentoml serve` and `bentoml build` load at the root of a checkout, where nothing need be installed."""

import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parent / root) for root in ("models", "service")]

from unskew_service.bento.app import Unskew  # noqa: E402

__all__ = ["Unskew"]
