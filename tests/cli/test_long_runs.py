"""Locks, signals, closed streams, full disks and killed parents cost no result and leave nothing behind."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import harness
from harness.files import replacing_folder, write_atomically
from harness.interrupts import uninterrupted
from harness.output import OutputFolder
from harness.scratch import cache_folder, scratch_folder

RELEASED = Path(__file__).parents[1] / "released/format-1"


def python(code, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=60, **options
    )


def command_with(patch, *arguments, **options):
    return python(f"import os, signal, sys\nfrom harness import cli\n{patch}\ncli.main()", *arguments, **options)


@pytest.mark.parametrize(
    "line",
    ["train lstm-ae", "train --resume out", "compare", "port f.py:f", "sweep s.toml", "doctor f.py:f",
     f"report {RELEASED}/compared", f"encode {RELEASED}/frae t.csv", f"decode {RELEASED}/frae t.npz"],
)  # fmt: skip
def test_no_command_writes_where_another_does(twinbench, line):
    with OutputFolder("out"):
        ran = twinbench(f"{line} --out out --overwrite")
        assert (ran.status, os.listdir("out")) == (2, [".twinbench.lock"]) and "Another twinbench command" in ran.err
    assert not Path("out").exists()


def test_a_new_run_is_locked_too():
    with OutputFolder(None) as first, pytest.raises(harness.InputError, match="Another"), OutputFolder(first.make("a")):
        pass


def test_what_a_killed_run_left_is_cleared_and_what_it_was_replacing_comes_back(tmp_path):
    code = """if True:
        import os, pathlib
        from harness import files, scratch
        with scratch.scratch_folder() as long, scratch.scratch_folder(short=True) as short:
            print(long, short, flush=True)
            rename = pathlib.Path.rename
            pathlib.Path.rename = lambda *paths: (rename(*paths), os._exit(9))
            with files.replacing(pathlib.Path("out/a")) as file, files.replacing_folder(pathlib.Path("out/case")):
                file.write_text("half")
    """
    with replacing_folder(Path("out/case")) as case:
        (case / "result").write_text("old")
    left = [Path(name) for name in python(code).stdout.split()]
    assert len(left) == 2 and all(map(Path.exists, left)) and len(os.listdir("out")) == 3
    with OutputFolder("out"), scratch_folder() as own, scratch_folder():
        assert own.exists() and not any(map(Path.exists, left))
    assert (os.listdir("out"), Path("out/case/result").read_text()) == (["case"], "old")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_while_the_libraries_load_gives_no_traceback(name):
    patch = f"""if True:
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "typer":
                try:
                    signal.raise_signal(signal.{name})
                except KeyboardInterrupt:
                    signal.raise_signal(signal.{name})  # a repeat is ignored
                    raise ImportError("as compiled modules do")
        sys.addaudithook(interrupt)
    """
    ran = command_with(patch, "info")
    assert (ran.returncode, ran.stderr) == (130, "")


def test_a_hang_up_is_ignored_under_nohup():
    patch = "signal.signal(signal.SIGHUP, signal.SIG_IGN)\ncli.run = lambda _: signal.raise_signal(signal.SIGHUP) or 7"
    assert command_with(patch).returncode == 7


def test_an_interrupt_waits_while_a_result_is_stored():
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        Path("stored").touch()
    assert Path("stored").exists()


@pytest.mark.parametrize(
    "close", ["os.close(1); os.close(2)", "r, w = os.pipe(); os.close(r); os.dup2(w, 1); os.dup2(w, 2)"]
)
def test_closed_streams_do_not_cost_the_result(close):
    patch = f"""if True:
        {close}
        import harness
        report = harness.report
        harness.report = lambda *given, **named: print("Working", file=sys.stderr) or report(*given, **named)
    """
    ran = command_with(patch, "report", f"{RELEASED}/compared", "--out", "out")
    assert ran.returncode == 0 and Path("out/report.csv").exists()


def test_a_locale_without_utf_8_gives_the_table():
    Path("t.csv").write_text("é°,b\n1.5,2\n2.5,3\n", "utf-8")
    ran = command_with(
        "", "data", "t.csv", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    )
    assert ran.returncode == 0 and r"\xe9\xb0" in ran.stdout


def test_windows_is_told_to_use_wsl():
    assert "WSL" in command_with("sys.platform = 'win32'", "info").stderr
    assert "WSL" in python("import sys, twinbench; sys.platform = 'win32'; twinbench.compare").stderr


def test_a_full_disk_is_named_and_the_old_file_stays(monkeypatch):
    Path("t.csv").write_text("1,2\n" * 9000)
    ran = command_with("", "data", "t.csv", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert ran.returncode == 1 and ran.stderr.startswith(f"Error: Cannot write {cache_folder()}/scratch")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"'t\.csv'"):
        write_atomically(Path("t.csv"), "new")
    assert os.listdir() == ["t.csv"] and Path("t.csv").stat().st_size == 36000


PAUSING_PARENT = """
import os, psutil, signal
from harness.model.workspace import _StartFramework
from harness.workers.fork_server import fork_servers
from harness.workers.launcher import Launcher
with fork_servers():
    workers = [Launcher().start(None, cold=cold) for cold in (False, True)]
    for worker in workers:
        worker.call(_StartFramework())
        worker.pause()
    print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
SUBREAPER = """
import ctypes, subprocess, sys
ctypes.CDLL(None).prctl(36, 1)
subprocess.run([sys.executable, "-c", sys.argv[1]])
input()
"""


def test_paused_workers_end_with_their_parent_under_a_subreaper():
    command = [sys.executable, "-c", SUBREAPER, PAUSING_PARENT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reaper:
        ids = list(map(int, reaper.stdout.readline().split()))
        deadline = time.monotonic() + 20
        while (living := list(filter(is_alive, ids))) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process_id in living:
            os.kill(process_id, signal.SIGKILL)
        reaper.communicate("\n")
    assert (len(ids), living) == (3, [])


def is_alive(process_id):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    return False
