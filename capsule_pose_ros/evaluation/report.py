"""The files that `evaluate` writes."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.evaluation import plots, text, wall_plots
from capsule_pose_ros.evaluation.frame_table import format_frames
from capsule_pose_ros.evaluation.page import data_url, figure_url, render_page
from capsule_pose_ros.evaluation.prediction import frames_at
from capsule_pose_ros.evaluation.run_wall import RunWall
from capsule_pose_ros.evaluation.score import Score
from capsule_pose_ros.formats.atomic import check_output, together
from capsule_pose_ros.formats.recording import Recording
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.tum import format_tum
from capsule_pose_ros.formats.world_frame import NOT_METRES, is_unscaled
from capsule_pose_ros.runtime.resources import NO_MODEL
from capsule_pose_ros.wall.coverage import UNSEEN_RGB

FILE_NAMES = ("estimate.tum", "truth.tum", "frames.csv", "report.html", "summary.json")
FRAMES_SHOWN = 6
THUMBNAIL_WIDTH_PX = 250
TONES = {"Good": "good", "Wrong poses": "bad", "No poses": "bad"}


def check_report_folder(folder: Path, overwrite: bool, inputs: list[Path | None]) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --out the name of a folder.")
    for path in (folder / name for name in FILE_NAMES):
        check_output(path, overwrite, "add --overwrite", inputs)
        if path.is_dir():
            raise InputError(f"{path} is a folder, where the report needs a file. Choose another --out.")


def write_report(
    folder: Path,
    score: Score,
    wall: RunWall | None,
    summary: dict[str, Any],
    recording: Recording,
    overwrite: bool,
    outside_images: bool,
) -> None:
    """`summary` has the `run`, `source` and `world_frame_id` too. Other files in the folder stay.

    A report gets passed on, so it shows images from outside a run's folder only with `outside_images`.
    """
    contents = (
        format_tum(score.prediction.poses),
        format_tum(score.path) if score.has_truth else None,
        format_frames(score, wall, not is_unscaled(summary["world_frame_id"])),
        _page(score, wall, summary, recording, outside_images),
        json.dumps(summary, indent=2, allow_nan=False) + "\n",
    )
    with together([folder / name for name in FILE_NAMES], overwrite) as drafts:
        for draft, content in zip(drafts, contents, strict=True):
            if content is not None:
                draft.write_text(content, "utf-8", errors="replace")


def _page(
    score: Score, wall: RunWall | None, summary: dict[str, Any], recording: Recording, outside_images: bool
) -> str:
    (verdict, grounds), galleries, coverage = text.verdict(summary), _galleries(score), summary["coverage"]
    shown = {index for captions in galleries.values() for index in captions}
    if isinstance(recording, Run) and not outside_images:
        shown = set(filter(recording.holds, shown))
    frame_id, missed = summary["world_frame_id"], []
    if coverage and coverage["share_seen"]:
        grounds += f" The run looked at {text.describe_coverage(coverage, frame_id)}."
        for each in coverage["missed"]:
            missed.append(text.describe_region(each["area_m2"], each["centre_m"], coverage["mapped_m2"], frame_id))
    if change := summary.get("lens_correction"):
        grounds += f" {text.describe_lens(change)}"
    if is_unscaled(frame_id):
        grounds += f" {NOT_METRES}."
    return render_page(
        "report",
        title=f"Evaluation of {summary['run']}",
        verdict=verdict,
        grounds=grounds,
        tone=TONES.get(verdict, ""),
        source="a map that grew during the run" if summary["source"] == NO_MODEL else summary["source"],
        summary=summary,
        rows=text.summary_rows(summary),
        figures=_figures(score, wall, summary),
        missed=missed,
        galleries=galleries,
        thumbnails={index: _thumbnail(frame.image_bgr) for index, frame in frames_at(recording, shown)},
        seconds=plots.frame_seconds(score),
    )


def _figures(score: Score, wall: RunWall | None, summary: dict[str, Any]) -> dict[str, str]:
    """Only those that have something to show."""
    prediction, unit, figures = score.prediction, text.length_unit(summary["world_frame_id"]), {}
    limit_mm, limit_deg, _ = text.yardstick(summary)
    wrong = np.zeros(len(prediction.posed), bool)
    wrong[score.scored] = score.posed & ~score.within(Tolerances(limit_mm / 1e3, np.radians(limit_deg)))
    if score.has_truth or prediction.posed.any():
        figures["The path"] = figure_url(4.6, plots.draw_paths, score, wall and wall.surface, wrong, unit)
    if len(score.estimate) or (prediction.covariances is not None and prediction.posed.any()):
        heading = "Errors" if score.has_truth else "The model's own bounds on its errors"
        figures[f"{heading} over time"] = figure_url(4.8, plots.draw_errors, score, unit)
    elif not prediction.posed.all():
        figures["Lost frames"] = figure_url(1.5, plots.draw_errors, score, unit)
    if summary["alignment"] and len(by_length := summary["rmse_by_path_length"]) > 1:
        figures["Drift: RMSE of stretches, each with its own fit"] = figure_url(
            2.4, plots.draw_rmse_by_length, by_length
        )
    if wall and wall.seen.any():
        surface = wall.surface
        colours_rgb = np.where(wall.seen[:, None], surface.colours_rgb, UNSEEN_RGB)
        legend = {"looked at": surface.colours_rgb.mean(axis=0), "missed": UNSEEN_RGB}
        height_in, marks = wall_plots.height_in(surface.vertices_m), (surface, colours_rgb, legend, wall.missed, unit)
        figures["The wall that the run looked at"] = figure_url(height_in, wall_plots.draw_marked_wall, *marks)
    return figures


def _galleries(score: Score) -> dict[str, dict[int, str]]:
    """Under each heading, a caption for each frame to show."""
    prediction = score.prediction
    errors = score.errors[score.posed]
    posed_frames = np.flatnonzero(score.scored & prediction.posed)
    worst = {
        int(posed_frames[row]): f"{1e3 * errors[row, 0]:.2f} mm, {np.degrees(errors[row, 1]):.2f} deg"
        for row in np.argsort(-errors[:, 0])[:FRAMES_SHOWN]
    }
    starts, ends = prediction.losses().T
    middles = (starts + ends - 1) // 2
    lost = {
        int(middles[row]): f"{ends[row] - starts[row]} in a row: {prediction.reasons[middles[row]]}"
        for row in np.argsort(starts - ends, kind="stable")[:FRAMES_SHOWN]
    }
    return {"Longest losses": lost, "Published frames with the largest position error": worst}


def _thumbnail(image_bgr: np.ndarray) -> str:
    scale = THUMBNAIL_WIDTH_PX / image_bgr.shape[1]
    small_bgr = cv2.resize(image_bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return data_url("jpeg", cv2.imencode(".jpg", small_bgr)[1].tobytes())
