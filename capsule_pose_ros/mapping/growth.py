"""The steps that make a map grow: adjust, seed, and forget what is of no use."""

from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Observations, Reconstruction
from capsule_pose_ros.mapping.anchoring import Similarity, fit_to_priors
from capsule_pose_ros.mapping.appearance import average_appearance, matched_again
from capsule_pose_ros.mapping.assumptions import Assumptions, velocity_changes
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.depth import DEPTH, local_planes, on_planes
from capsule_pose_ros.mapping.drift import drift_step
from capsule_pose_ros.mapping.growing_map import RECORD, GrowingMap
from capsule_pose_ros.mapping.growth_settings import DRIFT, GROWTH, LIMITS, SHUTTER, START, SWAY
from capsule_pose_ros.mapping.readout import readout_shifts_px, step_rates
from capsule_pose_ros.mapping.seeding import cut_patches
from capsule_pose_ros.mapping.thinning import thinned
from capsule_pose_ros.mapping.window import WindowProblem
from capsule_pose_ros.mapping.window_equations import Points, Sweeps
from capsule_pose_ros.vision.matching import match_all, pixels_of
from capsule_pose_ros.vision.patches import Patches
from capsule_pose_ros.vision.resection import OUTLIERS
from capsule_pose_ros.vision.view import pixel_rays


def adjust_newest(grown: GrowingMap, sway: float = 0.0) -> None:
    """Adjusts the newest keyframes, rates and averages their patches, and drops the newest one's outliers.

    The more the wall sways, the less the earlier observations count, so that the landmarks follow its present shape.
    """
    (first, landmarks), seen, newest = grown.window(), grown.seen, len(grown) - 1
    first, numbers = first if grown.first_free_id else min(max(first, 1), newest), np.full(len(grown.records), -1)
    landmarks = landmarks[(grown.is_tried | grown.mask(seen.of_keyframe(newest).landmarks))[landmarks]]
    numbers[landmarks] = np.arange(len(landmarks))
    rows, records = np.flatnonzero((numbers >= 0)[seen.landmarks]), grown.records[landmarks]
    owners, is_new, held = numbers[seen.landmarks[rows]], seen.keyframes[rows] >= first, grown.held[landmarks]
    earlier = np.bincount(owners[~is_new], minlength=len(landmarks))[owners]
    is_drawn = np.random.default_rng(0).random(len(rows)) * earlier < GROWTH.holding_observations
    rows = rows[is_new | (is_drawn | (seen.keyframes[rows] == records["host"][owners])) & ~held[owners]]
    near, patches = seen.select(rows), grown.patches.select(landmarks)
    near = near._replace(landmarks=numbers[near.landmarks])
    guesses = (np.ascontiguousarray(records[name]) for name in ("host", "nearness", "firmness"))
    points = Points(patches.points_m.astype(float), held, grown.trusts[landmarks], *guesses)
    recent, before = grown.keyframes(max(first - 4, 0)), min(first, 4)
    grown.rates[max(first - 1, 0) :] = step_rates(recent)[max(before - 1, 0) :]
    sweeps = Sweeps(grown.shutter.row_times.at(pixels_of(near.matches)), grown.shutter.readout_s, grown.rates)
    depth_m = float(np.median(np.linalg.norm(points.points_m - grown.poses.positions_m[-1], axis=1)))
    changes = velocity_changes(recent, before, depth_m).toarray()
    ages_s = 1e-9 * np.abs(grown.stamps_ns[-1] - grown.stamps_ns)
    moves_m = SWAY.change_factor * sway * depth_m * ages_s / np.hypot(ages_s, SWAY.changing_s)
    fit = WindowProblem(grown.cameras, grown.poses, first, points, near, sweeps, moves_m, changes).adjust()
    # Guessed depths mimic a readout.
    if records["solid"].mean() >= SHUTTER.solid_share and not grown.shutter.is_known:
        fitted = points._replace(points_m=fit.points_m, firmness=0 * points.firmness)
        # Fixed poses were fitted with the present readout, and would only confirm it. So all that count here are free.
        start = first - (first == 1)
        is_free = near.keyframes >= start
        own = near.select(is_free), sweeps._replace(times=sweeps.times[is_free]), moves_m
        grown.shutter.learn(*WindowProblem(grown.cameras, fit.poses, start, fitted, *own).readout_shortfall())
    if first == 1 and len(grown.cameras) == 1 and not grown.first_free_id and grown.has_scale:
        # One fixed keyframe leaves the scale free, but poses were published in it. So it stays, and is in no doubt.
        origin_m = grown.poses.positions_m[0]
        was_m, now_m = grown.poses.positions_m - origin_m, fit.poses.positions_m - origin_m
        scale = np.clip(
            np.vdot(was_m, now_m) / (np.vdot(now_m, now_m) + 1e-30), 1 / GROWTH.max_rescale, GROWTH.max_rescale
        )
        poses = Poses(fit.poses.rotations, origin_m + scale * now_m)
        outward = np.append(unit(now_m[-1]) @ poses.rotations[-1], np.zeros(3))
        across = np.eye(6) - np.outer(outward, outward)
        points_m, covariance = origin_m + scale * (fit.points_m - origin_m), across @ fit.covariance @ across
        fit = fit._replace(poses=poses, covariance=covariance, points_m=points_m)
    patches, grown.poses = _carried(patches, records["host"], grown.poses, fit.poses, fit.points_m), fit.poses

    grown.turn_sigma_rad = float(fit.covariance.diagonal()[3:].mean() ** 0.5)
    fits, is_newest = fit.chi2 < OUTLIERS.inlier_chi2, near.keyframes == newest
    is_hit = np.bincount(near.landmarks, is_newest & fits & (near.cameras == 0), len(landmarks)) > 0
    records["hits"] += is_hit & (records["hits"] < records["tries"])
    records["sigma"] = fit.depth_sigmas
    records["firmness"] *= fit.depth_sigmas > GROWTH.known_depth_sigma
    eyes_m = fit.poses.positions_m
    parallaxes = np.linalg.norm(unit(fit.points_m - eyes_m[-1]) - unit(fit.points_m - eyes_m[records["host"]]), axis=1)
    is_stereo = np.bincount(near.landmarks, fits * near.cameras, len(landmarks)) > 0
    records["solid"] |= is_hit & ((parallaxes > GROWTH.solid_parallax_rad) | is_stereo)
    strengths = np.bincount(near.landmarks, fits * near.matches["correlation"] ** 2) / np.bincount(near.landmarks)
    rated = records["hits"] > 1
    patches.qualities[rated] = (strengths * records["hits"] / (records["tries"] + 2)).clip(0.01, 1)[rated]
    due = np.isin(records["hits"], GROWTH.averaged_at) & is_hit & ~held
    young = _part(grown, patches.select(due), near.select(fits).of_landmarks(due))
    _assign(patches, due, average_appearance(young, grown.pyramids).patches)
    # The first matches were of a noisy template, at a guessed depth and tilt. Their errors are alike, and add up.
    averaged = _part(grown, patches.select(due), near.of_landmarks(due))
    seen.matches[rows[due[near.landmarks]]] = matched_again(averaged, grown.pyramids)
    _assign(grown.patches, landmarks[~held], patches.select(~held))
    grown.records[landmarks] = records

    kept = seen.select(rows[is_newest & fits])
    grown.seen = seen.select(slice(len(seen.keyframes) - np.count_nonzero(is_newest)))
    grown.add_observations(kept.landmarks, kept.matches, kept.cameras)
    again = is_newest & (records["host"][near.landmarks] != newest)
    trusts = points.trusts[near.landmarks[again]]
    chi2 = trusts @ fit.chi2[again].clip(max=OUTLIERS.inlier_chi2) / (trusts.sum() + 1e-9)
    _pass_drift_on(grown, fit.covariance, chi2, sway)


def adjust_all(grown: GrowingMap, miss_px: float = 1.0) -> np.ndarray:
    """`miss_px` is how far the newest observations may be off. Returns each observation's chi2.

    Unless a model holds the map, it stays as close as it can to where it was: poses were published in that frame.
    """
    slacks_px = (*(miss_px / 2.5 ** np.arange(np.log(2 * miss_px))), 0.25)
    used, was = grown.mask(grown.seen.landmarks), grown.poses
    seen, patches, records = grown.seen.of_landmarks(used), grown.patches.select(used), grown.records[used]
    whole, held = _part(grown, patches, seen), grown.held[used]
    is_guess = (records["firmness"] > 0)[seen.landmarks] & (seen.keyframes == records["host"][seen.landmarks])
    rows = np.flatnonzero(is_guess & (seen.cameras == 0))
    guesses, changes = records[seen.landmarks[rows]], velocity_changes(whole.keyframes, 0, whole.depth_m)
    trusts = grown.trusts[used][seen.landmarks]
    assumed = Assumptions(rows, guesses["nearness"], trusts[rows] ** -0.5 / guesses["firmness"], changes)
    seen = seen.shifted(-readout_shifts_px(replace(whole, lenses=(grown.shutter.lens,))))
    for name in ("xx", "xy", "yy"):
        seen.matches[name] *= trusts
    result = adjust(replace(whole, observations=seen), slacks_px, assumptions=assumed, held=held)
    now, points_m = result.reconstruction.keyframes.poses, result.reconstruction.map.points_m
    if not grown.first_free_id and len(now) > 2:
        back = fit_to_priors(now, [PosePriors.isotropic(np.arange(len(was)), was, (whole.depth_m, 1.0))])[0]
        back = with_scale(back, 1.0, now) if len(grown.cameras) > 1 or not grown.has_scale else back
        now, points_m = back.poses(now), back.new_T_old.apply(back.scale * points_m)
    grown.poses, moved = now, _carried(patches, records["host"], was, now, points_m).select(~held)
    grown.landmarks = grown.landmarks.select(np.ones(len(used), bool))
    _assign(grown.patches, np.flatnonzero(used)[~held], moved)
    return result.chi2 / trusts


def with_scale(similarity: Similarity, scale: float, poses: Poses) -> Similarity:
    """It takes the centre of those poses to the same place."""
    centre_m, pose = poses.positions_m.mean(axis=0), similarity.new_T_old
    return Similarity(Pose(pose.rotation, pose.apply((similarity.scale - scale) * centre_m)), scale)


def smooth(grown: GrowingMap) -> np.ndarray:
    """Holds the newest keyframe's landmarks against their neighbours, and gives the surest of them in its camera.

    One that stands far off the wall is a speck, or travels with the camera, and is given up. A depth that is still a
    guess is guessed anew, so that the first guesses, which all err alike, do not pull on the scale.
    """
    pose, rows = grown.poses.pose(-1), np.unique(grown.seen.of_keyframe(len(grown) - 1).landmarks)
    points_m = pose.inverse().apply(grown.patches.points_m[rows])
    rows, points_m = rows[points_m[:, 2] > 0], points_m[points_m[:, 2] > 0]
    if len(rows) < GROWTH.min_agreeing:
        return points_m
    rays, records, held = points_m / points_m[:, 2:], grown.records[rows], grown.held[rows]
    wall_m = on_planes(local_planes(points_m[:: len(rows) // GROWTH.max_anchors + 1], rays), rays)
    is_off = (np.abs(points_m[:, 2] / wall_m[:, 2] - 1) > GROWTH.off_wall_share + 2 * records["sigma"]) & ~held
    grown.records["tries"][rows[is_off]] = np.inf
    if np.count_nonzero(records["solid"]) < GROWTH.solid_anchors and not held.any():
        # Guesses from guesses would let the wall creep in or out, severalfold in one turn.
        known = grown.records[grown.records["solid"] & ~grown.held]
        usual_m = 1 / np.median(known["nearness"]) if len(known) >= GROWTH.solid_anchors else START.unscaled_depth
        return (points_m * (usual_m / np.linalg.norm(points_m, axis=1, keepdims=True)) ** GROWTH.usual_pull)[~is_off]
    grown.records["nearness"][rows] = 1 / np.linalg.norm(
        pose.apply(wall_m) - grown.poses.positions_m[records["host"]], axis=1
    )
    is_sure = records["sigma"] <= max(GROWTH.anchor_sigma, np.quantile(records["sigma"], GROWTH.anchor_share))
    return points_m[is_sure & ~is_off]


def seed(grown: GrowingMap, anchors_m: np.ndarray, covering: np.ndarray) -> None:
    """New patches in the newest keyframe, away from those matches, on the wall through `anchors_m` (camera frame)."""
    pose, pyramid, anchors_m = grown.poses.pose(-1), grown.pyramids[-1], anchors_m[anchors_m[:, 2] > 0]
    if len(anchors_m) < DEPTH.min_anchors:
        return
    anchors_m = anchors_m[:: len(anchors_m) // GROWTH.max_anchors + 1]
    share = max(GROWTH.sure_turn_rad / max(grown.turn_sigma_rad, GROWTH.sure_turn_rad), GROWTH.least_spacing_share)
    fine_px, middle_px, coarse_px = (round(share * spacing_px) for spacing_px in GROWTH.spacings_px)
    seeds = cut_patches(
        grown.view, pyramid, pose, covering, anchors_m, (fine_px, middle_px, coarse_px), GROWTH.min_central_px
    )
    seeds.qualities[:] = GROWTH.seed_quality
    matches = match_all(pyramid, seeds, np.arange(len(seeds.points_m)), grown.view.matrix, pose.inverse(), 0)
    seeds, matches = seeds.select(matches["found"]), matches[matches["found"]]
    points_m = pose.inverse().apply(seeds.points_m)
    pixels = grown.view.project(points_m) - grown.shutter.shifts_px(points_m, grown.rates[-1])
    seeds.points_m[:] = pose.apply(pixel_rays(grown.view, pixels) * points_m[:, 2:])
    usual = 1 / np.median(np.linalg.norm(anchors_m, axis=1))
    records = np.ones(len(matches), RECORD)
    # The first keyframe's depths come from two views.
    is_first = not len(grown.landmarks)
    records["host"], records["solid"], records["sigma"] = len(grown) - 1, is_first, GROWTH.seed_sigma
    records["nearness"] = (1 / np.linalg.norm(seeds.points_m - pose.position_m, axis=1)).clip(usual / 2, usual * 2)
    records["firmness"] = 1 / (GROWTH.guess_sigma * usual)
    grown.add_observations(grown.add_landmarks(seeds, records), matches)


def thin(grown: GrowingMap) -> None:
    """Drops the keyframes that others make redundant and the landmarks that failed, and keeps both within limits."""
    (first, recent), seen = grown.window(), grown.seen
    keyframes, held = np.ones(len(grown), bool), grown.held
    counts = np.bincount(seen.landmarks, minlength=len(held)) + LIMITS.redundant_at[0] * held
    is_good = grown.confirmed
    for enough in LIMITS.redundant_at:
        for keyframe in np.flatnonzero(keyframes[:first]).tolist():
            rows = seen.of_keyframe(keyframe).landmarks
            is_needed = is_good[rows] & (counts[rows] <= enough)
            is_due = enough == LIMITS.redundant_at[0] or np.count_nonzero(keyframes) > LIMITS.keyframes
            if is_due and np.count_nonzero(is_needed) <= LIMITS.needed_share * len(rows):
                keyframes[keyframe] = False
                np.subtract.at(counts, rows, 1)
    grows = is_good & ~held & (counts > 1)
    worths = (grown.patches.qualities * grown.records["hits"])[grows]
    grows[grows] = thinned(grown.patches.select(grows), worths, LIMITS.landmarks)
    grown.keep(keyframes, held | grows | grown.mask(recent))


def _pass_drift_on(grown: GrowingMap, covariance: np.ndarray, chi2: float, sway: float) -> None:
    """From the newest keyframe to its landmarks. Its pose step has that covariance, and its mean match that chi2."""
    seen, pose = grown.seen.of_keyframe(len(grown) - 1), grown.poses.pose(-1)
    if not len(rows := seen.landmarks):
        return
    if sway:
        # Most of a wall's movement passes for the camera's.
        depth_m = np.median(np.linalg.norm(grown.patches.points_m[rows] - pose.position_m, axis=1))
        size = sway * np.sqrt(min(1e-9 * np.ptp(grown.stamps_ns[-2:]), SWAY.changing_s))
        moved = np.diag(SWAY.drift_factor * size * np.repeat([depth_m, 1.0], 3)) ** 2
        step = drift_step(pose.position_m, moved, 0.0 if seen.cameras.any() else SWAY.scale_factor * size)
        grown.drift = grown.drift.raised(step, rows[~grown.held[rows]])
    # Matches that misfit have more error than they say.
    doubt = max(chi2 / DRIFT.usual_chi2, DRIFT.least_misfit) ** DRIFT.misfit_power
    own = pose.rotate_covariance(covariance) * (DRIFT.pose_factor * doubt) ** 2
    own += np.diag(DRIFT.round_share * own.diagonal().reshape(2, 3).mean(axis=1).repeat(3))
    if not grown.first_free_id:
        turn = pose.rotation @ grown.rates[-1, 3:] * SHUTTER.drift_factor * grown.shutter.sigma_s
        own[3:, 3:] += np.outer(turn, turn)
    solid = rows[grown.records["solid"][rows]]
    scale_sigma = DRIFT.depth_share * np.median(grown.records["sigma"][solid]) if len(solid) else 0.0
    inherited = grown.drift.at(rows)
    firm, grown.seed_drift = (
        inherited + drift_step(pose.position_m, own, 0.0 if seen.cameras.any() else sigma)
        for sigma in (doubt * np.hypot(DRIFT.scale_sigma, scale_sigma), DRIFT.guessed_scale_sigma * grown.has_scale)
    )
    grown.drift = grown.drift.lowered(firm, solid)


def _part(grown: GrowingMap, patches: Patches, seen: Observations) -> Reconstruction:
    count = len(patches.points_m)
    return replace(
        grown.reconstruction(), map=Map(patches, np.arange(count), count), observations=seen, first_free_id=0
    )


def _carried(patches: Patches, hosts: np.ndarray, was: Poses, now: Poses, points_m: np.ndarray) -> Patches:
    """The patches at those points, turned and resized so that each looks the same from its host."""
    turns = (was.rotations @ now.rotations.transpose(0, 2, 1)).astype(np.float32)[hosts]
    distances_m = np.linalg.norm(points_m - now.positions_m[hosts], axis=1)
    growth = distances_m / np.linalg.norm(patches.points_m - was.positions_m[hosts], axis=1)
    return patches._replace(
        points_m=points_m.astype(np.float32),
        axes_m=patches.axes_m @ turns * growth[:, None, None].astype(np.float32),
        sights=np.einsum("nji,nj->ni", turns, patches.sights),
    )


def _assign(patches: Patches, rows: np.ndarray, values: Patches) -> None:
    for column, new in zip(patches, values, strict=True):
        column[rows] = new
