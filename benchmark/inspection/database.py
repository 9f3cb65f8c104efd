"""Loads FiftyOne with its telemetry off, and connects it to a MongoDB."""

import hashlib
import os
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from robbench.corruptions.storage import home
from robbench.errors import RobbenchError

LOOPBACK = "127.0.0.1"
START_SECONDS = 120
GET_A_DATABASE = (
    "Put mongod 6.0 or later on PATH, for example with `conda install -c conda-forge mongodb`, "
    "or set FIFTYONE_DATABASE_URI to a MongoDB that is running."
)


def connect() -> Any:
    """The `fiftyone` module. Its database is the one configured for FiftyOne, else its own, else a mongod on PATH."""
    os.environ["FIFTYONE_DO_NOT_TRACK"] = "true"
    try:
        import fiftyone
    except ImportError as error:
        raise RobbenchError(
            f"`inspect` needs FiftyOne ({error}). Install it with `pip install 'robbench[inspect]'`, "
            "or `pip install '.[inspect]'` in a clone."
        ) from None
    from fiftyone.core import odm, service
    from pymongo.errors import PyMongoError

    config = fiftyone.config
    config.do_not_track = True  # the caller may have imported FiftyOne first
    if not config.database_uri:
        try:
            service.DatabaseService.find_mongod()
        except service.ServiceExecutableNotFound:
            chosen = config.database_dir != fiftyone.constants.DEFAULT_DB_DIR
            port = _mongod(Path(config.database_dir) if chosen else home() / "fiftyone")[1]
            # The App's server is another process, and reads the variable.
            config.database_uri = os.environ["FIFTYONE_DATABASE_URI"] = f"mongodb://{LOOPBACK}:{port}"
    try:
        odm.get_db_conn()
    except (OSError, RuntimeError, ValueError, PyMongoError, service.ServiceException) as error:
        where = "the MongoDB that FIFTYONE_DATABASE_URI or its config names" if config.database_uri else "its MongoDB"
        raise RobbenchError(
            f"FiftyOne cannot use {where} ({str(error).rstrip('.')}). Start that database, or correct the setting."
        ) from error
    return fiftyone


def listening_port(service: Any, port: int | None = None) -> int | None:
    """Wait for one of FiftyOne's services to listen. None means that it ended first, or never did."""
    import psutil
    from fiftyone.core.service import ServiceListenTimeout

    for _ in range(START_SECONDS):
        try:
            return int(service._wait_for_child_port(port, timeout=1))
        except (ServiceListenTimeout, psutil.Error):
            if not service.child.is_running() or service.child.status() == psutil.STATUS_ZOMBIE:
                break
    return None


@cache  # it holds the service, which ends when the last process that uses it does
def _mongod(folder: Path) -> tuple[Any, int]:
    """FiftyOne's own files are left alone, since a mongod of another version would make them unreadable to its own."""
    from fiftyone.core.service import MultiClientService

    program, log = shutil.which("mongod"), folder / "mongod.log"
    if not program:
        raise RobbenchError(f"FiftyOne needs MongoDB, and was installed without it. {GET_A_DATABASE}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    words = [program, "--dbpath", folder, "--logpath", log, "--logappend", "--bind_ip", LOOPBACK, "--port", 0]
    words += ["--wiredTigerCacheSizeGB", 1, *(["--nounixsocket"] if os.name == "posix" else [])]

    class Mongod(MultiClientService):  # type: ignore[misc]
        service_name = f"robbench-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]}"
        allow_headless = True
        command = list(map(str, words))  # noqa: RUF012

    service = Mongod()
    if (port := listening_port(service)) is None:
        raise RobbenchError(f"{program} did not start; {log} may say why. {GET_A_DATABASE}")
    return service, port
