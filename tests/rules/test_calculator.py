"""The calculator in a real browser. Its decisions are held to `decide` in test_contract.py."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import bayesseq as bs

NASTY = "</script><img src=//example.invalid/x onerror=alert(1)>"
STUDY = bs.Study(
    "cancer",
    [bs.Step("Blood", "psa", 1), bs.Step(NASTY, "mri", 10)],
    title=NASTY,
    ranges={"psa": [0, 500]},
    names={"psa": "PSA (ng/mL)", "mri": "MRI " + NASTY * 2},
    level_names={"mri": {0: "clear", 1: "suspicious " + NASTY}},
)
STEPS = {"Blood": {"rule_out": {"psa": {"below": 3}}}, NASTY: {"refer": {"mri": 1}}}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(params=[360, 1280])
def page(browser, tmp_path, request):
    bs.practice(STUDY, STEPS).calculator(path := tmp_path / "calculator.html")
    page, events = browser.new_page(viewport={"width": request.param, "height": 700}), []
    for event in ("request", "pageerror", "console", "dialog"):
        page.on(event, lambda found: events.append(getattr(found, "url", found)))
    page.goto(path.as_uri())
    yield page
    assert events == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param
    page.close()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def answer(page):
    return " ".join(page.inner_text("#answer").split()) if page.is_visible("#answer") else None


def test_a_patient_goes_through_by_keyboard_alone(page):
    press(page, "Tab", *"4,5", "Enter")
    assert answer(page) is None and page.inner_text(".outcome").startswith(f"Order {NASTY}")
    press(page, "s", "Enter")
    assert answer(page) == "Refer"
    assert page.title() == NASTY and not page.query_selector("img")
    press(page, "Tab", "Tab", "Enter", *"2", "Enter")
    assert answer(page) == "Rule out" and page.is_hidden("select")


def test_no_answer_outlives_a_change(page):
    page.get_by_label("PSA").fill("8")
    page.click("[type=submit]")
    page.select_option("select", label="clear")
    page.click("[type=submit]")
    assert answer(page) == "Rule out"
    page.get_by_label("PSA").fill("80")
    assert answer(page) is None and page.is_hidden("select")
    page.click("[type=submit]")
    assert page.input_value("select") == ""


@pytest.mark.parametrize(
    ("typed", "message"),
    [("-1", "PSA (ng/mL) is -1, but only 0 to 500"), ("1,200", "plain number"), ("", "needed")],
)
def test_a_bad_value_gets_no_answer(page, typed, message):
    page.get_by_label("PSA").fill(typed)
    page.click("[type=submit]")
    assert answer(page) is None and message in page.inner_text(".fault")


def test_a_refused_test_gets_the_safe_verdict(page):
    press(page, "Tab", "9", "Enter", "Tab", "Space", "Enter")
    assert answer(page) == f"Refer {NASTY} cannot be obtained, and this is the safe verdict."
