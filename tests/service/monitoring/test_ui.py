import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.monitoring.traffic import classify_all, send_labels

KEY = "s3cret"
DROP = """(bytes) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.jpg", {type: "image/jpeg"}));
    document.querySelector("#drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as opened:
        yield opened


@pytest.fixture(scope="module")
def locked(serve, planted):
    with serve(planted.debiased, env={"UNSKEW_API_KEY": KEY}) as server:
        yield server


@pytest.fixture
def page(browser, locked):
    """The page, unlocked. Whatever a test does, it may raise no error and load nothing from elsewhere."""
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(locked.url) or problems.append(request.url))
    page.goto(f"{locked.url}/ui")
    for key in ("wrong", KEY):
        expect(page.locator("main")).to_be_hidden()
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Unlock").click()
        expect(page.get_by_text("refused" if key == "wrong" else "Accuracy per group")).to_be_visible()
    yield page
    page.close()
    assert problems == []


def test_a_dropped_image_gets_both_answers_and_its_feedback_reaches_the_table(page, locked, planted):
    def misleads(example):
        reply = locked.client.post("/v1/classify?plain=true", content=example.image.read_bytes()).json()
        return reply["plain"]["label"] != reply["label"] == example.label

    example = next(filter(misleads, planted.examples))
    before = locked.metric("unskew_window_predictions")
    page.evaluate(DROP, list(example.image.read_bytes()))
    expect(page.locator("#main .answer")).to_have_text(example.label)
    expect(page.locator("#plain .answer")).to_have_text("circle" if example.label != "circle" else "square_tile")
    assert len({canvas.screenshot() for canvas in page.locator("canvas").all()}) == 2
    assert locked.metric("unskew_window_predictions") == before + 1

    markup = "<img src=x onerror=alert(1)>"
    page.get_by_label("True class").select_option(example.label)
    page.get_by_label("Attribute", exact=True).fill(markup)
    page.get_by_role("button", name="Send feedback").click()
    expect(page.locator("#outcome")).to_have_text("Label recorded.")
    row = page.locator("tr", has_text=markup).filter(has_text="100.0%")
    expect(row).to_contain_text("too little evidence")
    assert page.locator("img").count() == 0


def test_the_table_follows_labels_from_elsewhere_and_a_bad_file_says_why(page, locked, planted):
    send_labels(locked, classify_all([locked], planted.examples))
    expect(page.locator("tr.worst").first).to_contain_text("worst group")
    page.locator("#file").set_input_files(planted.table)
    error = locked.client.post("/v1/explain", content=planted.table.read_bytes()).json()["error"]
    expect(page.get_by_role("alert")).to_have_text(error)
    expect(page.locator("#result")).to_be_hidden()
