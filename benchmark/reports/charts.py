"""Line charts and sample sheets as data URLs, so that a page needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from PIL import Image

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # told apart by colour-blind readers

Line = Sequence[tuple[float, float]]


def _url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def picture_url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "PNG")
    return _url("png", content)


def chart_url(lines: Mapping[str, Line], level: float | None = None, from_zero: bool = False) -> str:
    """Values against images seen. Given `level`, the values are shares and it marks the share in the data."""
    figure = Figure(figsize=(4.8, 3), layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=COLOURS)
    for label, line in lines.items():
        axes.plot(*zip(*line, strict=True), label=label, marker="o" if len(line) <= 20 else None, markersize=4)
    if level is not None:
        axes.axhline(level, color="#666", linestyle="--", linewidth=1, label="training data")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if from_zero:
        axes.set_ylim(0, 1.15 * axes.dataLim.ymax or None)
    axes.set_xlim(left=0)
    axes.set_xlabel("images seen")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    for text in figure.legend(loc="outside upper center", ncols=3, frameon=False).get_texts():
        text.set_parse_math(False)
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return _url("svg+xml", content)
