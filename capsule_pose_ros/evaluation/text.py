"""A summary in words, for the terminal and the report alike."""

from typing import Any

from capsule_pose_ros.evaluation.prediction import POSED_REASONS
from capsule_pose_ros.evaluation.score import PAPER_PATH_M


def summary_rows(summary: dict[str, Any]) -> dict[str, str]:
    """A label and a sentence for each figure that exists."""
    position, rotation = summary["published_position_mm"], summary["published_rotation_deg"]
    rows = {
        "Published": f"{summary['frames_published']} of {summary['frames_scored']} frames "
        f"({summary['share_published']:.1%})",
        "Within 5 mm and 5 deg": f"{summary['share_within_5mm_5deg']:.1%} of frames; "
        f"{summary['published_outside_5mm_5deg']} published outside",
        "Median of all frames": "none: half the frames or more have no pose"
        if summary["median_position_mm"] is None
        else _error(summary["median_position_mm"], summary["median_rotation_deg"]),
    }
    if position:
        rows["RMSE of published"] = _error(position["rmse"], rotation["rmse"])
        rows["Worst published"] = _error(position["max"], rotation["max"])
    for row in summary["rmse_by_path_length"]:
        if row["length_m"] == PAPER_PATH_M:
            rows["RMSE over 18 cm of path"] = f"{row['mean_rmse_mm']:.3f} mm (stretches: {row['stretches']})"
    if tolerances := summary["tolerances"]:
        rows["Model's tolerances"] = (
            f"{tolerances['position_mm']:.1f} mm, {tolerances['rotation_deg']:.1f} deg; "
            f"{summary['published_outside_tolerances']} published outside"
        )
    if summary["covariance_coverage_95"] is not None:
        rows["Inside the 95% region"] = f"{summary['covariance_coverage_95']:.1%} of published"
    if latency := summary["latency_ms"]:
        rows["Latency"] = f"median {latency['median']:.2f} ms, p99 {latency['p99']:.2f} ms, max {latency['max']:.1f} ms"
    if summary["alignment"]:
        rows["Alignment"] = f"Sim(3) fitted to the truth, scale {summary['alignment']['scale']:.4g}"
    if unscored := summary["frames"] - summary["frames_scored"]:
        rows["Not scored"] = f"{unscored} frames without ground truth"
    if summary["frames_published"] < summary["frames_scored"]:
        reason, count = next(item for item in summary["reasons"].items() if item[0] not in POSED_REASONS)
        rows["Commonest refusal"] = f"{count} frames: {reason}"
    if (summary["published_outside_tolerances"] or 0) > summary["frames_published"] / 2:
        rows["Check the ground truth"] = (
            "Most poses are far off. It must be the optical frame's pose, in metres and qx qy qz qw."
        )
    return rows


def format_summary(summary: dict[str, Any]) -> str:
    return "\n".join(f"{label:<25}{text}" for label, text in summary_rows(summary).items())


def _error(position_mm: float, rotation_deg: float) -> str:
    return f"{position_mm:.3f} mm, {rotation_deg:.3f} deg"
