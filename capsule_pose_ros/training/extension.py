"""`train --from`: adds runs to a model whose own recordings are gone. Its landmarks stand in for them.

If its wall has moved, the runs are mapped afresh, and the old landmarks then follow the wall as far as that is known.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.world_frame import METRIC_WORLD_FRAME_ID, is_untied
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Inheritance, Reconstruction, RigCamera
from capsule_pose_ros.mapping.anchoring import fit_to_poses
from capsule_pose_ros.mapping.label_fit import robust_sigmas
from capsule_pose_ros.mapping.mapper import MappingError, start
from capsule_pose_ros.mapping.reseating import followed, has_new_shape, joined
from capsule_pose_ros.mapping.seeding import add_patches
from capsule_pose_ros.mapping.settings import RESEATING, ROUNDS
from capsule_pose_ros.runtime.progress import say
from capsule_pose_ros.training.labels import label_field, label_sigmas, with_field
from capsule_pose_ros.training.mapped import Mapped, Recovery
from capsule_pose_ros.training.placing import Placed, bridged, place
from capsule_pose_ros.training.recovery import checked_sigmas, finished, recover, with_paths
from capsule_pose_ros.training.rounds import Rounds
from capsule_pose_ros.training.selection import as_keyframes, carried, spaced_rows, with_poses
from capsule_pose_ros.training.settings import EXTENSION, RECOVERY
from capsule_pose_ros.training.video import every_frame, report_left_out
from capsule_pose_ros.vision.view import working_view


def recover_from(base: MapModel, runs: Sequence[Run], limit: int) -> Mapped:
    """As `recovery.recover`, but the model gives the frame and the scale."""
    every, depth_m, view = every_frame(runs), base.settings.depth_m, working_view(runs[0].camera)
    placed = place(base, every, is_posed=False)
    if has_moved(base, placed, view):
        return with_followers(base, placed, recover(runs, limit, lambda *mapped: _tied(base, placed, *mapped)))
    every, has_pose = bridged(every, placed, depth_m)
    say(f"{len(placed.rows)} of {len(every)} frames show the model's wall, and {has_pose.sum()} have a pose.")
    report_left_out(every, ~has_pose)
    frames = every.cut(has_pose)
    chosen = spaced_rows(frames, depth_m, min(limit, RECOVERY.max_keyframes), EXTENSION.step)
    rounds = Rounds(frames.select(chosen), view, EXTENSION.recovered_radii)
    started = start_from(base, placed.within(frames.select(chosen)), view, rounds.pyramids)
    frames, chosen, reconstruction, pyramids = finished(frames, chosen, started, rounds)
    sigmas = checked_sigmas(reconstruction, rounds.lens_shares, label_sigmas(base))
    frames = with_field(with_paths(frames, chosen), label_field(base))
    recovery = Recovery(base.card.world_frame_id, sigmas, label_sigmas(base))
    return Mapped(reconstruction, frames, pyramids=pyramids, recovery=recovery)


def has_moved(base: MapModel, placed: Placed, view: CameraModel, is_posed: bool = False) -> bool:
    """Whether the wall has a new shape, or, by the frames' given poses, lies elsewhere in the lab."""
    is_moved = has_new_shape(_as_seen(base, placed, view))
    if is_posed and not is_moved:
        found, depth_m = placed.lab_poses, base.settings.depth_m
        fit, sigmas = fit_to_poses(found, Poses.from_trajectory(placed.frames.truth.select(placed.rows)), depth_m)
        noise = RESEATING.moved_sigmas * np.maximum(sigmas, label_sigmas(base))
        offsets = robust_sigmas((found.inverse() @ fit.poses(found)).steps)
        is_moved = bool((offsets > np.maximum(noise, RESEATING.least_move * np.array([depth_m, 1.0]))).any())
    if is_moved:
        say(f"The wall has moved since {base.folder} was trained.")
    return is_moved


def start_from(base: MapModel, placed: Placed, view: CameraModel, pyramids: np.ndarray) -> Reconstruction:
    """The model's map, with the frames as keyframes. Where they show no old patch, corners give new ones a depth."""
    frames = with_poses(placed.frames, carried(placed.frames, placed.rows, placed.poses, 1.0))
    seen = _as_seen(base, placed, view)
    started = replace(seen, keyframes=as_keyframes(frames), observations=placed.seen.select(slice(0)), rounds=1)
    is_beyond = ~np.isin(np.arange(len(frames)), placed.rows)
    if len(rows := np.flatnonzero(is_beyond)) >= EXTENSION.min_frames:
        # Those frames may merely be blurred.
        with suppress(MappingError):
            corners, numbers = start(view, as_keyframes(frames.cut(is_beyond)), pyramids[rows]), range(len(rows))
            anchors_m = {int(rows[each]): corners.points_in(each) for each in numbers[:: len(ROUNDS.seed_phases)]}
            return replace(started, map=add_patches(view, started.keyframes, pyramids, started.map, anchors_m))
    return started


def with_followers(base: MapModel, placed: Placed, mapped: Mapped) -> Mapped:
    """Adds the model's landmarks to a fresh map of its wall, which has moved."""
    fresh, placed = mapped.reconstruction, placed.within(mapped.frames)
    seen, poses = _as_seen(base, placed, fresh.view), fresh.keyframes.poses.select(placed.rows)
    seen = fit_to_poses(placed.poses, poses, fresh.depth_m)[0].reconstruction(seen)
    assert mapped.pyramids is not None
    old = followed(replace(seen, keyframes=replace(seen.keyframes, poses=poses)), fresh, mapped.pyramids)
    say(
        f"{len(old) / len(seen.map):.0%} of the model's patches follow the wall. The others lie too far from what the "
        "new runs show, and are dropped."
    )
    return replace(mapped, reconstruction=joined(old, fresh))


def _as_seen(base: MapModel, placed: Placed, view: CameraModel) -> Reconstruction:
    """The model's map, with the frames that were found in it."""
    old, keyframes = Map.from_arrays(base.arrays), as_keyframes(placed.frames.select(placed.rows))
    keyframes, inheritance = replace(keyframes, poses=placed.poses), Inheritance(old.next_id, *RESEATING.known_texels)
    return Reconstruction((RigCamera(view),), keyframes, (), old, placed.seen, inheritance=inheritance)


def _tied(
    base: MapModel, placed: Placed, reconstruction: Reconstruction, frames: PosedFrames
) -> tuple[Reconstruction, str, np.ndarray]:
    """As `anchors.anchored`. A wall that has changed its shape may have shifted too, which no image shows."""
    placed, frame_id = placed.within(frames), base.card.world_frame_id
    poses = Poses.from_trajectory(frames.truth.select(placed.rows))
    if not is_untied(frame_id):
        frame_id = METRIC_WORLD_FRAME_ID
        say(f"No poses say where the wall now lies in the lab, so the model's frame becomes `{frame_id}`.")
    fit, _ = fit_to_poses(poses, placed.poses, base.settings.depth_m)
    return fit.reconstruction(reconstruction), frame_id, np.zeros(2)
