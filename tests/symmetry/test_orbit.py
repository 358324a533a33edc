import contextlib
import math
import sqlite3

import pytest
import torch
from e3nn import o3
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader

import gbias
from gbias import groups, orbit_spectrum, spaces
from tests.reference import POINT_ORBITS, all_values, assert_close, assert_same_training, with_shifts
from tests.tn.cases import DOUBLE, randn

S4 = groups.symmetric(4)
PERMUTATIONS = torch.eye(4, **DOUBLE)[torch.tensor(S4.elements)].mT


def scrambler(size, dtype=torch.float64):
    return torch.linalg.qr(randn(size, size)).Q.to(dtype)


def mlp(inputs, dtype=torch.float64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 70), nn.Tanh(), nn.Linear(70, 2)).to(dtype)


def assert_same_values(actual, expected, tolerance):
    """An irrep or a value that a layout lacks is zero along the orbit."""
    assert expected.singular_values.keys() <= actual.singular_values.keys()
    for label, values in actual.singular_values.items():
        known = expected.singular_values.get(label, values[:, :0])
        padded = nn.functional.pad(known, (0, values.shape[1] - known.shape[1]))
        assert ((values - padded).abs() <= tolerance * expected.norm(2)[:, None]).all()
    assert actual.rank().equal(expected.rank())


def gram_values(model, orbit_of, x):
    """Entry (a, b) is the mean over u of ⟨h(u·a·x), h(u·b·x)⟩."""
    rows = torch.stack([model(orbit_of(moved)).flatten() for moved in orbit_of(x)]).detach()
    return torch.linalg.eigvalsh(rows @ rows.T / len(rows)).flip(0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-12)])
@pytest.mark.parametrize("copies", [1, 3])
def test_a_scrambled_layer_of_a_finite_group_has_its_declared_spectrum(dtype, tolerance, copies):
    x, mix = randn(3, copies, 4).to(dtype), scrambler(16 * copies, dtype)

    def pairs(x):
        return (x[..., None] * x[..., None, :].cos()).flatten(2)

    declared = spaces.from_matrices(
        S4, torch.stack([each.contiguous().kron(each.contiguous()) for each in PERMUTATIONS])
    )
    for space in (spaces.from_matrices(S4, PERMUTATIONS), spaces.sets()):
        actual = orbit_spectrum(lambda x: pairs(x).flatten(1) @ mix, x, space)
        assert_same_values(actual, gbias.spectrum(pairs(x), declared), tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_scrambled_layer_of_o3_has_its_declared_spectrum_on_a_grid_of_150_points(dtype):
    layer = o3.TensorSquare("3x1o", "2x0e + 2x1e + 3x2e").to(dtype)
    x, mix = randn(3, 9).to(dtype), scrambler(26, dtype)

    def features(x):
        return torch.cat([layer(x), x[:, :3]], dim=1)

    actual = orbit_spectrum(lambda x: features(x) @ mix, x, "3x1o", max_degree=2, floor=1e-6)
    assert_same_values(actual, gbias.spectrum(features(x), "2x0e + 2x1e + 3x2e + 1o"), 1e-6)
    assert "takes 154 passes" in repr(actual)
    assert actual.beyond_band.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "space",
    [
        *(spaces.point_cloud(name) for name in ("SO(2)", "O(2)", "SO(3)")),
        spaces.regular(groups.su2(2)),
        spaces.regular(groups.quaternion()),
        spaces.regular(groups.cyclic(5)),
        spaces.sphere(2),
        spaces.tokens("D4", prefix=1).bind((1, 5, 2)),
        spaces.image("p4m").bind((1, 3, 3)),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_the_identity_has_the_spectrum_of_the_input(space, dtype):
    x = torch.randn(2, 2, *space.shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    x = space.merge(space.split(x), x)
    weights = 1 if space._weights is None else torch.from_numpy(space._weights.array).sqrt()
    assert_same_values(
        orbit_spectrum(lambda x: x * weights, x, space, max_degree=2), gbias.spectrum(x, space), 1e-11
    )


@pytest.mark.parametrize(("name", "group"), [("D4", "p4m"), ("C4", "p4"), ("p4m", "p4m")])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-12)])
def test_any_model_has_the_eigenvalues_of_the_dense_gram_matrix(name, group, dtype, tolerance):
    def orbit_of(x):
        turned = torch.stack(POINT_ORBITS[group](x))
        return with_shifts(turned) if name == group else turned

    model, x = mlp(9, dtype), randn(2, 3, 3).to(dtype)
    spectra = orbit_spectrum(model, x, spaces.image(name), layers=["2", ""])
    for spectrum, part in zip(spectra.values(), (mlp(9)[:3], mlp(9)), strict=True):
        assert_close(all_values(spectrum, 1) ** 2, gram_values(part, orbit_of, x[1].double()), tolerance)
        h = part(orbit_of(x[1].double()))
        assert_close(1 - spectrum.energy()[1, 0], h.var(0, False).sum() / h.square().mean(0).sum(), 1e-5)


def test_on_so3_any_polynomial_has_the_values_of_the_icosahedral_gram_matrix():
    """That group integrates the products of polynomials of degree 2 exactly."""
    from scipy.spatial.transform import Rotation

    turns, weights = torch.from_numpy(Rotation.create_group("I").as_matrix()), randn(12, 5)

    def model(x):
        return (x.flatten(1) @ weights).square() + x[:, 0, :1]

    x = randn(1, 4, 3)
    actual = all_values(orbit_spectrum(model, x, spaces.point_cloud("SO(3)"), max_degree=2)) ** 2
    assert_close(actual, gram_values(model, lambda x: x @ turns.mT, x[0])[:35] / 60, 1e-12)


@pytest.mark.parametrize(
    ("group", "power"), [("SO(2)", 3), ("SO(2)", 4), ("O(2)", 5), ("SO(3)", 3), ("O(3)", 4)]
)
def test_energy_beyond_the_band_warns(group, power):
    def harmonic(x):
        return torch.view_as_real(torch.complex(x[:, 0], x[:, 1]) ** power)

    x, space = randn(3, int(group[-2])), spaces.point_cloud(group)
    with pytest.warns(gbias.GbiasWarning, match="beyond the band.*Raise max_degree"):
        assert (orbit_spectrum(harmonic, x, space, max_degree=2).beyond_band > 0.1).all()
    assert not orbit_spectrum(harmonic, x, space, max_degree=power).beyond_band.any()


class Crystal(nn.Module):
    """Its edges are equivariant only if the cell turns with the atoms."""

    def __init__(self):
        super().__init__()
        self.nodes, self.edges = nn.Identity(), nn.Identity()

    def forward(self, data):
        (first, second), pos = data["edge_index"], data["pos"].requires_grad_()
        shifts = data.get("shifts")
        if "cell" in data:
            shifts = torch.einsum(
                "ei,eij->ej", data["unit_shifts"], data["cell"].view(-1, 3, 3)[data["batch"][first]]
            )
        lengths = self.edges(pos[second] - pos[first] + shifts).norm(dim=1)
        energy = pos.new_zeros(2).index_add(0, data["batch"][first], lengths.sin())
        return {"energy": energy, "forces": self.nodes(-torch.autograd.grad(energy.sum(), pos)[0])}


def crystals(cell=(2, 3, 3)):
    return {
        "pos": randn(5, 3),
        "cell": randn(*cell).cos(),
        "batch": torch.tensor([0, 0, 0, 1, 1]),
        "edge_index": torch.tensor([[0, 3, 1, 2, 4, 0, 1], [1, 4, 2, 0, 3, 2, 0]]),
        "unit_shifts": randn(7, 3).round(),
    }


@pytest.mark.parametrize("cell", [(2, 3, 3), (6, 3), (2, 9)])
def test_a_periodic_cell_turns_with_its_atoms_and_each_graph_is_a_sample(cell):
    data, space = crystals(cell), spaces.point_cloud()
    spectra = orbit_spectrum(Crystal(), data, space, ["nodes", "edges", ""], max_degree=1)
    result = Crystal()(data)
    for graph, forces in enumerate(result["forces"].split([3, 2])):
        expected = gbias.spectrum(forces[None], space).singular_values["1o"][0]
        assert_close(spectra["nodes"].singular_values["1o"][graph, : len(expected)], expected)
        assert_close(spectra[""].singular_values["0e"][graph], result["energy"][graph, None].abs())
    assert spectra["edges"].channels.tolist() == [15, 6]
    assert_close(spectra["edges"].energy()[:, 3], [1.0, 1.0])
    with pytest.warns(gbias.GbiasWarning, match="beyond the band"):
        orbit_spectrum(Crystal(), data, space, max_degree=1, moves="pos")


def test_shifts_turn_if_they_are_vectors_and_one_that_is_never_read_is_no_matter():
    data = {name: value for name, value in crystals().items() if name not in ("cell", "unit_shifts")}
    data["shifts"] = randn(7, 3)
    assert not orbit_spectrum(Crystal(), data, "1o", max_degree=1).beyond_band.any()
    assert not orbit_spectrum(Crystal(), data | {"spin": randn(5, 3)}, "1o").beyond_band.any()


class Shapes(nn.Module):
    def __init__(self):
        super().__init__()
        self.second, self.merged, self.after, self.pooled, self.plain = (nn.Identity() for _ in range(5))

    def forward(self, x):
        h = self.plain(x.cumsum(-1).sin())
        (
            self.second(h.transpose(0, 1)),
            self.merged(h.flatten(0, 1)),
            self.after(h.transpose(0, 1).flatten(0, 1)),
        )
        self.pooled(h.sum((0, 1)))
        return h.mul_(0)


@pytest.mark.parametrize("length", [3, 5])
def test_the_samples_are_found_wherever_they_lie(length):
    x = randn(3, length, 4)
    with pytest.warns(gbias.GbiasWarning, match="Left out: the output of 'pooled'"):
        spectra = orbit_spectrum(Shapes(), x, "C4", layers="all")
    expected = orbit_spectrum(lambda x: x.cumsum(-1).sin(), x, "C4")
    assert len(spectra) == 4
    for spectrum in spectra.values():
        assert_same_values(spectrum, expected, 1e-12)
    with pytest.raises(ValueError, match="'pooled' cannot be measured"):
        orbit_spectrum(Shapes(), x, "C4", layers="pooled")


def test_a_loader_is_one_spectrum_and_the_bar_counts_its_passes(capsys):
    x, model = randn(5, 8), mlp(8)
    actual = orbit_spectrum(model, DataLoader(x, 2), "D4", progress=True)
    assert "0/24" in capsys.readouterr().err
    assert_same_values(actual, orbit_spectrum(model, x.numpy(), "D4"), 1e-12)


def test_it_needs_no_gradient():
    tokens, table = torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0]]), nn.Embedding(5, 2)
    assert orbit_spectrum(torch.no_grad()(table), tokens, "C4").rank().tolist() == [4, 1]


def test_a_lost_sample_warns():
    x = randn(3, 4)
    for space in ("C4", "0e + 1o"):
        with pytest.warns(gbias.GbiasWarning, match="not finite in sample 1"):
            ranks = orbit_spectrum(lambda x: x / torch.tensor([[1], [0], [1]]), x, space, max_degree=1).rank()
        assert ranks.isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": torch.zeros(1, 200, 200), "space": "p4m"}, "320,000 passes.*limit is 100,000"),
        ({"inputs": torch.zeros(1, 300), "space": spaces.sets()}, "limit is 100,000"),
        ({"space": "0e + 1o", "max_degree": 40}, "Use a lower max_degree"),
        ({"model": lambda x: x.new_zeros(3, 2**17), "space": "0e + 1o", "max_degree": 12}, "smaller batches"),
        ({"model": lambda x: x[:, : 1 + int(x[0].argmax())], "inputs": randn(1, 4)}, "changes the shapes"),
        ({"model": lambda x: x.sum()}, "cannot be assigned"),
        ({"model": lambda x: None}, "gives no tensor"),
        ({"moves": "pos"}, "names no input"),
        ({"space": "C5"}, "Wrong shape"),
        ({"layers": []}, "layers is empty"),
    ],
)
def test_what_cannot_be_done_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        orbit_spectrum(**{"model": nn.Identity(), "inputs": randn(3, 4), "space": "C4", **changes})


def format_of(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("wrt", [None, False])
def test_a_probe_records_orbits_and_only_they_make_a_file_of_format_2(tmp_path, wrt):
    model, x, path, logged = mlp(8), randn(5, 8), tmp_path / "run.gbias", []
    with gbias.attach(model, "D4", path=tmp_path / "plain.gbias"):
        model(x)
    with gbias.attach(model, "D4", 2, 1, DataLoader(x, 3), path, orbits=["2", ""], wrt=wrt, log=logged.append):
        model(x), model(x)
    assert (format_of(tmp_path / "plain.gbias"), format_of(path)) == (1, 2)
    run, expected = gbias.load(path), orbit_spectrum(model, x, "D4", ["2", ""])
    assert [list(record.orbits) for record in run] == [["2", "output"]] * 2
    for actual, spectrum in zip(run[1].orbits.values(), expected.values(), strict=True):
        assert_same_values(actual.spectrum, spectrum, 1e-12)
    assert logged[0]["gbias/orbits/2/norm"] == pytest.approx(expected["2"].norm(1).median().item())
    assert set(run.to_frame("irrep").section) == {"model", "orbits"}
    assert "orbits" in str(run[0])


def test_recording_orbits_leaves_training_as_it_was():
    def build():
        return nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 1))

    probe = assert_same_training(build, (4, 3), space="1o", orbits=True, max_degree=1)
    assert [record.step for record in probe.history] == [0, 2, 4]
    assert math.isclose(probe.history[-1].orbits["output"].spectrum.energy()[0, [0, 3]].sum(), 1, rel_tol=1e-6)


def test_a_probe_s_control_has_orbits_too():
    model, twin, x = mlp(8), nn.Sequential(*mlp(8)[:2], nn.Sigmoid(), mlp(8)[3]), randn(3, 8)
    with gbias.attach(model, "D4", inputs=x, orbits="2", control=twin) as probe:
        record = probe.record()
    assert_same_values(record.orbits["2"].control.spectrum, orbit_spectrum(twin, x, "D4", "2")["2"], 1e-12)


def test_the_plots_and_the_page_show_orbits_by_layer_and_step(tmp_path):
    model, x = mlp(8), randn(3, 8)
    with gbias.attach(model, "D4", every=1, inputs=x, orbits=["1", "2"]) as probe:
        model(x), model(x)
    by_layer, by_step = (Figure().add_subplot() for _ in range(2))
    gbias.report.plot_layers(probe, ax=by_layer), gbias.report.plot_irreps(probe, layer="orbits/2", ax=by_step)
    expected = orbit_spectrum(model, x, "D4", "2")["2"].energy().mean(0)
    assert_close(by_layer.collections[0].get_array()[-1].data, expected, 1e-6)
    assert_close(by_step.collections[0].get_array()[:5, -1].data, expected, 1e-6)
    gbias.report.write_page(probe, tmp_path / "page.html")


def test_a_shift_by_less_than_a_stride_costs_only_that_layers_error():
    model = nn.Sequential(*(nn.Conv2d(1, 1, 3, stride, 1, padding_mode="circular") for stride in (1, 2)))
    shifts, x = spaces.image("p1"), torch.randn(4, 1, 4, 4)
    with gbias.attach(model, shifts, inputs=x, orbits={"0": shifts, "1": shifts}, wrt=False) as probe:
        orbits = probe.record().orbits
    assert orbits["0"].equivariance_error < 1e-5
    assert orbits["1"].equivariance_error is None
    assert_close(orbits["1"].spectrum.energy(), orbit_spectrum(model, x, shifts).energy(), 1e-5)
