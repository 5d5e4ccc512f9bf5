"""Measures the pose under the conditions that a real capsule meets, on simulated paths or on given runs."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from planting import Clip, film, localize

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import DIRTY, SENSOR

CAPSULES = {
    "clean": {},
    "sensor": {"conditions": SENSOR},
    "dirty": {"conditions": DIRTY},
    "lying, with that sensor": {"conditions": SENSOR, "motion": "lying"},
    "rings 60 mm apart": {"anatomy": Anatomy(peristalsis=Peristalsis())},
    "deep, fast rings 95 mm apart": {"anatomy": Anatomy(peristalsis=Peristalsis(0.3, 0.095, 0.006))},
    "breathing": {"anatomy": Anatomy(breathing_m=0.002)},
}
# A drifted lens is judged from then on.
SETTLING_S = 2.0


def simulated(seed: int, frames: int) -> Iterator[tuple[str, Clip]]:
    for number, (name, options) in enumerate(CAPSULES.items()):
        yield name, film(SimulatedCapsule(seed=seed + number, **options), frames, 15)
    yield "1.5 frames/s", film(SimulatedCapsule(seed=seed), frames // 2, 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="test runs of the model's scene, in place of the simulator")
    parser.add_argument("--model", default="phantom")
    parser.add_argument("--seed", type=int, default=5000)
    parser.add_argument("--frames", type=int, default=300, help="of each simulated path")
    parser.add_argument("--every", type=int, default=1, help="keep one frame in so many of each run")
    parser.add_argument("--focal", type=float, default=1.0, help="a factor on the calibrated focal length")
    arguments = parser.parse_args()
    model, rows = read_model(arguments.model), slice(None, None, arguments.every)
    given = ((folder.name, Clip.of(read_run(folder), rows)) for folder in arguments.runs)
    print("| Run | With a pose | Wrong | Median, mm | Inside the 95% region | Tracked p99, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, clip in given if arguments.runs else simulated(arguments.seed, arguments.frames):
        outcome = localize(model, clip.miscalibrated(arguments.focal))
        first = round(SETTLING_S * clip.rate_hz) if arguments.focal != 1 else 0
        tracked_s = outcome.latencies_s[outcome.reasons == Reason.TRACKED.value]
        median_mm, p99_ms = (
            1e3 * np.median(outcome.errors_m[first:]),
            1e3 * np.percentile(tracked_s if len(tracked_s) else 0, 99),
        )
        shares = f"{outcome.posed.mean():.1%} | {outcome.wrong} | {median_mm:.3f} | {outcome.coverage or 0:.0%}"
        print(f"| {name} | {shares} | {p99_ms:.1f} |", flush=True)


if __name__ == "__main__":
    main()
