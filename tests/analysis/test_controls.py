import copy
import pickle
import sqlite3
from contextlib import closing

import pytest
import torch
from e3nn import o3
from matplotlib.figure import Figure
from torch import nn

import gbias
from gbias.cli import main
from tests.cases import Lambda
from tests.reference import assert_close
from tests.runs.cases import assert_same_records, convolutional, record_run

X = torch.randn(6, 1, 6, 6, generator=torch.Generator().manual_seed(0))


def by_hand(model, seed=0):
    twin, generator = copy.deepcopy(model).train(), torch.Generator().manual_seed(seed)
    for weight in twin.parameters():
        weight.data = weight.data.flatten()[torch.randperm(weight.numel(), generator=generator)].view_as(weight)
    return twin


def assert_same_figures(result, expected):
    for (*_, one), (*_, other) in zip(
        [(result,), *result._parts()], [(expected,), *expected._parts()], strict=True
    ):
        assert_close(one.norm, other.norm, 1e-5)
        assert_close(one.real_norm, other.real_norm, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("control", [True, 0, 7, "twin"])
def test_the_control_and_the_data_are_what_a_user_would_measure_by_hand(control, in_batches):
    model, options = convolutional(), {"layers": "middle", "activations": True, "watch": {"3.weight": "C72"}}
    other = convolutional() if control == "twin" else by_hand(model, 0 if control is True else control)
    inputs = iter(X.split(4)) if in_batches else X
    result = gbias.analyze(model, inputs, "p4m", control=other if control == "twin" else control, **options)
    plain = gbias.analyze(model, X, "p4m", **options)
    assert plain.control is plain.data is None
    assert_same_figures(result, plain)
    assert_same_figures(result.control, gbias.analyze(other, X, "p4m", **options))
    assert torch.equal(result.layers["middle"].control.norm, result.control.layers["middle"].norm)
    assert_close(result.data.norm, gbias.spectrum(X, "p4m").norm(1), 1e-5)
    assert_close(result.data.layers["middle"].norm, gbias.spectrum(model[:2](X), "p4m").norm(1), 1e-5)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_batch_norm_forgets_its_channels_and_the_model_is_left_alone():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(64, 1))
    for tensor in model[1].state_dict().values():
        tensor.copy_(1 + torch.rand(tensor.shape))
    state, stream, expected = copy.deepcopy(model.state_dict()), torch.get_rng_state(), by_hand(model)
    result = gbias.analyze(model, X, "p4m", control=True)
    assert all(
        map(torch.equal, [*state.values(), stream], [*model.state_dict().values(), torch.get_rng_state()])
    )
    gain = (model[1].weight.square().mean() / (model[1].running_var.mean() + 1e-5)).sqrt().item()
    expected[1] = Lambda(lambda h: gain * h)
    assert_close(result.control.norm, gbias.analyze(expected, X, "p4m").norm, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("is_training", [True, False])
def test_escnn_computes_with_the_shuffled_weights_and_stays_equivariant(is_training):
    from escnn import gspaces
    from escnn import nn as enn

    plane = gspaces.rot2dOnR2(4)
    image, hidden = plane.type(plane.trivial_repr), plane.type(*3 * [plane.regular_repr])
    layers = enn.R2Conv(image, hidden, 3), enn.ELU(hidden), enn.R2Conv(hidden, image, 3)
    model, options = enn.SequentialModule(*layers), {"output": lambda y: y.tensor.sum((1, 2, 3))}
    expected = gbias.analyze(by_hand(model), X, **options)
    control = gbias.analyze(model.train(is_training), X, control=True, **options).control
    turned = gbias.analyze(model, X.rot90(1, (2, 3)), control=True, **options).control
    assert_close(control.linearization, expected.linearization, 1e-5)
    assert_close(turned.linearization, control.linearization.rot90(1, (2, 3)), 1e-4)


def test_e3nn_takes_a_control():
    model, x = o3.TensorSquare("4x0e + 4x1o", "1x0e"), torch.randn(5, 16)
    result = gbias.analyze(model, x, control=True)
    assert_same_figures(result.control, gbias.analyze(by_hand(model), x))
    assert_close(result.data.norm, gbias.spectrum(x, model.irreps_in).norm(result.p), 1e-5)


def test_the_table_has_both_beside_chance():
    result = gbias.analyze(convolutional(), X, "p4m", layers="middle", control=True)
    rows = {line.split()[0]: line.split() for line in str(result).splitlines() if line}
    assert rows["median"][-3:] == rows["leading"][-3:] == rows["layers"][4:7] == ["chance", "data", "control"]
    for cells, part in ((rows["effective"][-2:], result), (rows["middle"][4:6], result.layers["middle"])):
        assert cells == [f"{each.summary().median:.3g}" for each in (part.data, part.control)]
    assert gbias.analyze(convolutional(), X, "p4m", output="all", control=True).data is None


def test_a_dead_control_warns_and_leaves_the_result():
    twin = convolutional()
    nn.init.zeros_(twin[3].weight)
    with pytest.warns(gbias.GbiasWarning, match="In the control, some figures are NaN"):
        result = gbias.analyze(convolutional(), X, "p4m", control=twin)
    assert (result.summary().count, result.control.summary().left_out) == (6, 6)
    assert "nan" in str(result)


def test_what_is_no_control_is_refused():
    model = convolutional()
    for given, control, options, message in [
        (model, "shuffled", {}, "True or a seed"),
        (model, nn.Linear, {}, "True or a seed"),
        (model, -1, {}, "control"),
        (model, X, {}, "True or a seed"),
        (model, model, {}, "of its own"),
        (model, lambda x: model(x), {}, "of its own"),
        (model, convolutional, {}, "of its own"),
        (model, convolutional().double(), {}, "The control failed"),
        (nn.utils.parametrizations.spectral_norm(nn.Linear(6, 1)), True, {}, "spectral norm"),
        (model, convolutional().append(nn.Linear(2, 2)), {}, "at depth 2, and the control .* at depth 3"),
        (model, True, {"watch": {"w": (model[3].weight.T, "C72")}}, "function of the model"),
        (Lambda(torch.sin), True, {"depth": 2}, "no weights"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            gbias.analyze(given, X, "p4m", control=control, **options)


def test_a_probe_of_orbits_alone_has_a_control():
    model, twin, x = convolutional(), convolutional(), torch.randn(3, 1, 6, 6)
    with gbias.attach(model, gbias.spaces.image("D4"), orbits=True, wrt=False, control=twin) as probe:
        model(x)
    expected = gbias.orbit_spectrum(twin, x, gbias.spaces.image("D4"))
    assert_close(probe.history[0].control.spectrum.norm(1), expected.norm(1), 1e-6)
    assert "control" in str(probe.history[0])


def version_of(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_a_run_keeps_its_controls_in_format_2_and_trains_as_without(tmp_path):
    path, scalars, probes = tmp_path / "run.gbias", [], []
    for control, version in ((False, 1), (True, 2)):
        torch.manual_seed(0)
        probes.append(record_run(path, 6, control=control, resume=True, log=scalars.append))
        assert version_of(path) == version
    for plain, controlled in zip(*(probe.history for probe in probes), strict=True):
        assert torch.equal(plain.norm, controlled.norm)
    run, last = gbias.load(path), probes[1].history[-1]
    assert_same_records(run, probes[0].history + probes[1].history)
    assert_same_records([run[-1].control, run[-1].data], [last.control, last.data])
    assert (
        scalars[-1]["gbias/layers/middle/control_effective_rank"]
        == last.layers["middle"].control.summary().median
    )
    frame = run.to_frame().query("section == 'model'")
    assert frame.control_effective_rank.isna().sum() == 10
    assert frame.control_effective_rank.tolist()[-5:] == last.control.effective_rank.tolist()


def test_compare_and_the_plots_take_the_controls(tmp_path, capsys):
    paths = [str(tmp_path / f"{seed}.gbias") for seed in range(3)]
    seeds = [record_run(path, control=True, inputs=X).history for path in paths]
    last = [seed[-1].layers["middle"] for seed in seeds]
    means = {
        role: sum(getattr(part, role).summary().median for part in last) / 3 for role in ("data", "control")
    }
    found = gbias.compare(paths, layer="middle")
    assert found.second == pytest.approx(means["control"])
    assert gbias.compare(last, [part.data for part in last]).second == pytest.approx(means["data"])
    assert main(["compare", *paths, "--control", "--layer", "middle"]) == 0
    assert capsys.readouterr().out.strip() == repr(found)
    with pytest.raises(ValueError, match="control=True"):
        gbias.compare(record_run())
    with pytest.raises(ValueError, match="figure='norm'"):
        gbias.compare(paths, "norm")
    by_step, by_irrep = Figure().subplots(2)
    gbias.report.plot_training({"seeds": paths}, layer="middle", ax=by_step)
    assert [text.get_text() for text in by_step.get_legend().get_texts()][1:] == ["chance", *means]
    assert [line.get_ydata()[-1] for line in by_step.lines[2:]] == pytest.approx(list(means.values()))
    drawn = gbias.report.plot_singular_values(last[0], ax=by_irrep).lines[2]
    spectrum = last[0].control.spectrum
    relative = (values[:, :1] / spectrum.norm(2)[:, None] for values in spectrum.singular_values.values())
    assert "control" in drawn.get_label()
    assert drawn.get_ydata() == pytest.approx(
        [v.square().mean().sqrt().item() for v in relative if v.any()], rel=1e-4
    )
