"""The App's web server. It has no login and serves any file that its user can read, so it stays on loopback."""

import getpass
import os
import shlex
import socket
from typing import Any, Self
from urllib.parse import quote, urlencode

from robbench.benchmark.inspection.database import LOOPBACK, connect, listening_port
from robbench.errors import RobbenchError

USUAL_PORT = 5151


class InspectionApp:
    """Starts in the background, and stops on `close`, at the end of a `with` block, or with this process.

    Without a port it takes 5151, or any free one if that is in use.
    """

    def __init__(self, port: int | None = None) -> None:
        connect()
        self.port = _free_port(port)
        self._service = _serve(self.port)

    def url(self, dataset: str, view: str | None = None) -> str:
        """The address of a FiftyOne data set or of one of its saved views, once the server answers."""
        from fiftyone.core.utils import to_slug

        if listening_port(self._service, self.port) is None:
            raise RobbenchError(f"The FiftyOne App did not start on port {self.port}. Try another --port.")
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
        """Block until the server ends."""
        self._service.wait()

    def close(self) -> None:
        self._service.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _serve(port: int) -> Any:
    from fiftyone.core.service import ServerService, Service

    class OwnServer(ServerService):  # type: ignore[misc]
        start = Service.start  # the parent's would adopt whatever server answers on the port, however that is bound

    return OwnServer(port, address=LOOPBACK, do_not_track=True)


def _free_port(wanted: int | None) -> int:
    with socket.socket() as probe:
        if os.name == "posix":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as the server does
        try:
            probe.bind((LOOPBACK, USUAL_PORT if wanted is None else wanted))
        except (OSError, OverflowError) as error:
            if wanted is not None:
                raise RobbenchError(f"Port {wanted} cannot be used ({error}). Choose another --port.") from None
            probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
