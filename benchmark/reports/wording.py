"""How scores are put into words, in the terminal and in reports alike."""

from robbench.benchmark.scoring.metrics import DISTANCES
from robbench.leaderboard.scores import Evaluation

MEANINGS = {
    "outlier_ratio": "samples that are outliers",
    "neither_ratio": "neither inlier nor outlier",
    "thinned_share": "in the thinned class",
    "fid": "distance; lower is better",
    "kid": "distance; lower is better",
    "fid_legacy": "pytorch-fid's protocol",
    "fid_legacy_jpeg": "the same, through JPEG",
    "fd_dinov2": "distance; lower is better",
    "precision": "samples near real images",
    "recall": "real images near samples",
    "tail_coverage": "rarest tenth covered",
    "copy_ratio": "copies of training images",
}


def format_score(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    if metric in DISTANCES:
        return f"{value:.5f}" if metric == "kid" else f"{value:.2f}"
    return f"{value:.1%}"


def remarks(evaluation: Evaluation) -> list[str]:
    lines = []
    details = evaluation.metrics["outlier_ratio"].details if "outlier_ratio" in evaluation.metrics else {}
    if "leakage" in details:
        lines.append(
            f"Leakage: {details['leakage']:.2f} times the {details['training_ratio']:.1%} in the training data."
        )
    if "uncorrected" in details:
        lines.append(
            f"Judge: counted {details['uncorrected']:.1%}, with {details['false_positive_rate']:.2%} false positives "
            f"and {details['false_negative_rate']:.2%} false negatives."
        )
    for reason in dict.fromkeys(evaluation.missing.values()):
        lines.append(
            f"Missing {', '.join(name for name, why in evaluation.missing.items() if why == reason)}: {reason}"
        )
    lines += [f"Unranked: {reason}" for reason in evaluation.unranked]
    return lines + [f"Note: {note}" for note in evaluation.notes]
