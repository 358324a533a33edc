"""Kills, network paths, and file systems without locks."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import PureWindowsPath

import pytest

import gbias
from gbias.files import connect
from tests.programs import ROOT
from tests.runs.cases import record_run

# What Lustre without flock, or NFS without its lock daemon, answers to a program that asks for a lock.
NO_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#define REFUSING(name) int name(int file, int command, void *argument) { \\
    if (command >= 5 && command <= 7) return errno = ANSWER, -1; /* F_GETLK, F_SETLK and F_SETLKW */ \\
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, #name))(file, command, argument); }
REFUSING(fcntl)
REFUSING(fcntl64)
"""

WITHOUT_LOCKS = """
import os, sqlite3, sys, pytest, gbias
from pathlib import Path
from gbias.files import connect
from tests.runs.cases import assert_same_records, record_run

path = Path(sys.argv[1], "run")
history = record_run(path).history + record_run(path, resume=True).history
with pytest.raises(sqlite3.OperationalError):
    sqlite3.connect(path, timeout=0).execute("SELECT * FROM records")
with pytest.raises(FileExistsError):
    record_run(path)
gbias.load(path).save(path.with_name("saved"))
assert_same_records(gbias.load(path.with_name("saved")), history)
assert sorted(os.listdir(path.parent)) == ["run", "saved"]

# A reader in the middle of a transaction, which has already reached the file, sees none of it and spoils none.
writer = connect(path, patience=0, use_locks=False)
writer.execute("PRAGMA cache_size = 1")
writer.execute("INSERT INTO records SELECT NULL, description, data, checksum FROM records")
writer.execute("UPDATE shared SET checksum = checksum + 1")
assert_same_records(gbias.load(path), history)
writer.execute("UPDATE shared SET checksum = checksum - 1")
writer.commit()
assert_same_records(gbias.load(path), history * 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["ENOSYS", "ENOLCK"])
def test_runs_are_written_read_and_saved_without_locks(tmp_path, answer):
    library = tmp_path / "no_locks.so"
    compiler = ["cc", "-shared", "-fPIC", f"-DANSWER={answer}", "-o", library, "-x", "c", "-"]
    subprocess.run(compiler, input=NO_LOCKS, text=True, check=True)
    program = [sys.executable, "-c", WITHOUT_LOCKS, tmp_path / "runs"]
    subprocess.run(program, env=os.environ | {"LD_PRELOAD": str(library)}, cwd=ROOT, check=True)


def test_the_path_of_a_windows_share_opens(tmp_path):
    """Elsewhere two slashes mean the root, so the first two folders stand for the server and the share."""
    record_run(tmp_path / "a run #1")
    share = PureWindowsPath(f"/{tmp_path}/a run #1")
    assert share.drive.startswith("\\\\")
    with contextlib.closing(connect(share, patience=0, use_locks=True)) as connection:
        assert connection.execute("SELECT count(*) FROM records").fetchone() == (3,)


KILLED = """
import resource, signal, sys, gbias
run = gbias.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
getattr(run, sys.argv[2])(sys.argv[3])
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["save", "to_csv"])
def test_the_next_save_clears_what_a_killed_one_left(tmp_path, method):
    record_run(source := tmp_path / "run")
    path = tmp_path / "folder" / "copy"
    assert subprocess.run([sys.executable, "-Bc", KILLED, source, method, path]).returncode == -signal.SIGXFSZ
    assert os.listdir(path.parent)
    assert not path.exists()
    getattr(gbias.load(source), method)(path)
    assert os.listdir(path.parent) == [path.name]
