"""The one fit: which steps make a head, and in what order. `fit`, `suggest`, `label` and `draft` all go through it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array
from unskew_training.methods.catalogue import default_method, names_method, text_methods
from unskew_training.methods.linear_probe import LinearProbe
from unskew_training.methods.pool import PoolOffsets
from unskew_training.methods.prompts import SceneMean
from unskew_training.methods.pseudo_groups import PseudoGroups
from unskew_training.methods.scenes import TaskText
from unskew_training.methods.selection import NO_TEXT, Selection, Selector
from unskew_training.methods.steps import Evidence, Step, run_steps


@dataclass(frozen=True)
class Recipe:
    """From plain zero-shot: one text method, then the steps on the pool, then the probe.

    The constants of the steps, all the way down, are fields of this object. The ablation replaces them one by one.
    """

    methods: Mapping[str, Step]
    on_pool: tuple[Step, ...]
    probe: LinearProbe
    pseudo_groups: PseudoGroups
    selector: Selector

    def evidence(
        self,
        text: TaskText,
        pool: Array | None = None,
        labelled: Sample | None = None,
        class_mix: Array | None = None,
        guarded: TaskText | None = None,
    ) -> Evidence:
        """`guarded` has the attributes that labels must not teach, where those are more than the ones in `text`."""
        labelled = labelled if labelled and labelled.groups else None
        given = [each for each in (pool, labelled.embeddings if labelled else None) if each is not None]
        if not given:
            return Evidence(text)
        images = np.concatenate(given)
        return Evidence(text, pool, class_mix, labelled, images, self.pseudo_groups.find(guarded or text, images))

    def steps(self, method: Step) -> list[Step]:
        """All that need no label."""
        return [method, *self.on_pool]

    def text_head(self, method: str, text: TaskText) -> Head:
        return run_steps([self.methods[method]], Evidence(text))

    def fit(self, evidence: Evidence, method: str = "auto", favoured: str | None = None) -> Selection:
        """A method that is named stands. `auto` starts from the `favoured` or default one, and may find a better."""
        if method != "auto":
            return self.go_on(self._run(method, evidence), evidence)
        by_names = names_method(evidence.text)
        start = self._run(by_names if favoured == "plain" else favoured or default_method(evidence.text), evidence)
        rivals = {NO_TEXT: Head.from_banks(start.head.labels, 0 * evidence.text.class_vectors, evidence.text.scale)}
        if start.method != by_names and evidence.images is not None:
            names = self._run(by_names, evidence)
            # The scenes' mean erases nothing, and no single subtype can sway it.
            start = self.selector.without_labels(start, names, self.steps(SceneMean()), evidence)
            rivals |= {} if start is names else {by_names: names.head}
        return self.selector.with_labels(start, rivals, self.probe, evidence) if evidence.labelled else start

    def go_on(self, start: Selection, evidence: Evidence) -> Selection:
        """Let the labels teach a head that has been fitted already."""
        return self.selector.with_labels(start, {}, self.probe, evidence) if evidence.labelled else start

    def _run(self, method: str, evidence: Evidence) -> Selection:
        return Selection(method, run_steps(self.steps(self.methods[method]), evidence))


RECIPE = Recipe(
    methods=text_methods(),
    on_pool=(PoolOffsets(),),
    probe=LinearProbe(),
    pseudo_groups=PseudoGroups(),
    selector=Selector(),
)
