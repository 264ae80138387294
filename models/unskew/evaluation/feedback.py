"""Labelled embeddings from a prediction log, for what replays feedback or learns from it."""

from collections.abc import Collection
from pkgutil import resolve_name

import numpy as np

from unskew.errors import UnskewError
from unskew.evaluation.samples import Sample
from unskew.support.notices import notice
from unskew.support.public import naming_extras

# The log belongs to the service, which the other packages do not import and which may not be installed.
_OPEN_LOG = "unskew_service.monitoring.store:existing_log"


def is_store(data: object) -> bool:
    return isinstance(data, str) and "://" in data


def logged_sample(store: str, digests: Collection[str], classes: Collection[str]) -> Sample:
    """The labelled predictions of these classes whose embeddings came from one of these image graphs."""
    embeddings, groups, skipped = [], [], 0
    with naming_extras("Reading a store", _OPEN_LOG), resolve_name(_OPEN_LOG)(store) as log:
        for digest, embedding, group in log.labelled_embeddings():
            if digest in digests and group[0] in classes:
                embeddings.append(embedding)
                groups.append(group)
            else:
                skipped += 1
    if not groups:
        raise UnskewError(
            f"{log.location}: no labelled prediction has an embedding from this encoder; "
            "serve with UNSKEW_LOG_EMBEDDINGS=1, or score with --embeddings --store, and then send feedback"
        )
    notice(f"Read {len(groups):,} labelled embeddings; {skipped:,} of other encoders or tasks are left out.")
    return Sample(np.stack(embeddings), groups, "data")
