"""Times `Localizer` on one thread, beside another version and the paper's network in float32.

python benchmarks/speed.py [--baseline CHECKOUT] [--no-googlenet]

A baseline is another version's folder, such as `git worktree add ../old 6b20f1f` makes of 0.1.0. Each version runs with
its own shipped model, on the same frames. They take turns, so that a change of the machine's load meets all of them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path

import numpy as np

from capsule_pose_ros.posenet.solver import Regressor
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

HERE = Path(__file__).resolve().parents[1]
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
# About the time between two frames of the fastest camera. The caches cool in it.
PAUSE_S = 0.02
TRACKED = {"single_frame": False, "pause_s": 0.0, "rehearse": False}
MODES = {
    "tracked": TRACKED,
    "single frame": TRACKED | {"single_frame": True},
    "after a pause": TRACKED | {"pause_s": PAUSE_S},
    "after a pause and `rehearse`": TRACKED | {"pause_s": PAUSE_S, "rehearse": True},
}
# The first frames of a track are recognized, and fill the caches.
SKIPPED_FRAMES = 3
NETWORK, NETWORK_PX, NETWORK_FRAMES = "GoogLeNet, float32", 224, 30

Contender = Callable[[dict], dict]


def version(checkout: Path, stack: ExitStack) -> Contender:
    command, pipe = [sys.executable, Path(__file__).with_name("speed_worker.py")], subprocess.PIPE
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(checkout.resolve())}
    worker = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True))

    def run(task: dict) -> dict:
        print(json.dumps(task), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            raise SystemExit(f"The version in {checkout} has failed. Its message is above.")
        return json.loads(line)

    return run


def googlenet() -> Contender:
    """The network alone, without its preprocessing or gate. Its weights are random, which costs the same."""
    from capsule_pose_ros.posenet.training.network import PoseNet, export_float

    regress = Regressor(export_float(PoseNet("googlenet", NETWORK_PX, np.zeros((1, 3)))))
    images = np.random.default_rng(0).integers(0, 256, (NETWORK_FRAMES, 3, NETWORK_PX, NETWORK_PX), np.uint8)

    def run(_: dict) -> dict:
        marks_s = [time.perf_counter(), *(regress(image) and time.perf_counter() for image in images)]
        return {"times_s": np.diff(marks_s).tolist(), "poses": len(images)}

    return run


def filmed(name: str, seconds: float, folder: str) -> dict:
    capsule, path = SimulatedCapsule(name, seed=1002), Path(folder, f"{name}.npy")
    frames = capsule.frames(capsule.stamps_ns(round(seconds * capsule.rate_hz)))
    np.save(path, np.stack([frame.image_bgr for frame in frames]))
    return {"clip": str(path), "camera": astuple(capsule.camera)[:8], "period_ns": round(1e9 / capsule.rate_hz)}


def compare(title: str, contenders: dict[str, Contender], task: dict, turns: int) -> None:
    times_ms, shares, order = defaultdict(list), {}, list(contenders)
    for name in (name for turn in range(turns) for name in (order[::-1] if turn % 2 else order)):
        result = contenders[name](task)
        times_ms[name] += [1e3 * each for each in result["times_s"][SKIPPED_FRAMES:]]
        shares[name] = result["poses"] / len(result["times_s"])
    for name in order:
        (median, p99), ours = np.percentile(times_ms[name], (50, 99)), np.percentile(times_ms["ours"], (50, 99))
        figures = f"{median:.2f} | {p99:.2f} | {median / ours[0]:.1f} | {p99 / ours[1]:.1f}"
        print(f"| {title} | {name} | {shares[name]:.1%} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--no-googlenet", action="store_true", help="leave out the paper's network, which needs torch")
    parser.add_argument("--cameras", nargs="+", default=["naneye", "potensic"])
    parser.add_argument("--seconds", type=float, default=10, help="of the video that each turn localizes")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--tight", action="store_true", help="leave out the rows with pauses, which take longest")
    options = parser.parse_args()
    network = {} if options.no_googlenet else {NETWORK: googlenet()}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        checkouts = {"ours": HERE} | ({"baseline": options.baseline} if options.baseline else {})
        versions = {name: version(checkout, stack) for name, checkout in checkouts.items()}
        print("| Frames | Method | With a pose | Median, ms | p99, ms | Median over ours | p99 over ours |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for camera in options.cameras:
            clip = filmed(camera, options.seconds, folder)
            for name, mode in MODES.items():
                contenders = versions | (network if mode is TRACKED else {})
                if not (options.tight and mode["pause_s"]):
                    compare(f"{camera}, {name}", contenders, clip | mode, options.turns)
    print("\nAfter a pause, the time ends when the pose is known. Otherwise it is that of the whole call.")


if __name__ == "__main__":
    main()
