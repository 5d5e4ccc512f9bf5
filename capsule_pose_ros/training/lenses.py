"""The lens that each run is mapped with at first, and what is said of it at the end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.run import Run, is_guessed
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.mapping.lens_fit import fit_camera
from capsule_pose_ros.mapping.mapper import MappingError
from capsule_pose_ros.mapping.settings import LENSES
from capsule_pose_ros.runtime.progress import say
from capsule_pose_ros.training.settings import REFINEMENT
from capsule_pose_ros.training.video import every_frame, pieces_of, reconstruction_of
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays, sees, unproject, working_view


def with_first_lenses(runs: Sequence[Run], known: Mapping[CameraModel, CameraModel]) -> list[Run]:
    """`known` are those that an earlier training refined. Uncalibrated runs of one size share one estimate."""
    lenses = dict(known)
    for run in runs:
        if is_guessed(run.camera) and run.camera not in lenses:
            say(f"{run.folder} has no calibration, so its lens is estimated from the video.")
            lenses[run.camera] = _estimated(every_frame([each for each in runs if each.camera == run.camera]))
    return [replace(run, camera=lenses.get(run.camera, run.camera)) for run in runs]


def _estimated(frames: PosedFrames) -> CameraModel:
    """From the first of a few clips that determines it. Each is mapped with the last estimate, until that settles."""
    clips = np.array_split(np.arange(len(frames)), max(len(frames) // REFINEMENT.clip_frames, 1))
    for clip in clips[:: -(-len(clips) // REFINEMENT.clips)]:
        lens = frames.runs[0].camera
        for _ in range(REFINEMENT.max_growths):
            part = frames.select(clip).with_cameras([lens] * len(frames.runs))
            if not (pieces := pieces_of(part, working_view(lens))):
                break
            fit = fit_camera(reconstruction_of(pieces[0], part), lens, LENSES.guessed_sigma, (True, False))
            lens = replace(fit.corrected, name="estimated", readout_s=0.0)
            if np.abs(fit.error[:4]).max() < REFINEMENT.regrown_lens_error:
                if np.sqrt(fit.covariance.diagonal()[:4]).max() < REFINEMENT.max_estimate_sigma:
                    return lens
                break
    raise MappingError(
        "it has no camera.yaml, and the video does not determine the lens. That takes a camera that tilts and pans "
        "while it travels, in front of a wall that rests. Record that, or run `capsule-pose calibrate camera`."
    )


def lens_change(view: CameraModel, before: CameraModel, after: CameraModel) -> float:
    """The RMS of how far the points of the view move in the image, in focal lengths."""
    rays = pixel_rays(view, pixel_grid(view.width, view.height)[::8, ::8])
    shifts_px = (after.project(rays) - before.project(rays))[sees(before, rays)]
    return float(np.sqrt(np.square(shifts_px).sum(axis=1).mean()) / after.fx)


def report_lenses(runs: Sequence[Run], refined: Mapping[CameraModel, CameraModel]) -> None:
    for given, lens in refined.items():
        folder = next(run.folder for run in runs if run.camera == given)
        if is_guessed(given):
            field_deg = np.degrees(np.arctan(np.abs(unproject(lens, _sides(lens))[:, 0])).sum())
            say(f"{folder}: the lens has a focal length of {lens.fx:.1f} pixels, and sees {field_deg:.0f} deg across.")
        elif lens != given:
            say(f"{folder}: camera.yaml does not fit the images: {_differences(given, lens)}. Training corrects that.")
        if abs(lens.readout_s - given.readout_s) >= REFINEMENT.reported_readout_s:
            say(f"{folder}: the camera has a rolling shutter, which reads its rows in {1e3 * lens.readout_s:.0f} ms.")


def _differences(given: CameraModel, lens: CameraModel) -> str:
    focals, centre_px = 100 * (given.fx / lens.fx - 1), np.hypot(given.cx - lens.cx, given.cy - lens.cy)
    rays = np.insert(unproject(lens, _sides(lens)), 2, 1.0, axis=1)
    bend_px = np.abs(replace(lens, distortion=given.distortion).project(rays) - _sides(lens)).max()
    return (
        f"its focal lengths are {focals:+.1f}% and {100 * (given.fy / lens.fy - 1):+.1f}% off, its centre "
        f"{centre_px:.1f} pixels, and its distortion {bend_px:.1f} pixels at the sides"
    )


def _sides(lens: CameraModel) -> np.ndarray:
    return np.array([[0.0, lens.cy], [lens.width - 1, lens.cy]])
