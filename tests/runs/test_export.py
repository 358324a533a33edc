import csv
import json
import os

import pandas as pd
import pytest

import gbias
from tests.reference import assert_close
from tests.runs.cases import AWKWARD, full_disk, record_run


@pytest.fixture
def run():
    return gbias.Run(record_run(layer=AWKWARD).history, "@run")


def test_the_frames_hold_the_records_figures(run):
    layer, where = run[1].layers[AWKWARD], "step == 3 and section == 'layers'"
    samples, irreps, values = (run.to_frame(by).query(where) for by in ("sample", "irrep", "value"))
    assert_close(samples.norm.tolist(), layer.norm.float(), 1e-6)
    assert_close(
        run.to_frame(depth=7).query(where).effective_rank.values.copy(), layer.spectrum.effective_rank(2 / 7)
    )
    assert irreps.energy.sum() == pytest.approx(1)
    assert_close(
        (values.dim * values.singular_value).groupby(values["sample"]).sum().values.copy(), layer.norm, 1e-6
    )
    for label, expected in layer.spectrum.singular_values.items():
        assert_close(
            values.query(f"irrep == {label!r} and sample == 2").singular_value.values.copy(), expected[2]
        )
    assert len(run.to_frame()) == 3 * 3 * 5


@pytest.mark.parametrize("by", ["sample", "Irrep", "value"])
def test_csv_and_json_are_the_frame_and_names_stay_text(run, tmp_path, by):
    run.to_csv(tmp_path / "rows.csv", by), run.to_json(tmp_path / "rows.json", by)
    frame, from_csv = run.to_frame(by), pd.read_csv(tmp_path / "rows.csv")
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads((tmp_path / "rows.json").read_text())), frame)
    pd.testing.assert_frame_equal(from_csv.select_dtypes("number"), frame.select_dtypes("number"))
    with (tmp_path / "rows.csv").open(encoding="utf-8", newline="") as file:
        last = list(csv.DictReader(file))[-1]
    assert (last["run"], last["name"]) == ("'@run", f"'{AWKWARD}")


def test_an_export_never_replaces_a_run(run, tmp_path):
    record_run(tmp_path / "run.gbias")
    for export in (run.to_csv, run.to_json, lambda path: gbias.report.write_page(run, path)):
        with pytest.raises(FileExistsError, match="saved run"):
            export(tmp_path / "run.gbias")
    assert len(gbias.load(tmp_path / "run.gbias")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "json", "page"])
def test_an_export_replaces_only_an_earlier_one_of_its_kind(run, tmp_path, kind):
    exports = {"csv": gbias.Run.to_csv, "json": gbias.Run.to_json, "page": gbias.report.write_page}
    for name, export in exports.items():
        export(run, tmp_path / name)
    (file := tmp_path / "file").touch()
    exports[kind](run[:1], file)
    exports[kind](run, file)
    assert file.read_bytes() == (tmp_path / kind).read_bytes()
    others = [(tmp_path / name).read_bytes() for name in exports if name != kind]
    for content in (
        *others,
        b"run,step,loss\n",
        b'[{"run": "a", "step": 1}]',
        b"<!DOCTYPE html><title>CV",
        b"\xff",
    ):
        file.write_bytes(content)
        with pytest.raises(FileExistsError, match="no earlier"):
            exports[kind](run, file)
        assert file.read_bytes() == content


def test_results_are_tables_in_jupyter_and_names_stay_text(run):
    x, y, model = [[1, 0], [0, 1]], [0, 1], gbias.linear.GCNN("C2")
    linear = gbias.linear.train(model, x, y, 200), gbias.linear.certify(model, x, y)
    for result in (run, run[0], run[0].spectrum, gbias.analyze(model, [[1.0, 2.0]]), *linear):
        assert "<table><tr><th>" in result._repr_html_()
        assert "<img" not in result._repr_html_()
    assert f"<td>{run[0].effective_rank.median():.3g}</td>" in run[0]._repr_html_()
    assert "&lt;img" in run[0]._repr_html_()


@pytest.mark.parametrize("export", [gbias.Run.to_csv, gbias.Run.to_json, gbias.report.write_page])
def test_an_export_on_a_full_disk_leaves_the_earlier_one_whole(run, tmp_path, export):
    export(run[:1], file := tmp_path / "export")
    before = file.read_bytes()
    with full_disk(1000), pytest.raises(OSError, match="too large"):
        export(run, file)
    assert ([*tmp_path.iterdir()], file.read_bytes()) == ([file], before)


def test_an_export_keeps_a_link_and_the_permissions_and_can_go_to_a_pipe(run, tmp_path):
    (file := tmp_path / ("x" * 250)).touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(file)
    run.to_csv(link)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o600)
    reader, writer = os.pipe()
    with open(reader, "rb") as received:
        with open(writer, "wb"):
            run.to_csv(f"/dev/fd/{writer}")
        assert received.read() == file.read_bytes()
