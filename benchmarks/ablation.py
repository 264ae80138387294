"""The ablation: what the suite, Waterbirds and CelebA lose with each step and heuristic off in turn.

    python -m benchmarks.ablation DATA --csv docs/results/ablation.csv

It runs the recipe that `fit` runs, with one field replaced, on cached embeddings. Every task is halved as the
suite's are. A figure is the change in the score, in points. Its standard error is over the paired seeds.
"""

import warnings
from dataclasses import replace
from functools import partial

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.suite.tasks import at_random, default_embedder, load_benchmarks, text_of
from benchmarks.tables import publish, to_csv
from unskew.cli.options import PATH
from unskew.support.notices import UnskewWarning
from unskew_training.fit.recipe import RECIPE

LABELS, LABELS_ALONE, MOST_CLASSES_TO_LABEL = 40, 200, 20
OTHER_TASKS = ("waterbirds", "celeba")


def having(part, **fields):
    return replace(RECIPE, **{part: replace(getattr(RECIPE, part), **fields)})


def scenes(**fields):
    return replace(RECIPE, methods={**RECIPE.methods, "scenes": replace(RECIPE.methods["scenes"], **fields)})


def offsets(**fields):
    return replace(RECIPE, on_pool=(replace(*RECIPE.on_pool, **fields),))


OF_NAMES = {"the template mixture": replace(RECIPE, methods={**RECIPE.methods, "templates": RECIPE.methods["plain"]})}
OF_TEXT = {
    "the scene mixture": replace(RECIPE, methods={**RECIPE.methods, "scenes": RECIPE.methods["plain"]}),
    "scenes: the names' half": scenes(least_agreement=2),
    "scenes: the test of the names": scenes(least_agreement=0),
}
OF_OFFSETS = {
    "class offsets": replace(RECIPE, on_pool=()),
    "offsets: absent classes": offsets(presences=(-2, -1)),
    "offsets: trusting far clusters": offsets(sure_separations=(98, 99)),
    "offsets: shrinking the median": offsets(strength=1),
    "offsets: shrinking on small pools": offsets(half_weight=0),
}
OF_SUBTYPES = {"the check for class collapse": having("selector", collapse_share=0)}
OF_LABELS = {
    "the linear layer": having("probe", regularisation="offsets"),
    "pseudo-groups: built-in nuisances": having("pseudo_groups", built_in=False),
    "pseudo-groups: the principal component": having("pseudo_groups", principal=False),
    "probe: whitening": having("probe", whitening=0),
    "the start with no text": having("selector", least_without_text=10**9),
}
FROM_THE_POOL = {"probe: logit adjustment": having("probe", adjust=False)}
FROM_ELSEWHERE = {"probe: group weights": having("probe", balance=False), "probe: margins": having("probe", margin=0)}
# By the wording, what else is given, and the kinds of pool: the parts that can matter.
SETTINGS = {
    ("names", "nothing", ("none",)): OF_NAMES,
    ("written", "nothing", ("none",)): OF_TEXT,
    ("names", "a pool", ("even", "skewed", "incomplete")): OF_NAMES | OF_OFFSETS,
    ("written", "a pool", ("even", "skewed")): OF_OFFSETS | OF_SUBTYPES,
    ("names", "a pool and labels", ("even", "skewed")): OF_LABELS | FROM_THE_POOL,
    ("written", "a pool and labels", ("skewed",)): FROM_THE_POOL,
    ("names", "labels alone", ("skewed",)): OF_LABELS | FROM_ELSEWHERE,
}


def head(recipe, text, given, seed, images):
    count = {"a pool and labels": LABELS, "labels alone": LABELS_ALONE}.get(given)
    pool = images.embeddings if given.startswith("a pool") else None
    return recipe.fit(recipe.evidence(text, pool, at_random(images, count, seed) if count else None)).head


def scores(recipe, benchmarks, text, wording, given, pool, seeds):
    """By task, a score for each seed."""

    def score(benchmark, seed):
        task = benchmark.written if wording == "written" and benchmark.written else benchmark.bare
        return 100 * benchmark.measure(partial(head, recipe, text(task), given, seed), pool, seed)[0]

    return {
        each.name: np.array([score(each, seed) for seed in range(1 if pool == "none" else seeds)])
        for each in benchmarks
        if "labels" not in given or len(each.bare.labels) <= MOST_CLASSES_TO_LABEL
    }


def cells(by_task, sign):
    def cell(values):
        error = f" ± {values.std(ddof=1) / len(values) ** 0.5:.1f}" if len(values) > 1 else ""
        return f"{values.mean():{sign}.1f}{error}"

    suite = {name: values for name, values in by_task.items() if name not in OTHER_TASKS}
    lowest = min(suite, key=lambda name: suite[name].mean())
    others = [cell(by_task[name]) if name in by_task else "" for name in OTHER_TASKS]
    return [cell(np.mean(list(suite.values()), axis=0)), *others, f"{lowest} {suite[lowest].mean():{sign}.1f}"]


@click.command(help=__doc__)
@click.argument("data", type=PATH)
@click.option("--given", "only", multiple=True, help="Only the settings with this, such as 'a pool'; repeatable.")
@click.option("--task", "names", multiple=True, help="Only this task; repeatable.")
@click.option("--seeds", default=5)
@to_csv
def main(data, only, names, seeds, file):
    warnings.simplefilter("ignore", UnskewWarning)
    embedder = default_embedder()
    loaded = load_benchmarks(data, embedder, names, with_train=False)
    benchmarks = [each for each in loaded if each.in_suite or each.name in OTHER_TASKS]
    text, header = text_of(embedder), ["given", "without", "suite", *OTHER_TASKS, "lowest task of the suite"]
    for (wording, given, pools), parts in SETTINGS.items():
        for pool in pools if given in only or not only else ():
            setting, rows = f"{wording}, {given}" + f", {pool}" * (pool != "none"), []
            with threadpool_limits(1, "blas"):
                whole = scores(RECIPE, benchmarks, text, wording, given, pool, seeds)
                for part, recipe in parts.items():
                    without = scores(recipe, benchmarks, text, wording, given, pool, seeds)
                    rows.append([setting, part, *cells({name: without[name] - whole[name] for name in whole}, "+")])
            publish(header, [[setting, "nothing", *cells(whole, "")], *rows], file, key_columns=2)


if __name__ == "__main__":
    main()
