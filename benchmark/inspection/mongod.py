"""Runs a mongod for as long as any process uses it, even if they are killed.

Each user holds a lock on a file of its own. A small keeper process, which is this module, watches those locks.
"""

import os
import subprocess
import sys
import time
import uuid
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from robbench.benchmark.inspection.ports import LOOPBACK, comes_to_listen, free_port

LOG = "mongod.log"


def use_mongod(program: str, folder: Path) -> int | None:
    """The port of the mongod on this folder, which is started if need be. None means that it did not start."""
    (folder / "users").mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "start-or-stop.lock"):
        _register(folder)
        if not _is_held(folder / "keeper.lock"):
            port = free_port()
            (folder / "port").write_text(str(port))
            with (folder / LOG).open("wb") as log:
                keeper = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, program, folder, str(port)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C in this terminal must not stop it under its other users
                )
            if not comes_to_listen(keeper, port):
                return None
        return int((folder / "port").read_text())


@cache  # which holds the lock until this process ends
def _register(folder: Path) -> BaseFileLock:
    lock = FileLock(folder / "users" / uuid.uuid4().hex, thread_local=False)
    lock.acquire()
    return lock


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def _has_users(folder: Path) -> bool:
    for path in (folder / "users").iterdir():
        if _is_held(path):
            return True
        path.unlink(missing_ok=True)
    return False


def _keep(program: str, folder: Path, port: str) -> None:
    options = [
        "--dbpath",
        str(folder),
        "--bind_ip",
        LOOPBACK,
        "--port",
        port,
        "--wiredTigerCacheSizeGB",
        "1",
        "--quiet",
    ]
    gate = FileLock(folder / "start-or-stop.lock")
    with FileLock(folder / "keeper.lock") as keeping:
        mongod = subprocess.Popen([program, *options, *(["--nounixsocket"] if os.name == "posix" else [])])
        try:
            while mongod.poll() is None:
                time.sleep(0.5)
                try:
                    gate.acquire(blocking=False)
                except Timeout:
                    continue
                if not _has_users(folder):
                    break  # with the gate shut, so that a new user waits and then starts another
                gate.release()
        finally:
            mongod.terminate()
            mongod.wait()
            keeping.release()


if __name__ == "__main__":
    _keep(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
