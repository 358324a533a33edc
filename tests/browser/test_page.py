"""The report in headless Chromium, which must be on PATH."""

import csv
import re
import shutil
import warnings
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from e3nn import o3
from matplotlib import image
from playwright.sync_api import sync_playwright
from torch import nn

import gbias
from gbias.cli import main
from tests.runs.cases import AWKWARD, convolutional, record_run
from tests.widths.cases import surveyed

MIDDLE = "gradients at 'middle'"


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


class Report:
    """The page, as a reader uses it."""

    def __init__(self, page, path):
        self.page, self.path = page, path

    def open(self, runs, address=""):
        self.page.goto("about:blank")  # Or the same address would not load the new page.
        self.page.goto(f"{gbias.report.write_page(runs, self.path).as_uri()}#{address}")
        return self.settled()

    def settled(self):
        self.page.wait_for_selector("main[aria-busy=false]")
        return self

    def choose(self, **controls):
        for name, value in controls.items():
            (self.page.fill if name in ("step", "since", "keep") else self.page.select_option)(
                f"#{name}", str(value)
            )
        return self.settled()

    def press(self, panel, label):
        self.page.click(f'#{panel} button:text-is("{label}")')
        return self.settled()

    def table(self, panel):
        script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        names, *rows = self.page.eval_on_selector_all(f"#{panel} tr", script)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def download(self, panel, label):
        with self.page.expect_download() as download:
            self.press(panel, label)
        return download.value.path()

    def csv(self, panel):
        return list(csv.DictReader(self.download(panel, "CSV").read_text(encoding="utf-8").splitlines()))

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def drawn(self, panel):
        """Plotly's traces, with None for a gap."""
        return self.page.eval_on_selector(f"#{panel} .chart", "node => JSON.parse(JSON.stringify(node.data))")


@pytest.fixture
def report(browser, tmp_path):
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 900}) as context:
        page, problems, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: problems.append(dialog.dismiss()))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        yield Report(page, tmp_path / "page.html")
    assert not problems
    assert {url.partition("#")[0] for url in requests if not url.startswith(("data:", "blob:"))} == {
        (tmp_path / "page.html").as_uri()
    }


@pytest.fixture(scope="module")
def seeds():
    torch.manual_seed(0)
    return {name: [record_run(steps=steps).history for _ in range(3)] for name, steps in (("a", 7), ("b", 4))}


def numbers(rows, column):
    return [float(row[column]) for row in rows]


def test_it_has_the_digits_that_show_prints(report, tmp_path, capsys):
    paths = [tmp_path / f"{n}.gbias" for n in range(8)]
    for n, path in enumerate(paths):
        model = convolutional()
        model[-1].weight.data *= 10.0 ** (n - 5)
        with gbias.attach(model, "p4m", depth=(3, 400)[n % 2], path=path):
            model(torch.randn(20 + n, 1, 6, 6))
    report.open(paths)
    for depth in (1, 3, 6, 400):
        rows = report.choose(depth=depth).table("figures")
        for row, path in zip(rows, paths, strict=True):
            assert main(["show", str(path), "--depth", str(depth)]) == 0
            printed = " ".join(capsys.readouterr().out.split())
            assert "of {Of} {Effective rank} {10%} to {90%} {Chance} ".format_map(row) in printed
            assert f"norm, p = {2 / depth:.3g} {row['Norm']} " in printed


def test_its_numbers_are_the_runs(report, seeds):
    report.open(seeds).choose(tensor=MIDDLE, depth=6, step=1, since=0)
    ours, theirs = (
        [run[n].layers["middle"].spectrum for run in seeds[name]] for name, n in (("a", 1), ("b", 0))
    )
    ranks = torch.stack([spectrum.effective_rank(1 / 3).median() for spectrum in ours])
    norms = torch.stack([spectrum.norm(1 / 3).median() for spectrum in ours])
    curve = report.csv("rank")[1]
    expected = [3, ranks.mean(), ranks.min(), ranks.max(), np.median(ours[0].chance.effective_rank(1 / 3)), 3]
    assert list(map(float, list(curve.values())[3:-1])) == pytest.approx(list(map(float, expected)), rel=1e-12)
    assert report.drawn("rank")[1]["y"][1] == pytest.approx(ranks.mean().item(), rel=1e-12)
    assert float(report.csv("norm")[1]["Norm"]) == pytest.approx(norms.log().mean().exp().item(), rel=1e-6)

    now, then = (torch.stack([one.energy().mean(0) for one in side]).mean(0) for side in (ours, theirs))
    irreps, rows = ours[0].group.irreps, [row for row in report.csv("share-changes") if row["Tensor"] == MIDDLE]
    assert [(row["Irrep"], int(row["Dimension"])) for row in rows] == [(i.label, i.dim) for i in irreps]
    assert numbers(rows, "Share") == pytest.approx(now.tolist(), abs=1e-6)
    assert numbers(rows, "Change") == pytest.approx((now - then).tolist(), abs=1e-6)
    assert numbers(rows, "Chance") == pytest.approx(ours[0].chance.energy().mean(0).tolist(), abs=1e-6)

    rows = report.csv("values")
    assert len(rows) == sum(values.shape[1] for values in ours[0].singular_values.values())
    for row in rows:
        values = [one.singular_values[row["Irrep"]][:, int(row["Index"]) - 1] / one.norm(2) for one in ours]
        assert float(row["Value"]) == pytest.approx(
            torch.stack(values).square().mean(1).sqrt().mean().item(), abs=1e-6
        )


def test_it_leads_with_what_compare_finds(report):
    def seed(smoothing):
        """A filter that averages its neighbours ever more has an ever lower rank."""
        model = nn.Linear(16, 1)
        with gbias.attach(model, "C16", every=1, depth=4) as probe:
            for _ in range(5):
                model(torch.randn(2, 16))
                model.weight.data += smoothing * (model.weight.roll(1) + model.weight.roll(-1) + 1)
        return probe.history

    smooth, still = ([seed(smoothing) for _ in range(3)] for smoothing in (0.5, 0))
    report.open({"smooth": smooth, "still": still, "elsewhere": record_run(steps=1)})
    between, over_training = report.texts("#lead strong")
    assert between.startswith("smooth at step 4 has a lower effective rank than still at step 4")
    assert over_training.startswith("In smooth, the effective rank fell from")
    expected = [gbias.compare(smooth, still, depth=depth) for depth in (4, 2)]
    expected.append(gbias.compare(smooth, smooth, step=(4, 0), paired=True))
    for row, found in zip(report.csv("differences"), expected, strict=False):
        assert [float(row[name]) for name in ("Difference", "95% from", "95% to")] == [
            found.difference,
            *found.interval,
        ]
    assert "95% interval {:.3g} to {:.3g}".format(*expected[0].interval) in report.page.text_content("#lead")
    assert "differ in their group" in report.page.text_content("#differences .gap")
    report.open({"still": still, "again": still[::-1]})
    assert report.texts("#lead strong")[0].startswith("The effective rank is the same in still at step 4 and")


def test_a_mean_has_only_the_steps_of_all_its_seeds_and_each_seed_has_its_own(report, seeds):
    report.open({"uneven": [seeds["a"][0], seeds["b"][0]]})
    assert (report.drawn("rank")[1]["x"], report.page.text_content("#step-shown")) == ([0, 3], "3")
    assert "After step 3, a run of uneven has no figures." in report.page.text_content("#lead")
    assert report.texts("#rank-changes .context")[0].startswith("uneven at step 3, against uneven at step 0")
    own = report.choose(run="uneven: seed 1").drawn("rank")[4]
    assert own["y"] == pytest.approx([record.summary().median for record in seeds["a"][0]])


def test_runs_under_different_groups_are_not_compared(report):
    report.open({"p4m": record_run(), "p1": record_run(space="p1")}).choose(against="p1")
    assert "p4m at step 6 is not compared with p1 at step 6" in report.page.text_content("#lead")
    for panel in ("rank-changes", "share-changes", "irreps"):
        assert {row["Change"] for row in report.csv(panel)} == {""}
        assert "cannot be compared" in report.texts(f"#{panel} .gap")[0]


def test_a_thinned_page_has_each_figure_under_its_own_step(report, seeds, monkeypatch):
    monkeypatch.setattr(
        gbias.report._page, "_MOST_BYTES", report.open(seeds["a"][0]).path.stat().st_size + 90_000
    )
    sources = [record for run in seeds["a"] for record in run][:7]
    run = [replace(sources[step % 7], step=step) for step in range(100)]
    for n in range(6):
        run = [replace(r, layers=r.layers | {n: replace(r.layers["middle"], subject=f"copy {n}")}) for r in run]
    report.open(run)
    lead_steps = numbers(report.csv("rank"), "Step")
    layer_steps = {*numbers(report.csv("layer-ranks"), "Step")}
    place = next(n for n, step in enumerate(lead_steps) if step not in layer_steps and n > 5)
    report.choose(step=place, since=place - 3)
    for row in report.csv("rank-changes"):
        for column, step in (("Effective rank", "Step"), ("Against", "Against step")):
            part = run[int(row[step])]._named(row["Tensor"])
            assert float(row[column]) == pytest.approx(part.summary().median)


def test_conjugate_irreps_are_one_row_as_in_the_printed_table(report):
    run = record_run(space="p1", steps=1).history
    leader = max(report.open(run).csv("irreps"), key=lambda row: float(row["Share"]))
    printed = " ".join(str(run[0]).split())
    assert f"energy chance {leader['Irrep']} 1 {float(leader['Share']):.1%}" in printed
    assert len(report.csv("irreps")) == 4 + 32 // 2
    assert gbias.compare(run, run, irrep="k=+-(1,0)").first == pytest.approx(
        2 * gbias.compare(run, run, irrep="k=(1,0)").first
    )


def test_an_export_names_its_runs_steps_tensor_and_depth(report, seeds):
    names = set()
    for controls in ({}, {"step": 0}, {"depth": 6}, {"against": "a"}):
        with report.page.expect_download() as download:
            (report if controls else report.open(seeds)).choose(**controls).press("rank-changes", "CSV")
        names.add(download.value.suggested_filename)
    assert len(names) == 4
    row = report.choose(tensor=MIDDLE, against="b", since=1).csv("irreps")[0]
    expected = {"Run": "a", "Step": "0", "Against run": "b", "Against step": "3", "Tensor": MIDDLE}
    assert expected.items() <= row.items()
    assert {"Depth": "6", "Tensor": MIDDLE}.items() <= report.csv("rank")[0].items()


def test_a_click_on_a_tables_row_selects_it(report, seeds):
    page = report.open(seeds).press("rank-changes", "Table").page
    page.click(f'#rank-changes tr:has-text("{MIDDLE}")')
    assert report.settled().page.input_value("#tensor") == MIDDLE
    assert report.texts("#rank-changes tr[aria-current] td:first-child") == [MIDDLE]
    page.press('#figures tr:has-text("b: seed 2")', "Enter")
    assert report.settled().page.input_value("#run") == "b: seed 2"


def test_on_a_phone_the_open_controls_leave_a_panels_heading_in_view(report, seeds):
    report.page.set_viewport_size({"width": 390, "height": 800})
    page = report.open(seeds).page

    def room():
        controls, heading = (page.locator(each).bounding_box() for each in ("form", "#irreps h2"))
        return heading["y"] - controls["y"] - controls["height"]

    for opens in (True, False):
        page.click('nav button:text-is("Energy by irrep")')
        assert 0 <= room() < 30
        page.click("#view-shown")
        assert (page.is_visible("#run"), 0 <= room() < 30) == (opens, True)


def test_a_page_of_orbits_alone_claims_no_depth(report):
    report.open(record_run(orbits=["middle"], wrt=False, layers=None, activations=False))
    said = report.texts("#lead, form, .context, .notes, th")
    assert not re.search("(?i)depth", " ".join(said))
    assert "p = 1" in report.page.text_content("#rank .context")


def test_the_frequency_plane_is_the_ffts(report):
    model, x = nn.Sequential(nn.Flatten(), nn.Linear(30, 1)), torch.randn(2, 5, 6)
    with gbias.attach(model, "p1") as probe:
        model(x)
    power = torch.fft.fft2(model[1].weight.detach().view(5, 6)).abs().square()
    rows = report.open(probe).csv("plane")
    expected = [(power / power.sum())[int(row["Down"]), int(row["Across"])].item() for row in rows]
    assert (len(rows), numbers(rows, "Share")) == (30, pytest.approx(expected, abs=1e-6))


def test_the_largest_change_is_named_and_tables_sort(report, seeds):
    report.open({"a": seeds["a"]})
    changes = {}
    for section, subject in (
        (None, "local linearizations"),
        ("layers", MIDDLE),
        ("activations", "activations of 'middle'"),
    ):
        for run in seeds["a"]:
            first, last = (getattr(run[n], section)["middle"] if section else run[n] for n in (0, -1))
            change = last.spectrum.energy().mean(0) - first.spectrum.energy().mean(0)
            changes[subject] = changes.get(subject, 0) + change
    subject = max(changes, key=lambda name: changes[name].abs().max())
    label = first.group.irreps[changes[subject].abs().argmax()].label
    assert f"differs most for {label} in {subject}" in report.page.text_content("#lead")
    top = report.press("share-changes", "Table").table("share-changes")[0]
    assert (top["Tensor"], top["Irrep"]) == (subject, label)
    for is_descending in (True, False):
        report.press("share-changes", "Share").choose(digits="all")
        shares = sorted(numbers(report.csv("share-changes"), "Share"), reverse=is_descending)
        assert numbers(report.table("share-changes"), "Share") == shares[:25]


def test_pointer_and_keyboard_read_values_and_move_the_view(report, seeds):
    run, page = seeds["a"][0], report.open(seeds["a"][0], "digits=all").page

    def tip(name):
        return dict(line.split(": ") for line in page.text_content("#tip").splitlines())[name]

    page.focus("#rank .chart")
    for key in ("Home", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert float(tip("Effective rank")) == pytest.approx(run[1].effective_rank.median().item(), rel=1e-12)
    assert report.settled().page.text_content("#step-shown") == "3"
    page.focus("#layers .chart")
    for key in ("Home", "ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    by_keyboard, box = page.text_content("#tip"), page.locator("#mark").bounding_box()
    shares = run[1].layers["middle"].spectrum.energy().mean(0)
    third = int(shares.nonzero()[2])  # The irreps that do not occur in an image have no column.
    assert (tip("Tensor"), tip("Irrep")) == (MIDDLE, run[1].group.irreps[third].label)
    assert float(tip("Share")) == pytest.approx(shares[third].item(), abs=1e-6)
    page.keyboard.press("Home")
    page.mouse.move(box["x"] + 8, box["y"] + 8)
    page.wait_for_function("text => document.getElementById('tip').textContent === text", arg=by_keyboard)
    page.mouse.click(box["x"] + 8, box["y"] + 8)
    assert report.settled().page.input_value("#tensor") == MIDDLE


def test_the_view_outlasts_a_change_of_run_and_travels_in_the_address(report, seeds):
    page = report.open(seeds).choose(tensor=MIDDLE, step=1, depth=4, run="b").press("irreps", "Table").page
    assert (page.input_value("#tensor"), page.text_content("#step-shown")) == (MIDDLE, "3")
    before = report.press("irreps", "Change").page.inner_text("main")
    page.wait_for_url(re.compile("irreps.order"))
    page.reload()
    assert report.settled().page.inner_text("main") == before
    page.goto(f"{report.path.as_uri()}#run=gone&tensor=%&depth=0&step=x&from=3&to=1")
    page.reload()
    assert (report.settled().page.input_value("#run"), page.text_content("#step-shown")) == ("a", "3")


def test_every_chart_exports_with_its_title_and_legend_and_names_stay_text(report):
    report.page.emulate_media(color_scheme="dark")
    page = report.open({AWKWARD: record_run(layer=AWKWARD).history}).page
    assert report.table("figures")[0]["Run"] == AWKWARD
    assert report.csv("rank")[0]["Run"] == f"'{AWKWARD}"
    assert report.texts("#rank .legendtext") == [AWKWARD, "chance"]
    assert (page.title(), page.locator("img").count()) == ("gbias report", 0)
    panels = page.eval_on_selector_all("section:has(.main-svg)", "nodes => nodes.map(node => node.id)")
    assert len(panels) == 10
    for panel in panels:
        texts = list(ElementTree.parse(report.download(panel, "SVG")).getroot().itertext())
        title, *key = report.texts(f"#{panel} :is(h2, .legendtext, .annotation-text)")
        assert key
        assert {title, *key} <= set(texts)
    pixels = image.imread(report.download("steps", "PNG"), format="png")
    assert (pixels.shape[1], pixels[0, 0].tolist()) == (2160, [1, 1, 1, 1])
    assert pixels[..., 0].mean() < 0.9


@pytest.mark.parametrize(("fault", "reason"), [(0.0, "zero gradient"), (float("nan"), "non-finite")])
def test_a_dead_step_is_a_gap_with_its_reason(report, fault, reason):
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 1))
    weight = model[1].weight.data
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gbias.GbiasWarning)
        with gbias.attach(model, "S3", every=1, watch={"0.bias": "S3"}) as probe:
            for step in range(6):
                model[1].weight.data = weight * (fault if step == 2 else 1)
                model(torch.randn(3, 6))
    report.open(probe).choose(step=2)
    is_gap = [step == 2 for step in range(6)]
    assert [value is None for value in report.drawn("rank")[1]["y"]] == is_gap
    assert all([value is None for value in line] == is_gap for line in report.drawn("steps")[0]["z"])
    assert not report.page.is_visible("#values .chart")
    for panel in ("rank", "norm", "steps", "values", "irreps", "figures"):
        assert re.search(f"at step 2: {reason}", report.texts(f"#{panel} .gap")[0])


def test_a_missing_tensor_gets_a_note(report, seeds):
    *earlier, last = seeds["a"][0]
    runs = {"cut": [*earlier, replace(last, layers={})], "bare": record_run(layers=None, activations=False)}
    report.open(runs).choose(tensor=MIDDLE)
    assert report.texts("#rank .gap") == [
        f"cut has no figures for {MIDDLE} at step 6: the record lacks this tensor.",
        f"bare has no figures for {MIDDLE}: this run does not measure it.",
    ]
    assert report.choose(run="bare").page.input_value("#tensor") == MIDDLE
    assert "does not measure it" in report.page.text_content("#steps .gap")


@pytest.mark.parametrize(
    ("options", "verdict"), [({}, "theorem covers this"), ({"relu": True}, "assumes: linear")]
)
def test_one_record_of_a_g_cnn_says_whether_the_theorem_covers_it(report, tmp_path, options, verdict):
    model = gbias.linear.GCNN("S4", **options)
    with gbias.attach(model, path=tmp_path / "run") as probe:
        model(torch.randn(2, 24))
    report.open({"file": tmp_path / "run", "probe": probe, "history": probe.history})
    (said,) = report.texts("#theorem p")
    assert said.startswith("file (GCNN), probe (GCNN), history (GCNN): ")
    assert verdict in said
    assert report.page.locator("#rank .point:visible").count() >= 3


@pytest.mark.parametrize("width", [390, 1280])
def test_many_layers_and_long_labels_stay_distinct_and_legible(report, width):
    group = gbias.groups.from_name("S5 x S4")
    model = nn.Sequential()
    for n in range(60):
        model.add_module(f"a_block_with_a_long_name_{n}_and_a_long_ending_as_well", nn.Softsign())
    layers = [name for name, _ in model.named_children()]
    model.append(nn.Linear(group.order, 1))
    with gbias.attach(model, group, every=1, layers=layers) as probe:
        for _ in range(2):
            model(torch.randn(2, group.order))
    report.page.set_viewport_size({"width": width, "height": 800})
    page = report.open(probe, "rows=all").page
    for ticks, count in (
        ("#layers .ytick", 61),
        ("#rank-changes .ytick", 61),
        ("#steps .ytick", 35),
        ("#values .xtick", 20),
    ):
        assert len(set(report.texts(f"{ticks} text"))) == count
    assert "_37_" in report.texts("#layers .ytick text")[38]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    sizes = page.eval_on_selector_all(".chart text", "nodes => nodes.map(n => getComputedStyle(n).fontSize)")
    assert set(sizes) == {"12px"}
    cut_off = """nodes => nodes.filter(node => {
        const own = node.getBoundingClientRect(), chart = node.closest('.chart').getBoundingClientRect();
        const beyond = Math.max(chart.left - own.left, own.right - chart.right, own.bottom - chart.bottom);
        return own.width && beyond > 1;
    }).map(node => node.textContent)"""
    assert page.eval_on_selector_all(".chart text", cut_off) == []
    lines = "nodes => nodes.map(node => node.getClientRects().length)"
    assert max(page.eval_on_selector_all("td:not(.text) span", lines)) == 1


def assert_shows(report, name, survey, keep):
    cut, rows = survey.cut(keep / 100), [row for row in report.csv("cut") if row["Run"] == name]
    assert [(row["Layer"], row["Copies kept"], int(row["Kept"])) for row in rows] == [
        (layer, str(kept) if kept.channels else "no copy", kept.channels) for layer, kept in cut.layers.items()
    ]
    rows = [row for row in report.csv("cut-errors") if row["Run"] == name]
    expected = [survey.cut(percent / 100).error for percent in range(0, 101, 5)]
    assert f"keep={keep / 100:g}" in report.texts("#lead strong")[-1]
    assert numbers(rows[::5], "Predicted error") == pytest.approx(expected, rel=1e-12)


def test_a_runs_surveys_and_their_cuts_are_the_librarys(report):
    runs = [record_run(survey={"first": "p4m", "middle": "p4m"}).history for _ in range(2)]
    runs[1] = [replace(runs[1][0], survey=None), *runs[1][1:]]
    report.open({"a": runs}, "step=3&keep=75&layer=middle")
    assert_shows(report, "a: seed 2", runs[1][1].survey, 75)
    layers, rows = [run[1].survey.layers["middle"] for run in runs], report.csv("balanced")
    for kind, tolerance in (("balanced", 0), ("activations", 1e-6), ("gradients", 1e-6)):
        expected = torch.cat([values for layer in layers for values in getattr(layer, kind).values()])
        assert numbers(rows, kind.title()) == pytest.approx(expected.tolist(), rel=tolerance)
    row = report.csv("survey-ranks")[0]
    assert [float(row["Band from"]), float(row["Band to"])] == sorted(one.effective_rank for one in layers)
    assert report.texts("#survey-steps .gap")[0].startswith("a: seed 2 has no survey at step 0")
    report.page.focus("#cut-errors .chart")
    for key in ("Home", "PageDown", "Enter"):
        report.page.keyboard.press(key)
    report.page.wait_for_url(re.compile("keep=10"))
    assert "keep=0.1" in "".join(ElementTree.parse(report.download("cut", "SVG")).getroot().itertext())


def test_saved_surveys_are_cut_by_real_irreps_and_in_their_frameworks_words(report, tmp_path):
    model = nn.Sequential(o3.Linear("4x0e + 4x1o", "3x1o + 4x0e"), nn.Linear(13, 9), nn.Tanh(), nn.Linear(9, 1))
    surveys = {name: surveyed(name)[-1] for name in ("C5", "Q8")}
    surveys["e3nn"] = gbias.survey(model, torch.randn(40, 16), layers="0")
    surveys["e3nn"].save(tmp_path / "e3nn.gbias")
    report.open(surveys | {"e3nn": tmp_path / "e3nn.gbias"}).choose(keep=65)
    for name, survey in surveys.items():
        assert_shows(report.choose(run=name), name, survey, 65)
        assert report.texts("#lead strong")[0].startswith(f"In {name}, a cut with keep=0.65")
    assert not report.page.is_visible("#step")


def test_orbits_controls_and_marks_stand_beside_the_figures(report):
    run = record_run(steps=4, orbits=["middle"], control=True, check=True, activations=False).history
    orbit = run[1].orbits["middle"]
    report.open({"a": run}, f"tensor={orbit.subject}")
    expected = [one.orbits["middle"] for one in (*run, *(record.control for record in run))]
    assert numbers(report.csv("rank"), "Effective rank") == pytest.approx(
        [one.effective_rank.median().item() for one in expected], rel=1e-12
    )
    assert run[1].control._control_kind in report.page.text_content("#lead")
    marks = {row["Tensor"]: row["Marks"] for row in report.csv("layer-ranks")}
    assert marks == {"local linearizations": "", MIDDLE: "assumed, not equivariant", orbit.subject: ""}
    assert report.choose(tensor=MIDDLE).texts("#steps .marks") == [f"Marked “{marks[MIDDLE]}” in a: {MIDDLE}."]
