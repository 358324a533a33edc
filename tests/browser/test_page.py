"""The report in headless Chromium, which must be on PATH."""

import shutil

import pytest
import torch
from playwright.sync_api import sync_playwright

import gbias
from tests.runs.cases import AWKWARD, record_run


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, tmp_path):
    page, problems, requests = browser.new_context(offline=True).new_page(), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.dismiss()))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_runs(runs):
        page.goto(gbias.report.write_page(runs, tmp_path / "page.html").as_uri())
        return page

    yield open_runs
    assert not problems
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def cells(page, row):
    return page.locator("#comparison tr").nth(row).locator("td").all_text_contents()


def test_it_compares_runs_at_the_chosen_step_and_depth(open_page):
    first, second = record_run().history, record_run(steps=4).history
    page = open_page({"first": first, "second": second})
    assert page.locator("#rank path.run").count() == 2
    assert page.locator("main section:visible svg").count() == 6
    assert [float(text) for text in cells(page, 0)[2:5]] == pytest.approx(
        [6, first[2].norm.median().item(), first[2].effective_rank.median().item()], rel=0.01
    )
    before = page.locator("#values").inner_html()
    page.select_option("#depth", "6")
    page.fill("#step", "1")
    assert page.locator("#values").inner_html() != before
    assert float(cells(page, 1)[4]) == pytest.approx(
        second[1].spectrum.effective_rank(1 / 3).median().item(), rel=0.01
    )
    page.select_option("#run", "second")
    page.select_option("#part", "activations of 'middle'")
    expected = second[1].activations["middle"].spectrum.effective_rank(1 / 3).median().item()
    assert float(cells(page, 1)[4]) == pytest.approx(expected, rel=0.01)
    assert "These are measurements" in page.text_content("#theorem")


def test_names_stay_text(open_page):
    page = open_page({AWKWARD: record_run(layer=AWKWARD).history})
    assert cells(page, 0)[0] == AWKWARD
    assert AWKWARD in page.locator("#part option").nth(1).text_content()
    assert (page.title(), page.locator("img").count()) == ("gbias report", 0)


@pytest.mark.parametrize(
    ("options", "verdict"), [({}, "theorem covers this"), ({"relu": True}, "assumes: linear")]
)
def test_one_record_of_a_g_cnn_says_whether_the_theorem_covers_it(open_page, tmp_path, options, verdict):
    model = gbias.linear.GCNN("S4", **options)
    with gbias.attach(model, path=tmp_path / "run"):
        model(torch.randn(2, 24))
    page = open_page(tmp_path / "run")
    assert verdict in page.text_content("#theorem")
    assert page.locator("main section:visible svg").count() == 4
