"""Counts wrong poses under stale pictures, jumps, a wrong lens and a reshaped wall, and lost ones at rest."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from planting import STORED_H264, Clip, Outcome, film, localize, reshaped, slowing

from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

FRAMES, ONSET = 110, 30
FAULTS: dict[str, Callable[[Clip], Clip]] = {
    "frozen": lambda clip: clip.looped(ONSET),
    "frozen, then grabber noise": lambda clip: clip.looped(ONSET).noisy(2, ONSET),
    "frozen, grabber noise throughout": lambda clip: clip.looped(ONSET).noisy(2),
    "frozen, a ticking overlay": lambda clip: clip.looped(ONSET).with_clock(),
    "frozen, H.264": lambda clip: clip.looped(ONSET).as_h264(),
    "frozen, noise, H.264 with B-frames": lambda clip: clip.looped(ONSET).noisy(2).as_h264(options=STORED_H264),
    "two buffers": lambda clip: clip.looped(ONSET, 2),
    "four buffers, noise": lambda clip: clip.looped(ONSET, 4).noisy(2),
    "three buffers, H.264": lambda clip: clip.looped(ONSET, 3).as_h264(),
    "80% stuck": lambda clip: clip.stuck(ONSET, 0.8),
    "50% stuck, noise": lambda clip: clip.stuck(ONSET, 0.5).noisy(2),
    "50% stuck, H.264": lambda clip: clip.stuck(ONSET, 0.5).as_h264(),
    "25% stuck": lambda clip: clip.stuck(ONSET, 0.25),
    "torn, 2 frames old": lambda clip: clip.torn(ONSET, 2),
    "torn, 12 frames old": lambda clip: clip.torn(ONSET, 12),
    "two frames from later": lambda clip: clip.intruded(ONSET, clip.images[-2:]),
    "two frames from earlier": lambda clip: clip.intruded(ONSET, clip.images[ONSET - 14 : ONSET - 12]),
    **{
        f"focal length x {x}": lambda clip, x=x: clip.miscalibrated(x) for x in (0.75, 0.9, 0.98, 1.01, 1.05, 1.1, 1.33)
    },
    "centre 5 px off": lambda clip: clip.miscalibrated(centre_px=5),
}
CAMERAS: dict[str, Callable[[Clip], Clip]] = {
    "raw": lambda clip: clip,
    "JPEG": Clip.as_jpeg,
    **{f"H.264 at CRF {crf}": lambda clip, crf=crf: clip.as_h264(crf) for crf in (18, 23)},
}
MOTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "moving": lambda t: t,
    "at rest": np.zeros_like,
    "slowing to rest": slowing,
    "halting": lambda t: np.minimum(t, 0.5),
}


def report(name: str, outcomes: list[Outcome], onset: int = 0) -> None:
    posed = np.concatenate([each.posed[onset:] for each in outcomes])
    counts = [each.posed.sum() for each in outcomes]
    coverage = np.dot(counts, [each.coverage or 0 for each in outcomes]) / max(sum(counts), 1)
    latest = max(np.flatnonzero(each.posed[onset:]).max(initial=-1) + 1 for each in outcomes)
    print(
        f"{name:42} {len(posed):5} frames, {posed.mean():6.1%} with a pose, the last in frame {latest:3}, "
        f"{sum(each.wrong for each in outcomes):3} wrong, {coverage:4.0%} inside the 95% region. "
        f"{max(outcomes, key=lambda each: np.count_nonzero(~each.posed)).usual_refusal}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="phantom")
    parser.add_argument("--clips", type=int, default=4, help=f"of {FRAMES} frames; simulated, at 15 and 44 frames/s")
    parser.add_argument("--run", type=Path, help="a test run of the model's scene, in place of the simulator")
    parser.add_argument("--seed", type=int, default=3000)
    arguments = parser.parse_args()
    model, numbers = read_model(arguments.model), range(arguments.clips)
    capsules = [SimulatedCapsule(seed=arguments.seed + n, motion=("steered", "tumbling")[n // 2 % 2]) for n in numbers]
    if arguments.run:
        clips = [Clip.of(read_run(arguments.run), slice(n * FRAMES, (n + 1) * FRAMES)) for n in numbers]
    else:
        clips = [film(capsule, FRAMES, (15, 44)[n % 2]) for n, capsule in enumerate(capsules)]

    for name, plant in FAULTS.items():
        onset = 0 if name.startswith(("focal", "centre")) else ONSET
        report(name, [localize(model, plant(clip)) for clip in clips], onset)
    for size_mm, wavelength_mm in ((2, 70), (2, 120), (3, 200)):
        maps = (reshaped(model, size_mm / 1e3, wavelength_mm / 1e3, arguments.seed + n) for n in numbers)
        report(f"wall bent {size_mm} mm by waves of {wavelength_mm} mm", list(map(localize, maps, clips)))
    for rate_hz in () if arguments.run else (15, 44):
        for motion, retime in MOTIONS.items():
            rests = [film(capsule, 4 * rate_hz, rate_hz, retime) for capsule in capsules[:2]]
            for camera, encode in CAMERAS.items():
                report(f"{motion}, {camera}, {rate_hz}/s", [localize(model, encode(clip)) for clip in rests])


if __name__ == "__main__":
    main()
