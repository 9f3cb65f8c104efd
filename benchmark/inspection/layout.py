"""The saved views, and how the App first lays out the fields."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from robbench.benchmark.inspection.table import COVERED, GAP, GENERATED, WEIGHT, Block, fields_of
from robbench.benchmark.inspection.targets import Model

LEAST_SURE = 200
GENERATED_OUTLIERS, MOST_SUSPECT = "Generated outliers", "Most suspect"


def save_views(dataset: Any, blocks: list[Block], models: list[Model]) -> list[str]:
    fields, names = {name for _, name, *_ in fields_of(blocks)}, []
    for name, view, description in _views(dataset, fields, models):
        dataset.save_view(name, view, description=description, overwrite=True)
        names.append(name)
    return names


def _views(dataset: Any, fields: set[str], models: list[Model]) -> Iterator[tuple[str, Any, str]]:
    generated, real = dataset.match({"kind": GENERATED}), dataset.match({"kind": {"$ne": GENERATED}})
    judged = generated if models else real
    if models and "judge_doubt" in fields:
        outliers = generated.match({"judge_outlier_probability": {"$gt": 0.5}})
        yield (
            GENERATED_OUTLIERS,
            outliers.sort_by("judge_outlier_probability", reverse=True),
            "Samples that the judge takes for outliers, the surest first",
        )
    if "judge_doubt" in fields:
        yield (
            "Least sure",
            judged.exists("judge_doubt").sort_by("judge_doubt", reverse=True).limit(LEAST_SURE),
            "The judge's probability is nearest a half",
        )
    if "judge_neither" in fields:
        yield (
            "Neither inlier nor outlier",
            judged.match({"judge_neither": True}).sort_by("judge_strangeness", reverse=True),
            "Mush, or unlike anything that the judge knows",
        )
    if models:
        yield (
            "Likely copies",
            generated.match({"is_copy": True}).sort_by("nearest_distance"),
            "Samples that copy a training image; the media field with_nearest shows both",
        )
    if len(models) > 1:
        yield (
            "Runs side by side",
            generated.sort_by([("position", 1), ("source", 1)]),
            "The first sample of each run, then the second of each, and so on",
        )
    for label in (model.label for model in models):
        yield (
            f"Not covered by {label}",
            dataset.match({COVERED + label: False}).sort_by(GAP + label, reverse=True),
            "Clean images that no sample comes near, the farthest first",
        )
        if WEIGHT + label in fields:
            yield (
                f"Weighted down by {label}",
                dataset.match({WEIGHT + label: {"$lt": 1}}).sort_by(WEIGHT + label),
                "Training images under the mean weight, the lightest first",
            )
    if "audit_score" in fields:
        audited = real.exists("audit_score")
        yield MOST_SUSPECT, audited.sort_by("audit_score", reverse=True), "Real images by the audit's score"
        yield (
            "Flagged by the audit",
            real.match({"audit_flagged": True}).sort_by([("audit_group", 1), ("audit_score", -1)]),
            "What the audit would drop, group by group",
        )
    if "truth" in fields:
        yield "True outliers", dataset.match({"truth": "outlier"}), "The outliers that the data set was built with"
    if {"truth", "audit_score"} <= fields:
        wrong = [{"truth": "outlier", "audit_flagged": False}, {"truth": "inlier", "audit_flagged": True}]
        yield "Audit mistakes", dataset.match({"$or": wrong}), "Outliers that it missed, and inliers that it flagged"


def arrange(dataset: Any, blocks: list[Block]) -> None:
    """Group the sidebar's fields, and save a workspace with the plot beside the grid."""
    import fiftyone as fo
    from fiftyone.core.odm.dataset import ActiveFields

    config, fields = dataset.app_config, list(fields_of(blocks))
    groups = {group: [name for _, name, *_ in members] for group, members in groupby(fields, lambda field: field[0])}
    names = [name for _, name, *_ in fields]
    others = [name for name in dataset.get_field_schema() if name not in names and name not in ("tags", "metadata")]
    metadata = [name for name in dataset.get_field_schema(flat=True) if name.startswith("metadata.")]
    config.sidebar_groups = [
        fo.SidebarGroupDocument(name="tags", paths=[]),
        *(fo.SidebarGroupDocument(name=group, paths=paths, expanded=True) for group, paths in groups.items()),
        fo.SidebarGroupDocument(name="other", paths=others, expanded=False),
        fo.SidebarGroupDocument(name="metadata", paths=metadata, expanded=False),
    ]
    config.active_fields = config.active_fields or ActiveFields(paths=["source"], exclude=False)
    config.color_scheme = config.color_scheme or fo.ColorScheme(color_by="value")
    if "with_nearest" in names and "with_nearest" not in config.media_fields:
        config.media_fields.append("with_nearest")
        config.media_fallback = True
    dataset.save()

    panels = [fo.Panel(type="Samples", pinned=True), fo.Panel(type="Embeddings")]
    halves = [fo.Space(children=[panel], active_child=panel.component_id) for panel in panels]
    dataset.save_workspace("Plot", fo.Space(children=halves, orientation="horizontal"), overwrite=True)
