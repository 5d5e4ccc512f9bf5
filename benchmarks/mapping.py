"""Trains without poses, from partial ones, and from an earlier model, and scores each model.

The rows that name a run need `--data`, a folder of such runs. The others are simulated here.
"""

import argparse
import json
import resource
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from imperfect import command
from runs import simulate_runs

from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.formats.tum import format_stamp, format_tum


@dataclass(frozen=True)
class Row:
    """`poses` is `full`, `none` or `positions`. `part` is the share of the run to use, and `base` the row to add it to.

    The focal length is given `focal` times too long, or not at all. The test run's poses are `lead_ns` ahead.
    """

    train: str
    test: str
    poses: str = "none"
    part: tuple[float, float] = (0.0, 1.0)
    base: str | None = None
    focal: float | None = 1.0
    lead_ns: int = 0
    simulated_frames: int = 1000


STOMACH = "stomach/train", "stomach/test"
ROWS = {
    "posed": Row(*STOMACH, "full"),
    "video": Row(*STOMACH),
    "positions": Row(*STOMACH, "positions"),
    "itself": Row("stomach/test", "stomach/test"),
    "half": Row(*STOMACH, part=(0.0, 0.5)),
    "added": Row(*STOMACH, part=(0.5, 1.0), base="half"),
    "posed-half": Row(*STOMACH, "full", (0.0, 0.5)),
    "posed-added": Row(*STOMACH, "full", (0.5, 1.0), "posed-half"),
    "reseated": Row("stomach/reseated", "stomach/reseated", "full", base="posed"),
    "stereo": Row("stomach/stereo", "stomach/stereo"),
    "floor": Row("floor/train", "floor/test", "full"),
    "floor-video": Row("floor/train", "floor/test"),
    "cecum": Row("cecum/whole", "cecum/whole", lead_ns=58_000_000),
    "kitchen": Row("kitchen/train", "kitchen/test"),
    "wrong-lens": Row("stomach/test", "stomach/test", focal=1.08),
    "no-lens": Row("stomach/test", "stomach/test", focal=None),
    "peristalsis": Row("--peristalsis", "--peristalsis", "full"),
    "peristalsis-long": Row("--peristalsis", "--peristalsis", "full", simulated_frames=2000),
}
POSITION_NOISE_M, POSITION_PERIOD_NS = 0.002, 10**9 // 30


def variant(source: Path, out: Path, row: Row) -> Path:
    """A run that links to the images of `source`, and has only what the row gives."""
    run = read_run(source)
    first, end = (round(share * len(run)) for share in row.part)
    out.mkdir(parents=True)
    for path in source.iterdir():
        if path.name not in ("rgb.txt", "camera.yaml", "groundtruth.txt"):
            (out / path.name).symlink_to(path.resolve())
    pairs = list(zip(run.stamps_ns, run.image_paths, strict=True))[first:end]
    (out / "rgb.txt").write_text("".join(f"{format_stamp(at)} {path.relative_to(source)}\n" for at, path in pairs))
    if row.focal == 1:
        (out / "camera.yaml").symlink_to((source / "camera.yaml").resolve())
    elif row.focal:
        lens = replace(run.camera, fx=row.focal * run.camera.fx, fy=row.focal * run.camera.fy)
        (out / "camera.yaml").write_text(format_camera(lens))
    truth = run.truth()
    if row.poses == "full":
        (out / "groundtruth.txt").write_text(format_tum(replace(truth, stamps_ns=truth.stamps_ns + row.lead_ns)))
    elif row.poses == "positions":
        path = truth.bridged(np.arange(truth.stamps_ns[0], truth.stamps_ns[-1], POSITION_PERIOD_NS))
        noisy_m = path.positions_m + np.random.default_rng(0).normal(0, POSITION_NOISE_M, (len(path), 3))
        lines = (f"{format_stamp(at)} {x} {y} {z}\n" for at, (x, y, z) in zip(path.stamps_ns, noisy_m, strict=True))
        (out / "groundtruth.txt").write_text("".join(lines))
    return out


def sources(row: Row, work: Path, data: Path) -> tuple[Path, Path]:
    if not row.train.startswith("--"):
        return data / row.train, data / row.test
    train = simulate_runs(work, [1], row.simulated_frames, 4, row.train)[0]
    return train.folder, simulate_runs(work, [101], 300, 15, row.test)[0].folder


def measure(name: str, work: Path, data: Path) -> None:
    """A row that has its model already is not trained again."""
    row, own = ROWS[name], work / name
    train, test = sources(row, work, data)
    if (own / "model").exists():
        return
    if row.base:
        measure(row.base, work, data)
    base = ("--from", work / row.base / "model") if row.base else ()
    run, start_s, before = variant(train, own / "train", row), time.monotonic(), _used()
    command("train", run, "--out", own / "model", *base, check=False)
    cost = f"{time.monotonic() - start_s:.0f} s, {_used()[0] - before[0]:.0f} s of CPU, {_used()[1]:.1f} GB so far"
    if not (own / "model").exists():
        print(f"{name}: refused after {cost}", flush=True)
        return
    scored = variant(test, own / "test", Row("", "", "full", focal=row.focal, lead_ns=row.lead_ns))
    if not row.focal:
        (scored / "camera.yaml").symlink_to((own / "model" / "camera.yaml").resolve())
    command("evaluate", scored, "--model", own / "model", "--out", own / "report")
    print(
        f"{name}: trained in {cost}; {_figures(json.loads((own / 'report' / 'summary.json').read_text()))}", flush=True
    )


def _used() -> tuple[float, float]:
    """Seconds of CPU, and the peak in GB."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def _figures(summary: dict) -> str:
    keys = "share_published", "median_position_mm", "median_rotation_deg", "covariance_coverage_95"
    figures = {key: summary[key] for key in (*keys, "published_outside_5mm_5deg", "published_outside_tolerances")}
    figures["rmse_mm"] = (summary["published_position_mm"] or {}).get("rmse")
    return (
        ", ".join(f"{key} {value and round(value, 3)}" for key, value in figures.items()) + f", {summary['alignment']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--work", type=Path, required=True, help="a folder for runs, models and reports")
    parser.add_argument("--data", type=Path, default=Path("data"), help="default: %(default)s")
    arguments = parser.parse_args()
    for name in arguments.rows:
        measure(name, arguments.work, arguments.data)


if __name__ == "__main__":
    main()
