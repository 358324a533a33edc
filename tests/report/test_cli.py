import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import gbias
from gbias.cli import main
from tests.runs.cases import record_run


def page_data(path):
    return json.loads(re.search(r"const DATA = (.*);\n", path.read_text(encoding="utf-8"))[1])


@pytest.mark.slow
def test_the_installed_command_prints_a_groups_order_and_irreps():
    output = subprocess.check_output(
        [Path(sys.executable).with_name("gbias"), "group", "C28 x C28 x D4"], text=True
    )
    assert "order 6,272" in output
    assert "3,920 complex irreps: 3,136 of dimension 1, 784 of dimension 2" in output


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["D8"], "D8: order 16"),
        (["c2", "×", "q_8"], "quaternionic"),
        (["so3"], "order infinite"),
        (["C1"], "order 1"),
    ],
)
def test_group_names_as_people_type_them(capsys, words, expected):
    assert main(["group", *words]) == 0
    assert expected in capsys.readouterr().out


def test_show_prints_the_table(tmp_path, capsys):
    history = record_run(tmp_path / "run.gbias").history
    for options, record in (([], history[-1]), (["--step", "3"], history[1])):
        assert main(["show", str(tmp_path / "run.gbias"), *options]) == 0
        assert str(record) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["group", "E8"], "Cannot read"),
        (["show", __file__], "not a gbias run"),
        (["report", "missing"], "No such file"),
    ],
)
def test_bad_input_gets_one_line_and_a_status(capsys, words, message):
    assert main(words) == 1
    assert message in capsys.readouterr().err


def test_the_page_holds_the_spectras_figures_at_every_depth(tmp_path):
    paths = [tmp_path / folder / "run.gbias" for folder in "ab"]
    history = [record_run(path) for path in paths][1].history
    assert main(["report", *map(str, paths)]) == 0
    data = page_data(paths[0].with_suffix(".html"))
    assert [run["name"] for run in data["runs"]] == list(map(str, paths))
    shown, spectrum = data["runs"][1]["parts"][1]["records"][2], history[2].layers["middle"].spectrum
    for index, depth in enumerate(data["depths"]):
        assert shown["rank"][index][1] == pytest.approx(
            spectrum.effective_rank(2 / depth).median().item(), rel=1e-3
        )
        assert 10 ** shown["logNorm"][index][1] == pytest.approx(
            spectrum.norm(2 / depth).median().item(), rel=1e-3
        )
        assert shown["chance"][index] == pytest.approx(
            spectrum.chance.effective_rank(2 / depth).median().item(), rel=1e-3
        )


def test_a_long_run_is_thinned_to_stay_under_5_mb(tmp_path):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4 * 32 * 32, 1))
    with gbias.attach(model, "p4m", depth=200) as probe:
        model(torch.randn(2, 4, 32, 32))
    records = [replace(probe.history[0], step=step) for step in range(3000)]
    path = gbias.report.write_page(records, tmp_path / "page.html")
    (run,) = page_data(path)["runs"]
    assert path.stat().st_size < 5e6
    assert (run["steps"][0], run["steps"][-1], run["stored"]["steps"]) == (0, 2999, 3000)
    assert len(run["steps"]) >= 1000
