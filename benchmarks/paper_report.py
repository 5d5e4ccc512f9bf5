"""The table and figures of `paper.py`."""

import json
from pathlib import Path

import numpy as np
from bare import Alone, Ungated
from matplotlib.figure import Figure

from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.plots import ESTIMATE_COLOUR, TRUTH_COLOUR
from capsule_pose_ros.evaluation.prediction import match_to_frames
from capsule_pose_ros.evaluation.score import AXES, NEAR, PAPER_PATH_M, AxisErrors, Score, axis_errors, score, score_run
from capsule_pose_ros.formats.model import read_card, read_model
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.tum import read_tum
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.posenet.training.data import constant_pose

CASE_S = 12.0
PAPER_PERCENTS = (4.72, 9.16, 7.44, 1.60, 3.01, 5.71)
COLOURS = ("#999999", "#e69f00", "#56b4e9", "#0072b2", "#d55e00", "#009e73", "#cc79a7")


def write_report(out: Path, arms: list[Path], tests: list[Run], models: list[str]) -> None:
    def judge(poses: Trajectory, test: Run) -> Score:
        return score(match_to_frames(poses, test.stamps_ns), test.truth())

    trainings = {arm.name: json.loads((arm / "training.json").read_text()) for arm in arms}
    scores = {arm.name: [judge(read_tum(arm / f"{test.folder.name}.tum"), test) for test in tests] for arm in arms}
    for name in models:
        scores |= _model_scores(name, tests)
        trainings[Path(name).name] = read_card(name).training
    mean, shown = read_tum(arms[0] / "mean.tum"), list(trainings)[-1]
    constant = [judge(constant_pose(mean, test.stamps_ns), test) for test in tests]

    ranges, table = _pooled(constant).ranges, _table({"constant pose": constant, **scores}, trainings)
    table += f"\n\nRanges of the truth: {np.round(1e3 * ranges[:3])} mm and {np.round(np.degrees(ranges[3:]))} deg."
    (out / "table.md").write_text(table + "\n")
    print(table)
    _loss_figure(trainings).savefig(out / "paper_loss.png")
    _path_figure(shown, scores[shown]).savefig(out / "paper_paths.png")
    _axis_figure(scores).savefig(out / "paper_axes.png")


def print_models(tests: list[Run], models: list[str]) -> None:
    """Each model's rows of the table, and what its gate does on each path."""
    for name in models:
        scores, tolerances = _model_scores(name, tests), read_card(name).tolerances
        print(_table(scores, {}))
        for test, each in zip(tests, list(scores.values())[-1], strict=True):
            wrong, outside = ((each.posed & ~each.within(bounds)).sum() for bounds in (NEAR, tolerances))
            print(
                f"{test.folder.name}: {each.posed.sum()} of {len(each.posed)} published, {wrong} off by over 5 mm or "
                f"5 deg, {outside} outside the tolerances, {each.coverage_95() or 0:.0%} inside the 95% region"
            )


def _model_scores(name: str, tests: list[Run]) -> dict[str, list[Score]]:
    model, shown = read_model(name), Path(name).name
    return {
        shown: [score_run(Alone(Ungated(model, test.camera)), test) for test in tests],
        f"{shown}, gated": [score_run(Localizer(model, test.camera), test) for test in tests],
    }


def _table(scores: dict[str, list[Score]], trainings: dict[str, dict]) -> str:
    lines = [
        "| Network | Steps | Frames with a pose | Translation, % (x, y, z) | Rotation, % (roll, pitch, yaw) "
        "| Mean, mm | Mean, deg | RMSE over 18 cm, mm |",
        "|---|--:|--:|---|---|--:|--:|--:|",
        *(_row(name, trainings.get(name, {}).get("steps", ""), each) for name, each in scores.items()),
    ]
    return "\n".join(lines)


def _pooled(scores: list[Score]) -> AxisErrors:
    def joined(parts: list[Trajectory]) -> Trajectory:
        columns = zip(*((part.stamps_ns, part.positions_m, part.quats_xyzw) for part in parts), strict=True)
        return Trajectory(*map(np.concatenate, columns))

    return axis_errors(joined([each.estimate for each in scores]), joined([each.truth for each in scores]))


def _row(name: str, steps: object, scores: list[Score]) -> str:
    posed = np.concatenate([each.posed for each in scores])
    if not posed.any():
        return f"| {name} | {steps} | 0% | | | | | |"
    mean_m, mean_rad = np.concatenate([each.errors for each in scores])[posed].mean(axis=0)
    rmses_m = [rmse_m for each in scores for rmse_m in each.stretch_rmses_m(PAPER_PATH_M)]
    percents = [
        f"{part.mean():.1f} ({', '.join(f'{value:.1f}' for value in part)})"
        for part in _pooled(scores).percents.mean(axis=0).reshape(2, 3)
    ]
    figures = [f"{1e3 * mean_m:.1f}", f"{np.degrees(mean_rad):.1f}", f"{1e3 * np.mean(rmses_m):.1f}" if rmses_m else ""]
    return f"| {' | '.join([name, str(steps), f'{posed.mean():.0%}', *percents, *figures])} |"


def _loss_figure(trainings: dict[str, dict]) -> Figure:
    figure = Figure((10, 3.8), dpi=90, layout="constrained")
    for axes, unit, term in zip(figure.subplots(1, 2), ("mm", "deg"), ("translation", "rotation"), strict=True):
        for colour, (name, training) in zip(COLOURS, trainings.items(), strict=False):
            steps = [row["steps"] for row in training["history"]]
            for part, style, label in (("validation", "-", name), ("training", ":", None)):
                errors = [row[f"{part}_{unit}"] for row in training["history"]]
                axes.semilogy(steps, errors, style, color=colour, label=label)
        axes.set(xlabel="steps", ylabel=f"mean {term} error ({unit})", title="validation (solid), training (dotted)")
        axes.set_yticks([tick for tick in (1, 2, 5, 10, 20, 50, 100) if np.diff(np.array(axes.get_ylim()) > tick)])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.legend()
    return figure


def _path_figure(name: str, scores: list[Score]) -> Figure:
    """The truth alone picks the two stretches: where the capsule turns the most, and where it gets the furthest."""
    length = min(round(CASE_S * 1e9 / np.diff(scores[0].path.stamps_ns).mean()), len(scores[0].path))
    windows = [
        (each.estimate.select(slice(start, start + length)), each.truth.select(slice(start, start + length)))
        for each in scores
        for start in range(0, len(each.truth) - length + 1, 5)
    ]
    turns_deg = [np.degrees((t.rotations[:-1].inv() * t.rotations[1:]).magnitude().sum()) for _, t in windows]
    moves_mm = [1e3 * np.linalg.norm(t.positions_m[-1] - t.positions_m[0]) for _, t in windows]
    cases = [("Fast rotation", turns_deg, "deg"), ("Long translation", moves_mm, "mm")]
    figure = Figure((10, 4.4), dpi=90, layout="constrained")
    for number, (title, amounts, unit) in enumerate(cases, start=1):
        estimate, truth = windows[np.argmax(amounts)]
        axes = figure.add_subplot(1, 2, number, projection="3d")
        axes.plot(*1e3 * truth.positions_m.T, color=TRUTH_COLOUR, linewidth=1, zorder=3)
        axes.plot(*1e3 * estimate.positions_m.T, ".", color=ESTIMATE_COLOUR, markersize=3)
        axes.set(xlabel="x (mm)", ylabel="y (mm)", zlabel="z (mm)")
        axes.locator_params(nbins=5)
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_box_aspect(None, zoom=0.88)
        axes.set_title(f"{title}: {max(amounts):.0f} {unit} in {np.ptp(truth.stamps_ns) / 1e9:.0f} s")
    figure.legend(axes.lines[:2], ["truth", name], loc="lower center", markerscale=2)
    return figure


def _axis_figure(scores: dict[str, list[Score]]) -> Figure:
    figure = Figure((10, 3.6), dpi=90, layout="constrained")
    axes, width, places = figure.subplots(), 0.8 / len(scores), np.arange(len(AXES))
    for number, (name, each) in enumerate(scores.items()):
        if any(part.posed.any() for part in each):
            percents, colour = _pooled(each).percents, COLOURS[number % len(COLOURS)]
            at = places + (number + 0.5) * width - 0.4
            bars = {"yerr": percents.std(axis=0), "error_kw": {"linewidth": 0.8}}
            axes.bar(at, percents.mean(axis=0), width, color=colour, label=name, **bars)
    axes.hlines(PAPER_PERCENTS, places - 0.45, places + 0.45, "black", "dashed", label="the paper")
    axes.set(xticks=places, xticklabels=AXES, ylabel="error (% of range): mean, deviation", ylim=(0, None))
    figure.legend(loc="outside right upper")
    return figure
