"""Pools the evidence of many frames on whether the calibration fits the lens, and corrects one that has drifted.

A wrong lens misfits every view in the same way, which no wall does. But in any one view, some lens explains much of a
bent wall. So a correction counts as an error until other views have borne it out. A small error widens the covariance,
and a larger one holds the output.
"""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.alignment import Aligner, Alignment
from capsule_pose_ros.tracking.forecast import Basis
from capsule_pose_ros.tracking.lens import LARGEST_ERROR, LENS_TERMS, RIDGE, LensFit, LensProbe, corrected_lens
from capsule_pose_ros.tracking.search import Search
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.resection import step_between, stepped
from capsule_pose_ros.vision.view import Rectifier


@dataclass(frozen=True)
class LensSettings:
    """Misfits are those of a `LensFit`."""

    # Evidence fades over this time, and holds the output only after that time, in which a wall would have changed.
    memory_s: float = 2.5
    patience_s: float = 1.0
    # While the lens fits, frames are looked at this far apart.
    quiet_s: float = 0.18
    # Frames of a sound lens and wall have this misfit. At least this share of any misfit counts as needing a cause.
    usual_misfit: float = 0.85
    least_excess: float = 0.05
    # One lens error must explain this share of the excess misfit to widen the covariance, and that to latch.
    suspect_share: float = 0.55
    latching_share: float = 0.75
    # In a single frame of a sound lens, some error explains up to this much by chance.
    chance_misfit: float = 0.15
    # To latch, it must also leave no more misfit than this. Some lens explains much of any smooth bend of the wall.
    clean_misfit: float = 1.7
    # A latch holds until the error and its share have fallen to this part of what it took.
    releasing: float = 0.6
    # In `LensFit`'s terms. A rolling shutter mimics a smaller error in a long turn, so that is left to the covariance.
    latching_errors: tuple[float, ...] = (0.025, 0.025, 0.025, 0.025, 0.04)
    # Matches cling to where they were looked for, so the true error may be larger by this, up to twice the pooled one.
    hidden_error: float = 0.008
    # It also differs by this share of its size in each term.
    spread: float = 0.2
    # Facing a flat wall, a longer lens looks just like a nearer wall. Until views have had this much information on the
    # focal length, it is in doubt: wholly at the first value, and no more at the second. The doubt is a deviation, plus
    # so many times the pooled error, which such views understate.
    telling: tuple[float, float] = (45.0, 110.0)
    untold_error: float = 0.025
    untold_gain: float = 1.0
    # The map itself is off by as much as this error, and its covariance allows for that.
    usual_error: float = 0.002
    # A gross error misleads the matching, and looks like a bent wall. While that is latched, a frame is aligned
    # again this often, with the error taken out. Each trial takes about 10 ms.
    trial_s: float = 0.15
    # So many trials prove it, if they leave a clean misfit that is under this share of the frame's own.
    proofs: int = 2
    proven_share: float = 0.3
    # A focal length that is this far off is gross. It is possible once it explains this share of the excess misfit.
    gross_error: float = 0.08
    possible_share: float = 0.3
    # A frame whose misfit differs from the pooled one by this factor shows a change, and halves the evidence.
    changed_misfit: float = 3.0
    # After so many trials that lead nowhere, they start over. From then on they come this far apart.
    most_trials: int = 12
    later_trial_s: float = 2.0
    # No term is corrected by more. A lens that is so far off is another lens, or is in another medium.
    largest_correction: float = 0.125
    # The correction is renewed this often. Once there is one, an error that explains this much misfit refines it.
    correcting_s: float = 0.3
    refining_misfit: float = 0.006
    # It is borne out once the camera has moved this far, in radians and shares of the depth, with no more misfit than
    # this, and no need of a step of this size.
    bearing_out: float = 0.15
    borne_out_misfit: float = 1.3
    borne_out_error: float = 0.012
    # A larger correction than this can take up a bend of the wall over more views, so it needs as much more motion.
    plain_correction: float = 0.05
    # The frames before a larger step understate what is left, so they keep only this share of their weight.
    misled_share: float = 0.05
    # Each corrected term stays in doubt by this much, since the map has errors too.
    corrected_doubt: float = 0.0035
    # A wall that is known to move mimics a lens, even where it seems to rest. In its frames, an error of this size
    # must explain as much misfit as it leaves, to be believed.
    mimicked_error: float = 0.1


LENS = LensSettings()


class LensLatch:
    """`correction` is in force in the rectifier. `error` is what the last frames ask for beyond that.

    An error `is_likely` before it latches.
    """

    def __init__(
        self,
        camera: CameraModel,
        view: CameraModel,
        rectify: Rectifier,
        aligner: Aligner,
        depth_m: float,
        single_frame: bool,
    ) -> None:
        # A frame that is judged alone has no later view to wait for, so it takes the focal length as told.
        self._first_told = np.inf if single_frame else 0.0
        self._camera, self._view, self._aligner = camera, view, aligner
        self.probe, self._rectify, self._units = LensProbe(camera, view), rectify, np.repeat([depth_m, 1.0], 3)
        self.correction = np.zeros(LENS_TERMS)
        self.reset()

    def reset(self) -> None:
        self.error: np.ndarray = np.zeros(LENS_TERMS)
        self._borne_out = np.zeros(LENS_TERMS)
        if self.correction.any():
            self._use(self._borne_out)
        self._corrected_T_world: Pose | None = None
        self._uncorrected_s, self._unseen_s, self._was_strained = 0.0, 0.0, False
        self.covariance = np.zeros((6, 6))
        self.is_possible = self.is_likely = self.is_latched = False
        # Sums over the frames, each weighted: of the information, its pull on the error, the misfit, 1, the
        # ridge, and the share of the wall that rests.
        self._information, self._pull = np.zeros((LENS_TERMS, LENS_TERMS)), np.zeros(LENS_TERMS)
        self._misfit = self._weight = self._ridge = self._resting = self._watched_s = self._fitted_s = 0.0
        self._told = self._first_told
        self._tried, self._trials, self._proofs, self._untried_s = self.error, 0, 0, 0.0

    @property
    def corrected(self) -> CameraModel | None:
        """The lens in force, if it is not the calibrated one."""
        return corrected_lens(self._camera, self.correction) if self.correction.any() else None

    @property
    def misfit(self) -> float:
        """Of the last frames. It is about 1 or less if nothing is wrong."""
        return self._misfit / self._weight if self._weight else 0.0

    def doubt_frames(self) -> None:
        """The frames so far were misread, for a cause other than the lens."""
        self._fade(LENS.misled_share)

    def wants(self, alignment: Alignment, period_s: float) -> bool:
        """Is asked for each frame that was aligned. While nothing is amiss, it wants only a few."""
        self._unseen_s += period_s
        return not (self.can_wait(alignment) and self._watched_s > LENS.memory_s) or self._unseen_s >= LENS.quiet_s

    def can_wait(self, alignment: Alignment) -> bool:
        """Whether nothing is amiss, so that a frame's pose need not wait for what the frame says of the lens."""
        is_known = self._weight > 0 and self._told >= LENS.telling[1]
        is_quiet = max(map(abs, self.error.tolist())) < LENS.hidden_error
        is_amiss = self.is_latched or self._corrected_T_world or self._aligner.is_soft(alignment.moved_m)
        return bool(is_known and is_quiet and not is_amiss)

    def follow(
        self, image_bgr: np.ndarray, alignment: Alignment, fit: LensFit, is_strained: bool, wall_moves: bool
    ) -> None:
        """Takes in a frame that it `wants`, and sets the `covariance` that the lens adds to a pose step.

        `is_strained` says that the wall's latch holds, and `wall_moves` that the wall has been seen to move.
        """
        period_s, self._unseen_s = self._unseen_s, 0.0
        # The frames from before a misfit set in would outvote a lens that has only just changed.
        misfits = is_strained or wall_moves or self._aligner.is_soft(alignment.moved_m)
        if misfits and not wall_moves and self._fitted_s > LENS.patience_s:
            self._fade(LENS.misled_share)
        self._fitted_s = 0.0 if misfits else self._fitted_s + period_s
        # A frame whose wall has all moved says nothing of the lens.
        if alignment.basis is not Basis.MOVING or not self._weight:
            # A wrong lens makes the wall seem to move, which must not talk it out of its latch.
            resting_share, wall_moves = (1.0, False) if self.is_latched else (alignment.resting_share, wall_moves)
            self._pool(fit, resting_share, min(period_s, LENS.patience_s / 3), wall_moves)
        share, explained, left_over = self._verdict()
        size = np.abs(self.error / LENS.latching_errors).max()
        evidence = min(share / LENS.latching_share, LENS.clean_misfit / left_over, explained / LENS.chance_misfit)
        self.is_likely = min(size, evidence) > (LENS.releasing if self.is_latched else 1.0)
        self.is_possible = bool(abs(self.error[0]) > LENS.gross_error and share > LENS.possible_share)
        self._untried_s += period_s
        if not (is_strained or (self._proofs and fit.misfit > LENS.clean_misfit)):
            self._trials = self._proofs = 0
        elif self._untried_s >= (LENS.trial_s if self._trials < LENS.most_trials else LENS.later_trial_s):
            self._try_corrected(image_bgr, alignment, fit)
        if is_proved := self._proofs >= LENS.proofs:
            self.error = self._tried
        self.covariance = self._untold_covariance(fit) + self._corrected_covariance(fit)
        if share >= LENS.suspect_share or left_over <= LENS.clean_misfit:
            self.covariance += self._covariance(
                fit, min(share / LENS.suspect_share, explained / LENS.chance_misfit, 1.0)
            )
        self.is_latched = is_proved or (self.is_likely and self._watched_s >= LENS.patience_s) or self._is_on_trial
        self._uncorrected_s += period_s
        if self._uncorrected_s >= LENS.correcting_s and alignment.basis is not Basis.MOVING:
            refines = self.correction.any() and left_over < LENS.clean_misfit and explained > LENS.refining_misfit
            self._correct(alignment.camera_T_world, bool(is_proved or evidence > 1 or refines), left_over, is_strained)

    @property
    def _is_on_trial(self) -> bool:
        """Whether the output is held for a correction that has yet to be borne out."""
        size = np.abs((self.correction - self._borne_out) / LENS.latching_errors).max()
        return self._corrected_T_world is not None and bool(size > 1 or self._was_strained)

    def _correct(self, camera_T_world: Pose, is_wanted: bool, left_over: float, is_strained: bool) -> None:
        self._uncorrected_s, wanted = 0.0, _composed(self.correction, self.error)
        is_small = np.abs(self.error).max() < LENS.borne_out_error
        if self._corrected_T_world and is_small and left_over < LENS.borne_out_misfit:
            moved = np.abs(step_between(self._corrected_T_world, camera_T_world) / self._units).max()
            if moved > LENS.bearing_out * max(np.abs(self.correction).max() / LENS.plain_correction, 1.0):
                self._corrected_T_world, self._was_strained = None, False
        if is_wanted and np.abs(wanted).max() <= LENS.largest_correction:
            if not (is_small and self.correction.any()):
                self._corrected_T_world, self._was_strained = camera_T_world, self._was_strained or is_strained
            self._use(wanted)
            if not is_small:
                self._fade(LENS.misled_share)
        elif self._corrected_T_world and (is_wanted or left_over > LENS.clean_misfit):
            self._corrected_T_world, self._was_strained = None, False
            self._use(self._borne_out)
        if not self._corrected_T_world:
            self._borne_out = self.correction

    def _use(self, correction: np.ndarray) -> None:
        """The pooled frames then count as if they had been seen with that correction."""
        step = (correction - self.correction) / (1 - self.correction[0])
        pull = self._information @ step
        self._misfit, self._pull = self._misfit + (pull - 2 * self._pull) @ step, self._pull - pull
        self.correction, self.error, self._trials, self._proofs = correction, self.error - step, 0, 0
        self._rectify.use(corrected_lens(self._camera, correction))

    def _corrected_covariance(self, fit: LensFit) -> np.ndarray:
        if not self.correction.any():
            return np.zeros((6, 6))
        step, doubt = fit.leak @ (self.correction - self._borne_out), LENS.corrected_doubt**2
        return np.outer(step, step) + doubt * fit.leak @ fit.leak.T

    def _untold_covariance(self, fit: LensFit) -> np.ndarray:
        if self.is_likely and self.is_latched:
            self._told = 0.0
        elif self._told < LENS.telling[1]:
            spread = np.linalg.inv(self._information / (self._resting or np.inf) + RIDGE * np.eye(LENS_TERMS))
            self._told = max(self._told, 1 / spread[0, 0])
        if self._told >= LENS.telling[1]:
            return np.zeros((6, 6))
        doubt = np.interp(self._told, LENS.telling, (1.0, 0.0))
        step = doubt * (LENS.untold_error + LENS.untold_gain * abs(self.error[0])) * fit.leak[:, 0]
        return np.outer(step, step)

    def _covariance(self, fit: LensFit, belief: float) -> np.ndarray:
        size = float(np.linalg.norm(self.error))
        unusual = size**2 / (size**2 + LENS.usual_error**2)
        # So small an error explains little misfit in any view, so it needs no belief.
        error = self.error * unusual * (belief + (2 - belief) * LENS.hidden_error / max(size, LENS.hidden_error))
        step = fit.leak @ error
        return np.outer(step, step) + LENS.spread**2 * (error @ error) * fit.leak @ fit.leak.T

    def _pool(self, fit: LensFit, resting_share: float, period_s: float, wall_moves: bool) -> None:
        fit = _diluted(fit, resting_share)
        kept, weight = np.exp(-period_s / LENS.memory_s), 1 / max(fit.left_over, LENS.usual_misfit)
        own, pooled = fit.misfit * self._weight, self._misfit
        if max(own, pooled) > LENS.changed_misfit * min(own, pooled):
            kept /= 2
        pull = fit.information @ fit.error
        self._fade(kept)
        self._information += weight * fit.information
        self._pull += weight * pull
        self._resting += weight * resting_share
        self._ridge += weight * RIDGE + wall_moves / LENS.mimicked_error**2
        self._misfit += weight * (fit.left_over + pull @ fit.error)
        self._weight, self._watched_s = self._weight + weight, self._watched_s + period_s

    def _fade(self, kept: float) -> None:
        self._information, self._pull = kept * self._information, kept * self._pull
        self._misfit, self._weight = kept * self._misfit, kept * self._weight
        self._ridge, self._resting = kept * self._ridge, kept * self._resting

    def _verdict(self) -> tuple[float, float, float]:
        """Updates `error`. Gives the share of the excess misfit that it explains, that misfit, and what it leaves."""
        self.error = np.linalg.solve(self._information + self._ridge * np.eye(LENS_TERMS), self._pull)
        excess = max(self._misfit - LENS.usual_misfit * self._weight, LENS.least_excess * self._misfit)
        explained = float(self.error @ self._pull)
        return explained / excess, explained / self._weight, max(self._misfit - explained, 1e-9) / self._weight

    def _try_corrected(self, image_bgr: np.ndarray, alignment: Alignment, fit: LensFit) -> None:
        """A lens that was fitted to earlier frames and makes this one fit too is the true one."""
        if self._trials % LENS.most_trials == 0 and not self._proofs:
            self._tried = fit.error
        self._trials, self._untried_s = self._trials + 1, 0.0
        start = stepped(alignment.camera_T_world, -fit.leak @ self._tried)
        rectify = Rectifier(corrected_lens(self._camera, _composed(self.correction, self._tried)), self._view)
        found = Search(self._aligner, build_pyramid(image_bgr, rectify)).align_from_afar(start)
        if found is None:
            return
        rest = self.probe.fit(found.camera_T_world, found.points_m, found.matches)
        is_gross = np.abs(self._tried).max() > LENS.gross_error
        is_proof = is_gross and rest.misfit < min(LENS.proven_share * fit.misfit, LENS.clean_misfit)
        self._proofs = min(self._proofs + 1, 2 * LENS.proofs) if is_proof else max(self._proofs - 1, 0)
        self._tried = _composed(self._tried, rest.error)


def _diluted(fit: LensFit, share: float) -> LensFit:
    """As if the patches of a contraction had been in the fit, and told nothing."""
    misfit, left_over = (each + (1 - share) * (LENS.usual_misfit - each) for each in (fit.misfit, fit.left_over))
    return fit._replace(information=share * fit.information, misfit=misfit, left_over=left_over)


def _composed(first: np.ndarray, then: np.ndarray) -> np.ndarray:
    return np.clip(first + (1 - first[0]) * then, -LARGEST_ERROR, LARGEST_ERROR)
