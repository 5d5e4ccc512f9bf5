"""Readies the kernels that a frame needs, so that no live frame waits for them."""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numba.core.event import Event, Listener, install_listener

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.rest import CodecRest, NoiseRenewal
from capsule_pose_ros.localization.screening import Screen, is_blurred
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.viewpoints import Viewpoints
from capsule_pose_ros.runtime.kernel import read_only
from capsule_pose_ros.tracking.alignment import FINE, Aligner
from capsule_pose_ros.tracking.contraction import fit_contraction
from capsule_pose_ros.tracking.forecast import Forecast
from capsule_pose_ros.tracking.lens import LensProbe
from capsule_pose_ros.tracking.nonrigid import GLANCE, fit_nonrigid
from capsule_pose_ros.tracking.places import Places
from capsule_pose_ros.tracking.seen_wall import SeenWall
from capsule_pose_ros.tracking.sweep import Sweep
from capsule_pose_ros.vision.fixed_pattern import BANDS, add_steps, subtract_stripes
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.patches import Patches, widen_in_depth
from capsule_pose_ros.vision.picture import Picture
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.resection import resect, step_between, stepped
from capsule_pose_ros.vision.shutter import RowTimes, flows_px
from capsule_pose_ros.vision.view import Rectifier

VIEW = CameraModel(64, 64, 64.0, 64.0, 32.0, 32.0)


class _NotCached(Exception):
    pass


class _RefuseCompiling(Listener):
    def on_start(self, event: Event) -> None:
        raise _NotCached

    def on_end(self, event: Event) -> None:
        pass


@cache
def load_kernels(mapping: bool = False) -> None:
    """Where the cache lacks them, another process fills it: the compiler never gives back the 120 MB that it takes."""
    try:
        with install_listener("numba:compile", _RefuseCompiling()):
            _call_kernels(mapping)
    except _NotCached:
        print("Compiling the localizer for this machine; this happens once.", file=sys.stderr)
        subprocess.run(
            [sys.executable, "-m", __name__, *["mapping"] * mapping], cwd=Path(__file__).parents[2], capture_output=True
        )
        _call_kernels(mapping)


def _call_kernels(mapping: bool) -> None:
    """With made-up matches for those that a blank frame would not reach."""
    blank = np.zeros((VIEW.height, VIEW.width, 3), np.uint8)
    pyramid, picture = build_pyramid(blank), Picture.from_bgr(blank)
    build_pyramid(blank, Rectifier(VIEW, VIEW.resized(VIEW.width // 2, VIEW.height // 2)))
    picture.warped_onto(picture)
    Screen().usable(blank, 0.0)
    is_blurred(blank)
    NoiseRenewal().follow(change := picture.change_to(picture))
    CodecRest().follow(change)
    Viewpoints(np.zeros((0, 3, 4)), 1.0).covariance(Pose.identity())
    add_steps(picture.grey, np.zeros((2, BANDS, VIEW.width), np.float32))
    subtract_stripes(read_only(blank), np.zeros((BANDS, VIEW.width), np.int16))
    points_m, matches = np.tile(np.eye(3, dtype=np.float32) + 1, (2, 1)), matches_at(np.zeros((6, 2)), 1.0)
    sweep, rows = Sweep(replace(VIEW, readout_s=1.0), VIEW), np.arange(len(matches))
    forecast = Forecast(sweep, wall=SeenWall(rows, points_m, points_m, np.ones(len(rows)), points_m))
    Aligner(Patches.blank(2), VIEW, 1.0).run((FINE,), pyramid, Pose.identity(), forecast)
    widen_in_depth(matches, rows, Pose.identity().matrix, points_m, points_m, np.zeros(len(rows), np.float32))
    axes_m = np.stack([points_m, np.ones_like(points_m)], axis=1)
    fit_contraction(VIEW.matrix, Pose.identity(), points_m, axes_m, matches, np.zeros(6), 1.0, None)
    step_between(Pose.identity(), stepped(Pose.identity(), np.zeros(6)))
    LensProbe(VIEW, VIEW).fit(Pose.identity(), points_m, matches)
    resect(VIEW.matrix, Pose.identity(), points_m, matches, FINE.slacks_px, np.ones(6))
    Places.empty().search(VIEW, pyramid, Map.empty())
    fit_nonrigid(VIEW.matrix, Pose.identity(), points_m, matches, np.zeros(6), 1.0, 0.0, GLANCE)
    if mapping:
        from capsule_pose_ros.mapping.rehearsal import rehearse

        rehearse()
        flows_px(VIEW, points_m, np.zeros(6))
        RowTimes(VIEW, VIEW).at(np.zeros((1, 2)))


if __name__ == "__main__":
    _call_kernels("mapping" in sys.argv)
