"""The figures of a run's report. Each function draws on a figure that the caller owns. `unit` names a millimetre."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from capsule_pose_ros.core.estimate import error_bounds
from capsule_pose_ros.evaluation.frame_table import TO_MM_AND_DEG
from capsule_pose_ros.evaluation.score import Score
from capsule_pose_ros.evaluation.wall_plots import draw_wall, label_axes, sides
from capsule_pose_ros.wall.surface import Surface

# Okabe and Ito's colours, which colour-blind readers can tell apart.
TRUTH_COLOUR, ESTIMATE_COLOUR, BOUND_COLOUR, LOST_COLOUR = "#000000", "#0072b2", "#56b4e9", "#d55e00"
# A loss is drawn at least this share of the run wide, so that one frame in an hour still shows.
MIN_LOSS_SHARE = 0.003


def draw_paths(figure: FigureBase, score: Score, surface: Surface | None, wrong: np.ndarray, unit: str) -> None:
    """From two sides, inside the wall if there is one. `wrong` marks frames.

    Without truth, a loss is marked where the last pose before it was.
    """
    prediction = score.prediction
    estimated_mm, true_mm = 1e3 * prediction.poses.positions_m, 1e3 * score.path.positions_m
    if score.has_truth:
        lost_mm, lost_name = true_mm[~score.posed], "no pose"
    else:
        starts = prediction.losses()[:, 0]
        lost_mm, lost_name = estimated_mm[np.cumsum(prediction.posed)[starts[starts > 0]] - 1], "lost here"
    layers = [
        (lost_name, lost_mm, {"marker": "o", "ms": 6, "mec": "white", "mew": 0.3, "color": LOST_COLOUR, "zorder": 4}),
        ("estimate", estimated_mm, {"marker": ".", "ms": 5, "color": ESTIMATE_COLOUR}),
        ("truth", true_mm, {"linestyle": "-", "linewidth": 0.7, "color": TRUTH_COLOUR}),
        ("wrong", estimated_mm[wrong[prediction.posed]], {"marker": "X", "ms": 9, "color": "#c0182b", "zorder": 5}),
    ]
    views = sides(surface.vertices_m if surface else np.vstack([true_mm, estimated_mm]))[::2]
    for axes, side in zip(figure.subplots(1, 2), views, strict=True):
        if surface:
            draw_wall(axes, side, surface, surface.colours_rgb, opacity=0.45)
        for name, points_mm, style in layers:
            if len(points_mm):
                axes.plot(*points_mm[:, list(side[:2])].T, label=name, **{"linestyle": "", **style})
        label_axes(axes, side, unit)
        axes.set_adjustable("datalim")
        axes.autoscale()
    figure.legend(handles=axes.lines, loc="outside upper center", ncols=4, frameon=False)


def draw_errors(figure: FigureBase, score: Score, unit: str) -> None:
    """The errors and the model's own bounds on them over time, above a row for each reason that a frame had no pose."""
    seconds, prediction = frame_seconds(score), score.prediction
    errors, bounds = np.full((2, len(seconds), 2), np.nan)
    errors[score.scored & prediction.posed] = score.errors[score.posed] * TO_MM_AND_DEG
    if prediction.covariances is not None:
        bounds[prediction.posed] = error_bounds(prediction.covariances) * TO_MM_AND_DEG
    rows = {reason: prediction.reasons == reason for reason in sorted(set(prediction.reasons[~prediction.posed]))}
    if score.has_truth and not score.scored.all():
        rows["no ground truth"] = ~score.scored
    labels = [f"position ({unit})", "rotation (deg)"] if np.isfinite([errors, bounds]).any() else []
    heights = [3.0] * len(labels) + [0.8 * len(rows)] * bool(rows)
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]

    for axes, label, error, bound in zip(panels, labels, errors.T, bounds.T, strict=False):
        if np.isfinite(bound).any():
            axes.fill_between(seconds, bound, step="mid", color=BOUND_COLOUR, alpha=0.45, lw=0.5, label="95% bound")
        if np.isfinite(error).any():
            axes.plot(seconds, error, ".", markersize=3, color=ESTIMATE_COLOUR, label="error")
        _draw_spans(axes, seconds, ~prediction.posed, (0, 1), color=LOST_COLOUR, alpha=0.3, label="no pose")
        axes.set(ylabel=label, ylim=(0, None))
    for row, (reason, frames) in enumerate(rows.items()):
        colour = LOST_COLOUR if (frames & ~prediction.posed).sum() == frames.sum() else "grey"
        _draw_spans(panels[-1], seconds, frames, ((row + 0.05) / len(rows), 0.4 / len(rows)), color=colour)
        name = f"{reason} ({frames.sum()})"
        panels[-1].text(0.01, (row + 0.55) / len(rows), name, transform=panels[-1].transAxes, fontsize="small")
        panels[-1].set_yticks([])
    panels[-1].set(xlabel="time (s)", xlim=(-0.01 * seconds[-1], 1.01 * seconds[-1] or 1))
    if labels:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)


def draw_rmse_by_length(figure: FigureBase, rows: list[dict[str, float]]) -> None:
    axes = figure.subplots()
    rmses_mm = [row["mean_rmse_mm"] for row in rows]
    axes.bar_label(
        axes.bar([f"{100 * row['length_m']:g}" for row in rows], rmses_mm, color=ESTIMATE_COLOUR), fmt="%.2f"
    )
    axes.set(xlabel="length of path (cm)", ylabel="position RMSE (mm)")
    axes.margins(y=0.15)


def frame_seconds(score: Score) -> np.ndarray:
    return (score.prediction.stamps_ns - score.prediction.stamps_ns[0]) / 1e9


def _draw_spans(axes: Axes, seconds: np.ndarray, frames: np.ndarray, band: tuple[float, float], **style: Any) -> None:
    """A bar over each stretch of the marked `frames`. `band` is its foot and height, as shares of the axes."""
    first, after = np.flatnonzero(np.diff(frames, prepend=False, append=False)).reshape(-1, 2).T
    half_s = max(seconds[-1] / max(len(seconds) - 1, 1), MIN_LOSS_SHARE * seconds[-1]) / 2 or 0.5
    if len(first):
        spans = np.column_stack([seconds[first] - half_s, seconds[after - 1] - seconds[first] + 2 * half_s])
        axes.broken_barh(spans.tolist(), band, transform=axes.get_xaxis_transform(), linewidth=0, **style)
