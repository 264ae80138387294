import shutil

import pytest

import unskew

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a report, moved away from its folder, on a phone. It must load nothing else, and without complaint."""
    page = browser.new_page(viewport={"width": 400, "height": 800})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def run(folder):
        page.goto(shutil.copy(folder / "report.html", tmp_path / "sent.html").as_uri())
        return page

    yield run
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert ([url for url in requests if not url.startswith("data:")], complaints) == ([page.url.split("#")[0]], [])


def test_each_finding_shows_its_figures_images_and_heatmaps(audit, biased_bundle, planted, open_report):
    found, out = audit(biased_bundle(), planted / "groups.csv")
    page = open_report(out)
    assert "66.7%" in page.inner_text("#headline")
    assert page.locator("#leading a").count() == 6
    for toggle in page.locator("summary").all():
        toggle.click()
    for number, each in enumerate(found["slices"]):
        card = page.locator(f"#finding-{number}")
        text = card.inner_text()
        assert each["description"] in text
        assert f"{each['count']} images, {100 * each['accuracy']:.1f}% right ({100 * each['low']:.1f}" in text
        assert f"Gap to the class: {100 * each['gap']:.1f} (" in text
        assert ("beats the control" in text) == each["beats_control"]
        assert (card.locator("img").count(), card.locator("img.heatmap").count()) == (12, 6)
    for cause, card in zip(found["causes"], page.locator(".cause").all(), strict=True):
        assert f"A shortcut: {cause['label']}" in card.inner_text()
        assert ("Next: Run `fit`" in card.inner_text(), card.locator("img").count()) == (True, 12)
    assert (len(found["causes"]), page.locator("#mending .tag").count()) == (2, 1)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert found["keywords"]["circle"][0]["keyword"] in page.locator(".keywords tr").nth(1).inner_text()
    assert page.locator("#precision tr").last.inner_text().split() == ["mean", "1.00", "1.00", "1.00"]


def test_names_stay_text_and_classes_without_findings_say_why(audit, planted, open_report, tmp_path):
    def row(number):
        label = MARKUP if number < 30 else "right" if number < 45 else "rare"
        return f"{planted}/{number}.png,{label},{'right' if number % 3 == 0 else label}"

    table = tmp_path / "a&b <i>.csv"
    table.write_text("\n".join(["path,label,prediction", *map(row, range(50))]))
    page = open_report(audit(table, table, "--method", "domino")[1])
    assert table.name in page.inner_text("h1")
    assert page.locator(".class h2").all_inner_texts() == [MARKUP, "rare", "right"]
    assert [text[:9] for text in page.locator(".status").all_inner_texts()] == ["too few i", "no errors"]
    assert page.locator("img[src=x], img.heatmap").count() == 0


def test_a_notebook_shows_the_page_and_its_links_stay_inside_it(biased_bundle, planted, browser, tmp_path):
    found = unskew.audit(biased_bundle(), planted / "data.csv", method="b2t", captions=False)
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8><p>a cell</p>{found._repr_html_()}")
    page = browser.new_page()
    page.goto((tmp_path / "notebook.html").as_uri())
    frame = page.frame_locator("iframe")
    frame.locator("#leading a").last.click()
    assert "66.7%" in frame.locator("#headline").inner_text()
    assert frame.locator("img.heatmap").first.bounding_box()["width"] > 100
    assert page.evaluate("getComputedStyle(document.body).maxWidth") == "none"
