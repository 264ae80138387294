import csv
import json
import shutil
from collections import Counter

import pytest
from playwright.sync_api import sync_playwright

from unskew import Classifier

TWO_KINDS = """\
classes: [circle, square_tile]
attributes:
  ground: {grass: [on grass], sand: [on sand]}
  light: {day: [by day], night: [at night]}
"""


@pytest.fixture
def evaluate(unskew, tiny_bundle):
    return lambda *arguments, bundle=tiny_bundle: json.loads(unskew("evaluate", bundle, *arguments, "--json").stdout)


@pytest.fixture
def table(tiny_table, tmp_path):
    """Write a table that has so many of the tiny images in each group."""

    def write(sizes, name="data.csv", columns=("label", "attribute")):
        with (tmp_path / name).open("w", newline="") as file:
            groups = enumerate(Counter(sizes).elements())
            rows = [[tiny_table.parent / f"{index % 48}.jpg", *group] for index, group in groups]
            csv.writer(file).writerows([["path", *columns], *rows])
        return tmp_path / name

    return write


def by_group(result, field):
    return {(group["label"], group["attribute"]): group[field] for group in result["groups"]}


def test_the_figures_are_those_of_classifying_each_image(evaluate, fit_tiny, tiny_bundle, tiny_table):
    result = evaluate(tiny_table)
    rows = list(csv.DictReader(tiny_table.read_text().splitlines()))
    for figures, bundle in ((result, tiny_bundle), (result["plain"], fit_tiny("--method", "plain"))):
        answers = Classifier.load(bundle).classify(tiny_table.parent / row["path"] for row in rows)
        right = Counter(
            (r["label"], r["attribute"]) for r, a in zip(rows, answers, strict=True) if a.label == r["label"]
        )
        assert by_group(figures, "accuracy") == {group: right[group] / 12 for group in by_group(figures, "count")}
        assert figures["accuracy"] == right.total() / 48
        assert figures["worst_group"] == min(figures["groups"], key=lambda group: group["accuracy"])
        assert figures["worst_group"].keys() >= {"label", "attribute", "count", "accuracy", "low", "high"}
    assert not result["inferred"]
    assert "weighted_accuracy" not in result


def test_groups_of_any_size_are_listed_and_small_ones_marked(unskew, evaluate, table, tiny_bundle):
    sizes = {("circle", "grass"): 500, ("circle", "sand"): 5, ("square_tile", "grass"): 1, ("square_tile", "sand"): 0}
    result = evaluate(table(sizes))
    assert by_group(result, "count") == sizes
    assert list(by_group(result, "enough_evidence").values()) == [True, False, False, False]
    assert [result["groups"][3][field] for field in ("accuracy", "low", "high")] == [None, None, None]
    assert result["worst_group"]["count"] > 0
    text = unskew("evaluate", tiny_bundle, table(sizes)).stdout
    assert "square_tile / sand *" in text
    assert "too little evidence" in text
    assert "plain zero-shot" in text


def test_weights_give_the_accuracy_on_data_of_those_proportions(unskew, evaluate, table, tiny_bundle, tiny_table):
    result = evaluate(tiny_table, "--weights", table({("circle", "grass"): 9, ("square_tile", "Sand"): 1}))
    for figures in (result, result["plain"]):
        accuracy = by_group(figures, "accuracy")
        expected = 0.9 * accuracy["circle", "grass"] + 0.1 * accuracy["square_tile", "sand"]
        assert figures["weighted_accuracy"] == pytest.approx(expected)
    refusal = unskew("evaluate", tiny_bundle, tiny_table, "--weights", table({("circle", "snow"): 1}), status=1)
    assert "no evaluated images: 'circle / snow'" in refusal.stderr


def test_a_folder_gets_inferred_groups_or_else_the_classes(evaluate, fit_tiny, tiny_table, tmp_path):
    for index in range(6):
        folder = tmp_path / ("circle", "Square Tile")[index % 2]
        folder.mkdir(exist_ok=True)
        shutil.copy(tiny_table.parent / f"{index}.jpg", folder)
    inferred = evaluate(tmp_path, "--weights", tmp_path)
    assert inferred["inferred"]
    assert by_group(inferred, "count").keys() == {(c, a) for c in ("circle", "square_tile") for a in ("grass", "sand")}
    assert inferred["weighted_accuracy"] == pytest.approx(inferred["accuracy"])
    bare = evaluate(tmp_path, bundle=fit_tiny(task="classes: [circle, square_tile]"))
    assert by_group(bare, "count") == {("circle", None): 3, ("square_tile", None): 3}
    assert not bare["inferred"]


def test_group_by_takes_a_column_or_infers_another_kind(unskew, evaluate, fit_tiny, table, tiny_table):
    bundle = fit_tiny(task=TWO_KINDS)
    cameras = table({("circle", "grass", "front"): 2}, columns=("label", "attribute", "camera"))
    assert by_group(evaluate(cameras, "--group-by", "camera", bundle=bundle), "count")["circle", "front"] == 2
    by_light = evaluate(tiny_table, "--group-by", "light", bundle=bundle)
    assert by_light["inferred"]
    assert {group["attribute"] for group in by_light["groups"]} == {"day", "night"}
    assert "it has 'ground', 'light'" in unskew("evaluate", bundle, tiny_table, "--group-by", "age", status=1).stderr


def test_an_unreadable_image_stops_the_run_by_name(unskew, tiny_bundle, tmp_path):
    (tmp_path / "data.csv").write_text("path,label\nlost.jpg,circle")
    result = unskew("evaluate", tiny_bundle, tmp_path / "data.csv", "--json", status=1)
    assert "lost.jpg: cannot read the file" in result.stderr
    assert result.stdout == ""


def test_the_report_shows_the_figures_in_a_browser_and_keeps_names_as_text(evaluate, fit_tiny, table, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    data = table({("circle", "grass"): 35, ("circle", markup): 5, ("square_tile", "grass"): 8}, name="a&b <i>.csv")
    result = evaluate(data, "--report", tmp_path / "report.html", bundle=fit_tiny("--method", "prism-mini"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.set_viewport_size({"width": 400, "height": 800})
        page.goto((tmp_path / "report.html").as_uri())
        assert (len(requests), complaints) == (1, [])
        assert page.title() == "shapes on a&b <i>.csv"
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        rows = page.locator("#groups tr").all_inner_texts()[1:]
        for row, after, before in zip(rows, result["groups"], result["plain"]["groups"], strict=True):
            name, count, *figures = row.strip().split("\t")
            assert name.startswith(f"{after['label']} / {after['attribute']}")
            assert ("too little evidence" in name, int(count)) == (not after["enough_evidence"], after["count"])
            expected = [f"{100 * group['accuracy']:.1f}" if group["count"] else "-" for group in (before, after)]
            assert [figure.split()[0] for figure in figures[:2]] == expected
        for title, figures in (("Before", result["plain"]), ("After", result)):
            scatter = page.get_by_role("img", name=title)
            assert scatter.locator("path").count() == 48
            assert scatter.locator(".wrong").count() == round(48 * (1 - figures["accuracy"]))
