import csv
import json

import pytest

import unskew as library
from rig import tiny


@pytest.fixture
def compare(unskew):
    def run(*arguments, status=0):
        return json.loads(unskew("compare", *arguments, "--json", status=status).stdout)

    return run


@pytest.fixture
def rows(tiny_table):
    listed = csv.DictReader(tiny_table.read_text().splitlines())
    return [row | {"path": str(tiny_table.parent / row["path"])} for row in listed]


@pytest.fixture(scope="module")
def wider(fit_tiny):
    return fit_tiny(task=tiny.TASK.replace("classes:", "classes:\n  star: {}"))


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


def test_a_class_that_only_the_new_bundle_has_is_not_judged(wider, tiny_bundle, rows, caplog):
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


@pytest.mark.parametrize("stars", [0, 3])
@pytest.mark.parametrize("old", ["bundle", "table", "scores"])
def test_a_lost_class_fails_and_is_named_whether_or_not_the_data_has_it(wider, tiny_bundle, rows, old, stars):
    data = [row | {"label": "star"} for row in rows[:stars]] + rows[stars:]
    table = [{"path": row["path"], "prediction": "star" if row is rows[0] else "circle"} for row in rows]
    columns = {"prediction_id": "", "image_sha256": "", "decision": "accept"}
    scores = [{"path": row["path"], "label": row["prediction"]} | columns for row in table]
    old = {"bundle": wider, "table": table, "scores": scores}[old]
    lenient = {"margin": 1, "min_group_size": 0}
    comparison = library.compare(old, tiny_bundle, data, **lenient)
    assert (comparison.verdict, comparison.to_dict()["lost_classes"]) == ("fail", ["star"])
    assert "FAIL: the new bundle has lost the class 'star'" in comparison.to_text()
    assert sum(group.count for group in comparison.groups if group.label == "star") == stars
    assert library.compare(old, tiny_bundle, data, retire="star", **lenient).verdict == "pass"


def test_a_class_is_lost_on_a_log_too(compare, unskew, wider, tiny_bundle, tiny_table, tmp_path):
    store = f"sqlite:///{tmp_path}/log.db"
    scored = library.score(wider, tiny_table, embeddings=True, store=store).to_pandas()
    scored[["prediction_id", "input_label"]].to_csv(tmp_path / "labels.csv", header=["id", "label"], index=False)
    unskew("feedback", tmp_path / "labels.csv", "--store", store)
    lenient = "--margin", 1, "--min-group-size", 0
    assert compare(wider, tiny_bundle, store, *lenient, status=1)["lost_classes"] == ["star"]
    assert compare(wider, tiny_bundle, store, *lenient, "--retire", "star")["lost_classes"] == []


def test_a_renamed_class_is_a_lost_one(compare, fit_tiny, tiny_bundle, tiny_table):
    renamed = fit_tiny(task=tiny.TASK.replace("square_tile: {name: square, ", "square: {"))
    result = compare(tiny_bundle, renamed, tiny_table, "--min-group-size", 5, status=1)
    assert (result["lost_classes"], result["added_classes"]) == (["square_tile"], ["square"])


def test_an_attribute_value_that_the_data_lacks_is_too_little_evidence(tiny_bundle, rows):
    on_grass = [row for row in rows if row["attribute"] == "grass"]
    comparison = library.compare(tiny_bundle, tiny_bundle, on_grass, min_group_size=5)
    assert comparison.verdict == "too_little_evidence"
    assert "label more images of 'circle / sand', 'square_tile / sand'" in comparison.to_text()
    assert "no images of circle / sand, square_tile / sand" in library.evaluate(tiny_bundle, on_grass).headline


def test_the_bundles_own_decisions_and_bound_are_compared(compare, bounded_bundle, tiny_bundle, tiny_table):
    always_unsure = bounded_bundle(threshold=0)
    result = compare(bounded_bundle(threshold=2), always_unsure, tiny_table, "--min-group-size", 5, status=1)
    assert {(group["accepted_finding"], group["new_accepted"]) for group in result["groups"]} == {("worse", 0)}
    result = compare(always_unsure, tiny_bundle, tiny_table, "--min-group-size", 5, status=1)
    assert result["lost_error_bound"].startswith("has lost the error bound of 5.0%")
