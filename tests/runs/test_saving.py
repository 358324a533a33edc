import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from e3nn import o3
from torch import nn

import gbias
from tests.cases import Lambda, mlp
from tests.reference import assert_close, assert_same_training
from tests.runs.cases import AWKWARD, assert_same_records, full_disk, record_run

DATA = Path(__file__).parents[1] / "data"


def test_a_loaded_run_is_the_history_to_the_bit(tmp_path):
    path = tmp_path / "a folder #1?" / "100% é.gbias"
    probe = record_run(str(path), layer=AWKWARD, watch={"first.weight": gbias.spaces.image("D4")})
    run = gbias.load(path)
    assert_same_records(run, probe.history)
    assert (run.name, run.model, run.versions[0]["torch"]) == ("100% é", "Sequential", torch.__version__)
    assert [file.name for file in path.parent.iterdir()] == [path.name]


@pytest.mark.filterwarnings("ignore::gbias.GbiasWarning")
@pytest.mark.parametrize(
    ("space", "shape", "options"),
    [
        ("so2", (10,), {}),
        (gbias.spaces.sphere(1, grid_shape=(6, 6)), (6, 6), {}),
        ("Q8", (8,), {"output": "all"}),
    ],
)
def test_lie_groups_jacobians_and_skipped_samples_are_kept(tmp_path, space, shape, options):
    model = nn.Sequential(Lambda(torch.square), nn.Flatten(), mlp(inputs=torch.Size(shape).numel())).double()
    x = torch.randn(3, *shape, dtype=torch.float64) * torch.tensor([1, 0, 1]).view(3, *[1] * len(shape))
    with gbias.attach(model, space, path=tmp_path / "run", **options) as probe:
        model(x)
    assert probe.history[0].skipped
    assert_same_records(gbias.load(tmp_path / "run"), probe.history)


def test_graphs_keep_their_sizes_and_their_chance_level(tmp_path):
    class Graphs(o3.TensorSquare):
        def forward(self, x, batch):
            return torch.zeros(3, 1).index_add(0, batch, super().forward(x))

    model = Graphs("4x1o", "0e")
    with gbias.attach(model, "4x1o", 1, every=1, path=tmp_path / "run") as probe:
        for sizes in ([1, 2, 3], [4, 9, 1]):
            model(torch.randn(sum(sizes), 12), torch.arange(3).repeat_interleave(torch.tensor(sizes)))
    for stored, live in zip(gbias.load(tmp_path / "run"), probe.history, strict=True):
        assert torch.equal(stored.spectrum.channels, live.spectrum.channels)
        assert torch.equal(stored.norm, live.norm)
        assert torch.equal(stored.spectrum.chance.effective_rank(1), live.spectrum.chance.effective_rank(1))


@pytest.mark.filterwarnings("ignore::gbias.GbiasWarning")
def test_a_part_with_no_figures_does_not_lend_its_chance_level_to_another(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    nn.init.zeros_(model[1].weight)
    with gbias.attach(model, "C8", watch="0", path=tmp_path / "run") as probe:
        model(torch.ones(2, 8))
    assert_same_records(gbias.load(tmp_path / "run"), probe.history)
    assert "Both axes of '0'" in probe.history[0].notes[-1]


def test_a_resumed_run_that_measures_something_else_warns_and_loses_nothing(tmp_path):
    first = record_run(tmp_path / "run")
    with pytest.warns(gbias.GbiasWarning, match="now goes on with .*output 0"):
        second = record_run(tmp_path / "run", resume=True, output=0)
    assert_same_records(gbias.load(tmp_path / "run"), first.history + second.history)


def test_saving_changes_no_bit_of_the_training(tmp_path):
    assert_same_training(lambda: nn.Sequential(nn.Dropout(), mlp()), (6, 8), space="D4", path=tmp_path / "run")
    assert len(gbias.load(tmp_path / "run")) == 3


def test_a_resumed_run_appends_and_none_is_overwritten(tmp_path):
    path = tmp_path / "run.gbias"
    first, second = record_run(path), record_run(path, resume=True)
    with pytest.raises(FileExistsError, match="from step 14, pass resume=True"):
        record_run(path)
    third = record_run(path, steps=2, resume=True)
    assert_same_records(gbias.load(path), first.history + second.history + third.history)
    assert [record.step for record in gbias.load(path)] == [0, 3, 6, 9, 12, 15]
    before = path.read_bytes()
    for options, error in (
        ({"resume": False}, FileExistsError),
        ({"depth": 5, "resume": True}, ValueError),
        ({"space": "p4", "resume": True}, ValueError),
    ):
        with pytest.raises(error, match="Use another path"):
            record_run(path, **options)
    assert path.read_bytes() == before


WRITER = """
import sys, torch, gbias
model = torch.nn.Linear(512, 1)
with gbias.attach(model, "C512", every=1, path=sys.argv[1]):
    while True:
        model(torch.ones(16, 512))
        print(flush=True)
"""


@pytest.mark.slow
def test_a_run_can_be_read_while_it_is_written_and_survives_a_kill(tmp_path):
    path, counts = tmp_path / "run.gbias", []
    with subprocess.Popen([sys.executable, "-c", WRITER, path], stdout=subprocess.PIPE) as process:
        for written in range(1, 21):
            process.stdout.readline()
            counts.append(len(gbias.load(path)))
            assert counts[-1] >= written
        process.kill()
        finished = 20 + len(process.stdout.readlines())
    assert [record.step for record in gbias.load(path)] in ([*range(finished)], [*range(finished + 1)])
    with gbias.attach(nn.Linear(512, 1), "C512", path=path, resume=True) as probe:
        assert probe.step == len(gbias.load(path))


def test_a_full_disk_warns_and_loses_nothing_once_there_is_room(tmp_path):
    path, model, x = tmp_path / "run.gbias", nn.Linear(512, 1), torch.ones(16, 512)
    with gbias.attach(model, "C512", every=1, path=path) as probe:
        model(x)
        with (
            pytest.warns(gbias.GbiasWarning, match=r"could not log a record.*Run\(probe.history\).save"),
            full_disk(path.stat().st_size + 5000),
        ):
            model(x), model(x)
        assert len(gbias.load(path)) == 1
        model(x)
    assert_same_records(gbias.load(path), probe.history)


def edited(statement):
    def edit(path):
        with contextlib.closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(statement)

    return edit


def flip_a_singular_value(path):
    content = bytearray(path.read_bytes())
    content[content.index(gbias.load(path)[1].spectrum._shares.numpy().tobytes()[:8])] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("step,norm\n"), "not a gbias run: it is not an SQLite file"),
        (lambda path: torch.save({}, path), "not a gbias run"),
        (edited("PRAGMA application_id = 0"), "not a gbias run: .*another program"),
        (edited("PRAGMA user_version = 3"), "newer gbias, in format 3.*Upgrade"),
        (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:40]), "damaged"),
        (edited("DELETE FROM records WHERE id = 2"), "damaged.*row 2"),
        (edited("DROP TABLE shared"), "damaged"),
        (flip_a_singular_value, "damaged.*checksum"),
    ],
)
def test_a_file_that_cannot_be_read_says_why_and_is_left_alone(tmp_path, spoil, message):
    path = tmp_path / "run.gbias"
    record_run(path)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        gbias.load(path)
    with pytest.raises(ValueError, match=message):
        record_run(path, resume=True)
    assert path.read_bytes() == before


def test_a_path_that_cannot_hold_a_run_is_refused_before_training(tmp_path):
    with pytest.raises(IsADirectoryError, match="one file"):
        record_run(tmp_path)
    with pytest.raises(FileNotFoundError):
        gbias.load(tmp_path / "missing")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_run_of_format_1_opens_whole_without_its_libraries():
    program = f"""
import json, sys, gbias
run = gbias.load({str(DATA / "format-1.gbias")!r})
parts = [part for record in run for part in (record, *record.layers.values(), *record.activations.values())]
print(json.dumps([[part.step, part.subject, part.norm.tolist(), part.real_norm.tolist()] for part in parts]))
assert str(run[-1]) and not {{"escnn", "e3nn"}} & set(sys.modules)
"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    expected = json.loads((DATA / "format-1.json").read_text())
    assert [row[:2] for row in found] == [row[:2] for row in expected]
    for row, known in zip(found, expected, strict=True):
        assert_close(row[2:], known[2:], 1e-5)
