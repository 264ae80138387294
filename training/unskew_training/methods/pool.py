"""What unlabelled images give: class offsets now, or a summary from which labels that come later get theirs."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from unskew.errors import UnskewError
from unskew.head import Head
from unskew.offsets import ClassOffsets
from unskew.support.arrays import Array, unit
from unskew_training.methods.steps import Evidence


@dataclass(frozen=True)
class PoolOffsets(ClassOffsets):
    """The class offsets, as a step."""

    def fit(self, head: Head, evidence: Evidence) -> Head:
        return head if evidence.pool is None else self.adapt(head, evidence.pool, evidence.class_mix)


@dataclass(frozen=True)
class PoolSummary:
    """The centres of k-means clusters. Each is the mean of several different photos, so it shows none of them."""

    # The fewest photos behind a centre.
    least_photos: int = 5
    # A cosine. Above it, two images count as one photo, or a burst of frames would be its own centre.
    same_photo: float = 0.97
    # Rows of the summary. A centre has as many of them as its share of the photos earns.
    rows: int = 256
    # More would add time and no precision.
    most_images: int = 4000

    def centres(self, pool: Array, seed: int) -> Array:
        images = unit(pool[:: 1 + len(pool) // self.most_images])
        photos = images[~np.tril(images @ images.T > self.same_photo, -1).any(axis=1)]
        if len(photos) < (least := 4 * self.least_photos):
            raise UnskewError(
                f"an open bundle keeps a summary of --unlabelled from which no photo can be told. That takes {least} "
                f"different photos, and there are {len(photos)}"
            )
        count = min(len(photos) // (2 * self.least_photos), self.rows // 4)
        found = KMeans(count, n_init=1, random_state=seed).fit(photos)
        sizes = np.bincount(found.labels_, minlength=count)
        kept = sizes >= self.least_photos
        shares = sizes[kept] * min(self.rows / len(photos), 1)
        return np.repeat(unit(found.cluster_centers_[kept]), np.ceil(shares).astype(int), axis=0)
