"""The mix of answers that a bundle records, for monitoring to compare live traffic with."""

from collections import Counter
from collections.abc import Mapping

from unskew.head import Head
from unskew.manifest import Reference
from unskew.support.arrays import Array


def reference_mix(heads: Mapping[str, Head], embeddings: Array) -> Reference:
    def shares(head: Head | None) -> dict[str, float]:
        counts = Counter(head.answers(embeddings) if head else [])
        return {label: counts[label] / len(embeddings) for label in (head.labels if head else ())}

    return Reference(classes=shares(heads["main"]), attributes=shares(heads.get("attribute")))
