"""The App's web server. It has no login and serves any file that its user can read, so it stays on loopback."""

import getpass
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode

from robbench.benchmark.inspection.database import connect
from robbench.benchmark.inspection.ports import LOOPBACK, comes_to_listen, free_port
from robbench.errors import RobbenchError

USUAL_PORT = 5151

# `fiftyone.launch_app` would adopt any server that answers on the port, however that one is bound or configured.
# This runs FiftyOne's server until standard input closes, which it does even if the parent is killed.
SERVE = """
import gc, os, runpy, sys, threading
gc.set_threshold(100_000)
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


class InspectionApp:
    """Starts in the background, and stops on `close`, at the end of a `with` block, or with this process.

    Without a port it takes 5151, or any free one if that is in use.
    """

    def __init__(self, port: int | None = None) -> None:
        fiftyone = connect()
        self.port = _choose_port(port)
        settings = {"FIFTYONE_DO_NOT_TRACK": "true", "FIFTYONE_DATABASE_NAME": fiftyone.config.database_name}
        if fiftyone.config.database_uri:
            settings["FIFTYONE_DATABASE_URI"] = fiftyone.config.database_uri
        main = Path(fiftyone.constants.SERVER_DIR) / "main.py"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._server = subprocess.Popen(
            [sys.executable, "-P", "-c", SERVE, main, "--address", LOOPBACK, "--port", str(self.port)],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def url(self, dataset: str, view: str | None = None) -> str:
        """The address of a FiftyOne data set or of one of its saved views, once the server answers."""
        from fiftyone.core.utils import to_slug

        if not comes_to_listen(self._server, self.port):
            raise self._failure("did not start")
        query = f"?{urlencode({'view': to_slug(view)})}" if view else ""
        return f"http://{LOOPBACK}:{self.port}/datasets/{quote(dataset, safe='')}{query}"

    @property
    def ssh_command(self) -> str:
        """Run on another machine, it makes the same address work there."""
        try:
            user = f"{getpass.getuser()}@"
        except (KeyError, OSError):  # a container's user may have no name
            user = ""
        return shlex.join(["ssh", "-N", "-L", f"{self.port}:{LOOPBACK}:{self.port}", user + socket.gethostname()])

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        try:
            self._server.wait()
        except KeyboardInterrupt:
            return
        raise self._failure("stopped")

    def close(self) -> None:
        self._server.kill()  # it holds no state: every change is in the database
        self._server.wait()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _failure(self, what: str) -> RobbenchError:
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2] or "it gave no reason"
        return RobbenchError(f"The FiftyOne App {what} ({last}). Tags are kept; repeat the command.")


def _choose_port(wanted: int | None) -> int:
    try:
        return free_port(USUAL_PORT if wanted is None else wanted)
    except (OSError, OverflowError) as error:
        if wanted is None:
            return free_port()
        raise RobbenchError(f"Port {wanted} cannot be used ({error}). Choose another --port.") from None
