"""The figures that the papers print. They are shown apart from the board, and never ranked with it."""

import json
from pathlib import Path

from robbench.leaderboard.layout import Sheet


def reported_sheets(track: str | None = None) -> list[Sheet]:
    tracks = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return [Sheet(**sheet) for name, sheets in tracks.items() if track in (None, name) for sheet in sheets]
