"""Several jobs and one path."""

import contextlib
import os
import shutil
import sqlite3
import threading
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import gbias
from gbias import cli
from tests.programs import PROCESSES
from tests.runs.cases import assert_same_records, full_disk, record_run

pytestmark = pytest.mark.slow

BUSY = partial(pytest.raises, FileExistsError, match="Another probe is writing")


def attached(path, size=8, **options):
    model = nn.Linear(size, 1)
    return gbias.attach(model, f"C{size}", every=1, path=path, resume=True, **options), partial(
        model, torch.ones(2, size)
    )


def job(pipe, path):
    """Attaches when told to, with DataLoader workers that outlive it if it is killed."""
    pipe.send("ready"), pipe.recv()
    try:
        _probe, train = attached(path)
    except FileExistsError:
        return pipe.send(None)
    train()
    if not (worker := os.fork()):
        pipe.poll(60), os._exit(0)
    pipe.send(worker), threading.Event().wait()


@contextlib.contextmanager
def jobs(path, count=1):
    """Yields the processes that got the path, of `count` that ask at one moment."""
    pipes = [PROCESSES.Pipe() for _ in range(count)]
    processes = [PROCESSES.Process(target=job, args=(theirs, path)) for _, theirs in pipes]
    try:
        for process, (_, theirs) in zip(processes, pipes, strict=True):
            process.start(), theirs.close()
        [ours.recv() for ours, _ in pipes], [ours.send("go") for ours, _ in pipes]
        yield [process for process, (ours, _) in zip(processes, pipes, strict=True) if ours.recv()]
    finally:
        for process, (ours, _) in zip(processes, pipes, strict=True):
            process.kill(), process.join(), ours.close()


@pytest.mark.parametrize("is_new", [True, False])
def test_one_of_several_jobs_gets_the_path_and_a_kill_frees_it_though_its_fork_lives(tmp_path, is_new):
    path = tmp_path / "run [1].gbias"
    if not is_new:
        attached(path)[0].detach()
    with jobs(path, 3) as (winner,):
        assert len(gbias.load(path)) == 1
        with BUSY():
            attached(path)
        winner.kill(), winner.join()
        probe, train = attached(path)
        with probe:
            train()
    assert [record.step for record in gbias.load(path)] == [0, 1]
    assert os.listdir(tmp_path) == [path.name]


def test_the_path_stays_taken_through_links_copies_and_workers_until_detach(tmp_path):
    path, link = tmp_path / "run", tmp_path / "link"
    link.symlink_to(path)
    probe, train = attached(link)
    for _ in DataLoader(range(2), num_workers=1, multiprocessing_context="fork"):
        train(), gbias.load(path), shutil.copy(path, tmp_path / "copy")
    for name in (path, link):
        with BUSY():
            attached(name)
    with jobs(path) as winners:
        assert not winners
    attached(tmp_path / "copy")[0].detach()
    train(), probe.detach()
    assert_same_records(gbias.load(path), probe.history)
    attached(path)  # Dropped with its model, and never detached.
    attached(link)[0].detach()
    assert sorted(os.listdir(tmp_path)) == ["copy", "link", "run"]


@pytest.mark.parametrize("event", ["deleted", "new job", "emptied", "older copy", "text"])
def test_a_job_that_lost_its_file_warns_once_writes_nothing_and_can_save(tmp_path, event):
    path = tmp_path / "run"
    probe, train = attached(path, 12)
    train()
    contents = {"emptied": b"", "older copy": path.read_bytes(), "text": b"notes" * 99}
    train(), path.unlink()
    if event in contents:
        path.write_bytes(contents[event])
    with jobs(path, event == "new job") as winners:
        before = path.exists() and path.read_bytes()
        with pytest.warns(gbias.GbiasWarning) as caught:
            train(), train(), probe.detach()
        assert before == (path.exists() and path.read_bytes())
        if event == "new job":
            assert (len(winners), len(gbias.load(path))) == (1, 1)
            with BUSY():
                attached(path)
    assert ["gbias.Run(probe.history).save(path)" in str(each.message) for each in caught] == [True]
    gbias.Run(probe.history).save(tmp_path / "rescued")
    assert [record.step for record in gbias.load(tmp_path / "rescued")] == [0, 1, 2, 3]


@pytest.mark.parametrize("sizes", [(4, 12), (12, 4), (9, 8)])
def test_a_run_that_the_first_release_mixed_is_refused_in_words(tmp_path, capsys, sizes):
    """There an old job's rows went on naming the shared rows of its deleted file."""
    for name, size in zip(("old", "new"), sizes, strict=True):
        probe, train = attached(tmp_path / name, size)
        train(), probe.detach()
    with contextlib.closing(sqlite3.connect(tmp_path / "new")) as connection, connection:
        connection.execute("ATTACH ? AS old", (str(tmp_path / "old"),))
        connection.execute("INSERT INTO records SELECT NULL, description, data, checksum FROM old.records")
    assert cli.main(["show", str(tmp_path / "new")]) == 1
    assert "two jobs wrote to one path" in capsys.readouterr().err


def test_a_run_is_saved_whole_or_not_at_all_and_replaces_nothing(tmp_path):
    history, path = record_run().history, tmp_path / "run"
    with full_disk(20_000), pytest.raises(OSError, match="Cannot write"):
        gbias.Run(history).save(path)
    assert not os.listdir(tmp_path)
    gbias.Run(history).save(path)
    with pytest.raises(FileExistsError, match="another file"):
        gbias.Run(history[:1]).save(path)
    gbias.load(path)[1:].save(tmp_path / "folder" / "part")
    assert_same_records(gbias.load(tmp_path / "folder" / "part"), history[1:])
    history += record_run(path, resume=True).history
    assert_same_records(gbias.load(path), history)
    assert sorted(os.listdir(tmp_path)) == ["folder", "run"]


def test_a_run_from_memory_knows_its_model_and_the_theorem(tmp_path):
    model = gbias.linear.GCNN("D4", 2)
    with gbias.attach(model, path=tmp_path / "written") as probe:
        model(torch.ones(2, 8))
    gbias.Run(probe.history).save(tmp_path / "saved")
    for run in (gbias.Run(probe.history), *map(gbias.load, tmp_path.iterdir())):
        assert (run.model, run.theorem["linear layers"], run.theorem["depth above 2"]) == ("GCNN", True, False)
