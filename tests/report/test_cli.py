import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gbias
from gbias.cli import main
from tests.report.cases import page_data
from tests.runs.cases import convolutional, record_run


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
        (["report", "seeds=missing*"], "none matches 'missing*'"),
    ],
)
def test_bad_input_gets_one_line_and_a_status(capsys, words, message):
    assert main(words) == 1
    assert message in capsys.readouterr().err


def test_show_at_another_depth(tmp_path, capsys):
    model, x = convolutional(), torch.randn(5, 1, 6, 6)
    for name, depth in (("own", None), ("five", 5)):
        with gbias.attach(model, "p4m", depth=depth, layers=["middle"], path=tmp_path / name) as probe:
            model(x)
    assert main(["show", str(tmp_path / "own"), "--depth", "5"]) == 0
    assert str(probe.history[0]) in capsys.readouterr().out
    assert main(["show", str(tmp_path / "own"), "--depth", "0"]) == 1
    assert "--depth must be at least 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["a/run.gbias", "lr=1/run.gbias"], ["a/run.gbias", "lr=1/run.gbias"]),
        (["x=a/*.gbias", "lr=1/run.gbias"], ["x", "x: other", "x: run", "run"]),
        (["x=a/run.gbias", "x=lr=1/run.gbias", "x=a/r*"], ["x", "x: seed 1", "x: seed 2"]),
    ],
)
def test_report_names_runs_and_gathers_seeds(tmp_path, monkeypatch, words, expected):
    monkeypatch.chdir(tmp_path)
    for path in ("a/run.gbias", "a/other.gbias", "lr=1/run.gbias"):
        record_run(path, steps=1)
    assert main(["report", *words]) == 0
    (page,) = tmp_path.glob("a/*.html")
    assert [choice["name"] for choice in page_data(page)["choices"]] == expected


def test_report_leaves_a_script_alone(tmp_path, capsys):
    record_run(tmp_path / "run.gbias", steps=1)
    (script := tmp_path / "train.py").write_text("import torch")
    assert main(["report", str(tmp_path / "run.gbias"), "-o", str(script)]) == 1
    assert "no earlier page" in capsys.readouterr().err
    assert script.read_text() == "import torch"
