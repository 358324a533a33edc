import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from scipy import stats
from torch import nn

import gbias
from gbias.cli import main
from tests.cases import Lambda, mlp
from tests.reference import assert_close
from tests.runs.cases import AWKWARD, record_run

SQUARES = Lambda(lambda x: x.square().sum(1) / 2)


def analysis_of(gradients, space="D4", depth=3, **options):
    """The gradient of half the squared norm is the input."""
    return gbias.analyze(SQUARES, gradients, space, depth, **options)


def batches(gradients):
    """An analysis for each (samples, 8) of `gradients`, cut from one, which is far quicker."""
    whole, size = analysis_of(gradients.flatten(0, 1)), gradients.shape[1]
    columns = [getattr(whole.spectrum, name).split(size) for name in ("_shares", "_scale", "floor")]
    parts = (replace(whole.spectrum, _shares=a, _scale=b, floor=c) for a, b, c in zip(*columns, strict=True))
    return [replace(whole, spectrum=part) for part in parts]


def draw(trials, seeds, samples, own, seed_effect):
    """Both sides' seeds follow one law. `own` is the part of a sample that is not common to all of them."""
    common, count = torch.randn(trials, 1, samples, 8), sum(seeds)
    noise = math.sqrt(1 - own**2) * common + own * torch.randn(trials, count, samples, 8)
    results = batches((noise + seed_effect * (2 + torch.randn(trials, count, 1, 1))).flatten(0, 1))
    return [
        (results[n : n + seeds[0]], results[n + seeds[0] : n + count]) for n in range(0, len(results), count)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "samples", "own", "seed_effect", "paired"),
    [
        ((3, 3), 16, 1, 0.3, None),
        ((3, 3), 16, 1, 0.3, True),
        ((2, 5), 16, 1, 0.3, None),
        ((1, 3), 16, 1, 0.3, None),
        ((1, 1), 32, 0.1, 0, None),
        ((1, 1), 32, 1, 0, None),
        ((1, 1), 32, 1, 0, False),
    ],
    ids=["seeds", "paired seeds", "uneven seeds", "a lone seed", "same samples", "other samples", "unpaired"],
)
def test_with_no_true_difference_the_interval_holds_zero_95_times_in_100(
    seeds, samples, own, seed_effect, paired
):
    over = "samples" if seeds == (1, 1) else "seeds"
    trials = draw(600, seeds, samples, own, seed_effect)
    intervals = [gbias.compare(*sides, paired=paired, over=over).interval for sides in trials]
    assert 0.93 <= np.mean([low <= 0 <= high for low, high in intervals]) <= 0.98


def test_seeds_give_the_t_intervals_of_their_medians():
    first, second = draw(1, (3, 3), 15, 1, 0.3)[0]
    a, b = ([np.median(each.effective_rank) for each in side] for side in (first, second))
    for found, expected in (
        (gbias.compare(first, second), stats.ttest_ind(a, b, equal_var=False)),
        (gbias.compare(first, second, paired=True), stats.ttest_rel(a, b)),
        (gbias.compare(first[0], second), stats.ttest_ind(a[:1], b)),
    ):
        assert found.interval == pytest.approx(tuple(expected.confidence_interval()))
        assert "unknown" not in str(found)
    assert gbias.compare(first, second).difference == pytest.approx(np.mean(a) - np.mean(b))


def test_one_seed_a_side_gives_the_usual_medians_and_no_interval():
    first, second = draw(1, (1, 1), 16, 1, 0.3)[0]
    for paired in (None, True):
        found = gbias.compare(first, second, paired=paired)
        assert [found.first, found.second] == [np.median(side[0].effective_rank) for side in (first, second)]
        assert (found.difference, found.interval) == (found.first - found.second, None)
        assert "no interval" in str(found)


def test_repeated_seeds_count_once_and_no_spread_gives_no_interval():
    (a, b, c), (d, e, f) = draw(1, (3, 3), 15, 1, 0.3)[0]
    assert gbias.compare([a, a, b], [d, e]).interval == gbias.compare([a, b], [d, e]).interval
    assert gbias.compare([a, a], [d, d]).interval is None
    assert gbias.compare([a, b, c], [a, b, c], paired=True).interval is None
    assert gbias.compare([a, b, c], [d, e, f], "rank").interval is None
    from_one_start = stats.ttest_1samp([each.summary().median - d.summary().median for each in (a, b, c)], 0)
    found = gbias.compare([a, b, c], [d, d, d], paired=True)
    assert found.interval == pytest.approx(tuple(from_one_start.confidence_interval()))


def test_runs_are_compared_at_the_last_step_that_all_share(seeds):
    a, b, c, d = (gbias.Run(probe.history) for probe in seeds[1])
    found, expected = gbias.compare([a, b], [c, d[:2]]), gbias.compare([a, b], [c, d], step=3)
    assert (found.difference, found.interval) == (expected.difference, expected.interval)
    assert "Step 3 is the last that all runs share" in str(found)
    assert gbias.compare(a, b[0]).difference == gbias.compare(a, b, step=(6, 0)).difference
    went_back = gbias.Run([*a, b[1]])
    assert gbias.compare(went_back, c).difference == gbias.compare(b, c, step=3).difference
    with pytest.raises(ValueError, match=r"share no step.*step=\(first, second\)"):
        gbias.compare(a[:1], b[1:])


@pytest.mark.parametrize("samples", [1, 2, 5, 6])
def test_tables_summaries_and_pandas_have_one_median(samples):
    with gbias.attach(SQUARES, "D4", 3) as probe:
        record = probe.record(torch.randn(samples, 8) * 10.0 ** torch.arange(samples)[:, None])
    frame, printed = gbias.Run([record]).to_frame(), " ".join(str(record).split())
    for figure in ("norm", "log_norm", "effective_rank"):
        assert record.summary(figure).median == pytest.approx(frame[figure].median(), rel=1e-12)
    shown = printed.partition("norm, p = 0.667 ")[2].split()[0]
    assert float(shown.replace(",", "")) == pytest.approx(frame.norm.median(), rel=5e-3)


def test_on_request_one_seed_pairs_its_samples_finds_a_small_shift_and_says_what_is_unknown():
    x, over_samples = torch.randn(200, 8) + 1, partial(gbias.compare, over="samples")
    first, second = analysis_of(x), analysis_of(x + 0.1)
    state = torch.get_rng_state(), np.random.get_state()[1].copy()
    paired, apart = over_samples(first, second), over_samples(first, second, paired=False)
    assert apart.interval[0] < 0 < paired.interval[0]
    assert paired.first == pytest.approx(stats.mstats.hdmedian(first.effective_rank.numpy()))
    assert "spread between seeds is unknown" in str(paired)
    assert paired == over_samples([first], (second,))
    assert torch.equal(state[0], torch.get_rng_state())
    assert np.array_equal(state[1], np.random.get_state()[1])
    assert over_samples(first, first).interval is None
    assert over_samples(first, analysis_of(x[:1])).interval is None


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    torch.manual_seed(0)
    paths = [tmp_path_factory.mktemp("seeds") / "run.gbias" for _ in range(4)]
    return paths, [record_run(path, layer=AWKWARD) for path in paths]


def test_every_form_of_a_side_gives_the_same(seeds):
    paths, probes = seeds
    histories = [probe.history for probe in probes]
    forms = (
        paths,
        [*map(str, paths)],
        [*map(gbias.load, paths)],
        probes,
        histories,
        [h[-1] for h in histories],
    )
    assert len({gbias.compare(form[:2], form[2:]) for form in forms}) == 1
    assert len({gbias.compare(form[0], form[1]) for form in forms}) == 1


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ({"figure": "Effective rank p1"}, lambda r: r.spectrum.norm(1) ** 2 / r.spectrum.norm(2) ** 2),
        ({"figure": "log_norm", "depth": 7}, lambda r: r.spectrum.norm(2 / 7).log()),
        ({"figure": "real_norm"}, lambda r: r.real_norm),
        ({"figure": "rank"}, lambda r: r.spectrum.rank()),
        ({"layer": AWKWARD}, lambda r: r.layers[AWKWARD].effective_rank),
        ({"layer": f"activations/{AWKWARD}", "figure": "norm"}, lambda r: r.activations[AWKWARD].norm),
        ({"irrep": 3}, lambda r: r.spectrum.energy()[:, 3]),
    ],
)
def test_any_figure_layer_step_and_irrep(seeds, options, read):
    probes = seeds[1]
    if "irrep" in options:
        options = {"irrep": f" {probes[0].history[0].group.irreps[3].label.upper()}"}
    found = gbias.compare(probes, probes, step=(3, 0), **options)
    expected = [np.mean([np.median(read(probe.history[index])) for probe in probes]) for index in (1, 0)]
    assert [found.first, found.second] == pytest.approx(expected)
    assert "<img" not in found._repr_html_()


def test_a_norm_whose_square_overflows_has_an_interval():
    first, second, third = (analysis_of(torch.randn(9, 8), depth=400) for _ in range(3))
    for found in (
        gbias.compare(first, second, "norm", over="samples"),
        gbias.compare([first, third], [second, third], "norm"),
    ):
        assert 1e160 < found.interval[1] - found.interval[0] < math.inf


def test_what_cannot_be_compared_is_refused_in_words(seeds):
    x, history = torch.randn(4, 8), seeds[1][0].history
    one, deeper = analysis_of(x), analysis_of(x, depth=5)
    layered = gbias.analyze(nn.Sequential(nn.Linear(8, 8), mlp()), x, "D4", 3, layers="0")
    for sides, options, message in (
        ((one, analysis_of(x, "Q8")), {}, "their group, D4 .* and Q8"),
        (([one, deeper], one), {}, "their depth, 3 and 5. Pass depth="),
        ((one, layered.layers["0"]), {}, "their subject"),
        ((layered, one), {"layer": "0"}, "No layer '0'"),
        ((one, one), {"irrep": "Z"}, "no irrep 'Z'"),
        ((one, one), {"irrep": "A1", "figure": "norm"}, "irrep= goes with"),
        ((one, one), {"figure": "real_norm", "depth": 9}, "kept only"),
        ((one, []), {}, "empty"),
        ((one, x), {}, "received Tensor"),
        ((history, history), {"step": 4}, "nearest is of step 3"),
        ((history, history[::-1]), {}, "one run or several seeds"),
        (([one, one], one), {"paired": True}, "as many seeds"),
        ((seeds[1], seeds[1]), {"over": "samples"}, "one seed a side"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            gbias.compare(*sides, **options)
    for options in ({"depth": 4}, {"figure": "effective_rank_p1"}):
        assert gbias.compare(one, deeper, **options).difference == 0
    assert "outputs differ" in str(gbias.compare(one, layered))


def test_skipped_samples_are_left_out_and_counted():
    x, y = torch.randn(2, 21, 8)
    with pytest.warns(gbias.GbiasWarning, match="NaN"):
        holed = analysis_of(torch.cat([0 * x[:2], x]))
    summary, expected = holed.summary("norm"), np.quantile(analysis_of(x).norm, [0.5, 0.1, 0.9])
    assert (summary.count, summary.left_out) == (21, 2)
    assert [summary.median, summary.low, summary.high] == pytest.approx(expected)
    found = gbias.compare(holed, analysis_of(torch.cat([y[:2], y])), over="samples")
    assert found.interval == pytest.approx(
        gbias.compare(analysis_of(x), analysis_of(y), over="samples").interval
    )
    assert "left out: 2 of the first, 0 of the second" in str(found)


def test_the_effective_rank_at_one_is_in_tables_exports_and_logs():
    logged = []
    (record,) = record_run(steps=1, depth=50, log=logged.append).history
    row = gbias.Run([record]).to_frame().query("section == 'layers'").median(numeric_only=True)
    layer = record.layers["middle"].spectrum
    for name, spectrum in (("effective_rank_p1", layer), ("chance_effective_rank_p1", layer.chance)):
        expected = np.median((spectrum.norm(1) / spectrum.norm(2)).square())
        assert row[name] == pytest.approx(expected)
        assert logged[0][f"gbias/layers/middle/{name}"] == pytest.approx(expected)
        assert f"<td>{expected:.3g}</td>" in record._repr_html_()
    assert f"p = 1</td><td>{record.summary('effective_rank_p1').median:.3g}</td>" in record._repr_html_()


def test_seeds_are_drawn_as_their_mean_in_their_range(seeds):
    histories = [probe.history for probe in seeds[1]]
    runs = {"four": [histories[0][:2], *seeds[0][1:]], "one": histories[0]}
    ax = gbias.report.plot_training(runs, "effective_rank_p1", ax=Figure().subplots())
    medians = np.array([[r.spectrum.effective_rank(1).median() for r in history[:2]] for history in histories])
    assert_close(ax.lines[0].get_ydata(), medians.mean(0))
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*medians.min(0), *medians.max(0)}
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["four (4 seeds)", "one", "chance"]
    with pytest.raises(ValueError, match="their depth"):
        gbias.report.plot_training({"mixed": [histories[0], record_run(depth=5)]}, ax=ax)


def test_the_command_prints_the_comparison(seeds, capsys):
    a, b, c, d = map(str, seeds[0])
    for words, expected in (
        ([a, b, "--figure", "norm", "--step", "3"], gbias.compare(a, b, "norm", step=3)),
        ([a, b, "--over", "samples"], gbias.compare(a, b, over="samples")),
        (
            [a, b, "--against", c, d, "--step=6", "--step=0", "--paired"],
            gbias.compare([a, b], [c, d], step=(6, 0), paired=True),
        ),
    ):
        assert main(["compare", *words]) == 0
        assert capsys.readouterr().out == f"{expected}\n"
    assert main(["compare", a, b, c]) == 1
    assert "--against" in capsys.readouterr().err
