import csv
import json

import pytest

import unskew as library
from tests import tiny


@pytest.fixture
def compare(unskew):
    def run(*arguments, status=0):
        return json.loads(unskew("compare", *arguments, "--json", status=status).stdout)

    return run


@pytest.fixture
def rows(tiny_table):
    listed = csv.DictReader(tiny_table.read_text().splitlines())
    return [row | {"path": str(tiny_table.parent / row["path"])} for row in listed]


def test_old_may_be_a_table_of_any_models_predictions(compare, tiny_bundle, tiny_table, rows, tmp_path):
    lines = [f"{row['path']},{row['label'].upper()}" for row in reversed(rows)]
    (tmp_path / "old.csv").write_text("\n".join(["path,prediction", *lines]))
    result = compare(tmp_path / "old.csv", tiny_bundle, tiny_table, status=1)
    assert (result["old"], result["verdict"]) == (None, "fail")
    assert [group["old_accuracy"] for group in result["groups"]] == [1] * 4
    own = library.evaluate(tiny_bundle, tiny_table).groups
    assert [group["new_accuracy"] for group in result["groups"]] == [group.accuracy for group in own]


def test_predictions_in_other_terms_are_refused(tiny_bundle, tiny_table, rows):
    with pytest.raises(library.UnskewError, match="no prediction is one of the classes"):
        library.compare([{"path": row["path"], "prediction": 1} for row in rows], tiny_bundle, tiny_table)


def test_the_classes_that_both_bundles_have_are_judged(fit_tiny, tiny_bundle, rows, caplog):
    wider = fit_tiny(task=tiny.TASK.replace("classes:", "classes:\n  star: {}"))
    comparison = library.compare(tiny_bundle, wider, [rows[0] | {"label": "star"}, *rows[1:]])
    assert {group.label for group in comparison.groups} == {"circle", "square_tile"}
    assert sum(group.count for group in comparison.groups) == 47
    assert "Only the new bundle has 'star'" in caplog.text


def test_inferred_groups_that_are_too_small_give_way_to_the_classes_and_given_ones_do_not(tiny_bundle, rows):
    bare = [{"path": row["path"], "label": row["label"]} for row in rows]
    inferred, given = (library.compare(tiny_bundle, tiny_bundle, data, min_group_size=24) for data in (bare, rows))
    assert (inferred.verdict, inferred.by_class, len(inferred.groups)) == ("pass", True, 2)
    assert (given.verdict, given.by_class) == ("too_little_evidence", False)
    assert library.compare(tiny_bundle, tiny_bundle, rows, min_group_size=24, group_by="class").verdict == "pass"
