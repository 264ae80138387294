"""Whether an audit finds biases that were planted, and whether a fit on its words mends them.

DATA is as for benchmarks.suite. The defaults were chosen with seeds 0 to 2, so --seed starts past those.
"""

from collections import defaultdict
from functools import partial

import click
import numpy as np

from benchmarks.audit import masking
from benchmarks.audit.audit_then_fit import RUNGS, scores_of
from benchmarks.audit.cases import caused_cases, planted_cases, random_case
from benchmarks.audit.scoring import COLUMNS, evidence_of, outcome_of, share, summarised
from benchmarks.suite.tasks import default_embedder, load_benchmarks, text_of
from benchmarks.tables import publish, to_csv
from unskew.cli.options import PATH
from unskew.evaluation.metrics import percent, wilson
from unskew_training.audit.captions import Captioner
from unskew_training.audit.discovery import find
from unskew_training.audit.settings import METHODS
from unskew_training.defaults import CAPTIONER

CAUSES = ("shortcut", "wording", "overlap", "labels")
# A class with fewer images than twenty is hardly audited at all.
LEAST_A_CLASS = 20


class Bench:
    def __init__(self, root, seed):
        self.root, self.seed, self.embedder = root, seed, default_embedder()
        every = load_benchmarks(root, self.embedder, [])
        self.tasks = [each for each in every if len(each.val.groups) >= LEAST_A_CLASS * len(each.bare.labels)]
        self.evidence = partial(evidence_of, root=root, embedder=self.embedder, vig=False)

    def seeds(self, count):
        return range(self.seed, self.seed + count)


weights = click.option("--weights", type=PATH, required=True, help="A folder to keep the fine-tuned ResNets in.")


@click.group(help=__doc__)
@click.argument("data", type=PATH)
@click.option("--seed", default=10)
@click.pass_context
def main(context, data, seed):
    context.obj = Bench(data, seed)


@main.command()
@weights
@click.option("--seeds", default=1)
@to_csv
@click.pass_obj
def planted(bench, weights, seeds, file):
    """Whether the words name the attribute, and the slices hold its images."""
    cases = [case for task in bench.tasks for seed in bench.seeds(seeds) for case in planted_cases(task, seed)]
    by_kind, by_task = defaultdict(list), defaultdict(list)
    for case in [*cases, *(case for case, _ in masking.resnet_cases(bench.tasks, bench.root, weights))]:
        evidence = bench.evidence(case)
        outcome = outcome_of(case, evidence, find(evidence))
        by_kind[case.kind].append(outcome)
        by_task[f"`{case.benchmark.name}`"].append(outcome)
    parts = {"**all**": [each for part in by_kind.values() for each in part]} | by_kind | dict(sorted(by_task.items()))
    publish(["planted", *COLUMNS], [[name, *summarised(part)] for name, part in parts.items()], file)


@main.command()
@click.option("--seeds", default=5)
@to_csv
@click.pass_obj
def chance(bench, seeds, file):
    """How often errors that fell at random give a finding."""
    alarms = []
    for case in (random_case(task, seed) for task in bench.tasks for seed in bench.seeds(seeds)):
        findings = find(bench.evidence(case))
        keywords = {"b2t" for own in findings.keywords.values() for each in own if each.beats_control}
        methods = keywords | {each.method for each in findings.slices if each.beats_control}
        alarms.append([bool(methods or findings.causes), *(each in methods for each in METHODS), bool(findings.causes)])
    header = ["runs", "any false alarm, %", *METHODS, "a cause"]
    publish(header, [[len(alarms), *map(share, np.transpose(alarms))]], file, key_columns=0)


@main.command()
@click.option("--seeds", default=3)
@to_csv
@click.pass_obj
def causes(bench, seeds, file):
    """What the audit calls each planted cause. It may give a class several."""
    said = defaultdict(list)
    for task, seed in ((task, seed) for task in bench.tasks for seed in bench.seeds(seeds)):
        shortcuts = [case for case in planted_cases(task, seed) if case.head or case.kind == "one group"]
        for case in [*shortcuts, *caused_cases(task, seed)]:
            found = find(bench.evidence(case, methods=("b2t",))).causes
            kind = case.kind if case.kind in CAUSES else f"shortcut: {case.kind}"
            said[kind].append({each.cause for each in found if each.label == case.group[0]})
    rows = [
        [kind, len(runs), *(sum(cause in each for each in runs) for cause in CAUSES), runs.count(set())]
        for kind, runs in sorted(said.items())
    ]
    publish(["planted", "cases", *CAUSES, "none"], rows, file)


@main.command()
@weights
@to_csv
@click.pass_obj
def vig(bench, weights, file):
    """Each way to mask, on the cases that have heatmaps."""
    models = {
        "heads": masking.head_cases(bench.tasks, text_of(bench.embedder), bench.seed),
        "ResNets": masking.resnet_cases(bench.tasks, bench.root, weights),
    }
    captioner, outcomes = Captioner(CAPTIONER, "auto"), defaultdict(list)
    for model, cases in models.items():
        for case, sources in cases:
            for way, given in masking.WAYS.items():
                options = {"sample": masking.SAMPLE, "max_captions": masking.CAPTIONS_A_CLASS} | given
                own_masking, wants_captions = options.pop("masking", None), options.pop("captions", False)
                evidence = bench.evidence(case, captioner=captioner if wants_captions else None, **sources, **options)
                evidence.masking = own_masking or evidence.masking
                outcomes[model, way].append(outcome := outcome_of(case, evidence, find(evidence)))
                print(case.benchmark.name, case.kind, way, outcome, sep=" | ", flush=True)
    publish(["model", "seen", *COLUMNS], [[*key, *summarised(part)] for key, part in outcomes.items()], file, 2)


@main.command()
@click.option("--seeds", default=3)
@to_csv
@click.pass_obj
def mend(bench, seeds, file):
    """The worst group after an audit of a skewed pool and a fit, from bare class names."""
    text, rows = text_of(bench.embedder), []
    for task in bench.tasks:
        runs = [
            scores_of(task, text(task.bare), bench.root, bench.embedder, seed)
            for seed in bench.seeds(1 if task.train else seeds)
        ]
        cells = []
        for scores, sizes, averages in np.transpose(runs, (1, 2, 0)):
            low, high = wilson(round(scores.mean() * sizes.min()), int(sizes.min()))
            interval = f"({100 * low:.0f} to {100 * high:.0f})"
            cells.append(f"{percent(scores.mean())} {interval} with an average of {100 * averages.mean():.0f}")
        rows.append([f"`{task.name}`", int(np.min(runs, axis=(0, 1))[1]), *cells])
    publish(["task", "images in the smallest group", *RUNGS], rows, file)


if __name__ == "__main__":
    main()
