"""Keeps paths, user names and host names out of submissions."""

import getpass
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

# From the root, a home folder, a drive or a share; the slashes of a URL and of "moons/base5" do not count.
LOCAL_PATH = re.compile(
    r"""(?:(?<![^\s"'=(,:])(?:~\w*/|/(?=[^/\s]))|(?<!\w)[A-Za-z]:[\\/](?!/)|\\\\\w|file://)[^"']*"""
)


def scrubbed(value: Any) -> Any:
    """A copy of JSON data in which paths, and this machine's user and host names, are placeholders."""
    names = {socket.gethostname().split(".")[0]}
    with suppress(OSError, KeyError):  # a container's user may have no name
        names.add(getpass.getuser())
    private = re.compile("|".join(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])" for name in names if name) or "(?!)")

    def scrub(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: scrub(member) for name, member in part.items()}
        if isinstance(part, list):
            return [scrub(member) for member in part]
        return private.sub("<name>", LOCAL_PATH.sub("<path>", part)) if isinstance(part, str) else part

    return scrub(value)


def fields_with_paths(value: dict[str, Any] | list[Any], prefix: str = "") -> Iterator[str]:
    for name, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(member, dict | list):
            yield from fields_with_paths(member, f"{prefix}{name}.")
        elif isinstance(member, str) and LOCAL_PATH.search(member):
            yield f"{prefix}{name}"
