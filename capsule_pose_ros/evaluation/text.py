"""A summary in words, for the terminal and the report alike."""

from collections.abc import Iterable
from typing import Any

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.evaluation.prediction import POSED_REASONS
from capsule_pose_ros.evaluation.score import PAPER_PATH_M
from capsule_pose_ros.formats.world_frame import NOT_METRES, is_unscaled

# A run with a smaller share of published frames has gaps.
GOOD_SHARE = 0.95
# A model with a wider tolerance is of a scene far larger than an organ, and is judged by its own tolerances.
ORGAN_TOLERANCE_MM = 10.0


def yardstick(summary: dict[str, Any]) -> tuple[float, float, int | None]:
    """The millimetres and degrees beyond which a pose is wrong, and how many published poses are."""
    own = summary["tolerances"]
    if own and own["position_mm"] > ORGAN_TOLERANCE_MM and not summary["alignment"]:
        return own["position_mm"], own["rotation_deg"], summary["published_outside_tolerances"]
    return 5.0, 5.0, summary["published_outside_5mm_5deg"]


def verdict(summary: dict[str, Any]) -> tuple[str, str]:
    """A word or two, and the grounds for it."""
    published, share = summary["frames_published"], summary["share_published"]
    limit_mm, limit_deg, wrong = yardstick(summary)
    limits, posed = f"{limit_mm:.3g} mm or {limit_deg:.3g} deg", f"{share:.1%} of the frames have a pose"
    fitted = " after the fit to the truth" if summary["alignment"] else ""
    if not published:
        return "No poses", "No frame has a pose."
    if not summary["frames_scored"]:
        return "Unchecked", f"{posed}, but there is no ground truth to show that they are right."
    if wrong:
        return "Wrong poses", f"{wrong} of {published} published poses are off by more than {limits}{fitted}."
    return "Good" if share >= GOOD_SHARE else "Gaps", f"{posed}, and none is off by more than {limits}{fitted}."


def lens_change(calibrated: CameraModel, corrected: CameraModel | None) -> dict[str, float] | None:
    if not corrected:
        return None
    shifts_px = {"cx_px": corrected.cx - calibrated.cx, "cy_px": corrected.cy - calibrated.cy}
    return {"focal_share": corrected.fx / calibrated.fx - 1, **shifts_px}


def describe_lens(change: dict[str, float]) -> str:
    return (
        f"The calibration did not fit the lens, so its focal length was changed by {change['focal_share']:+.1%} and "
        f"its centre by ({change['cx_px']:+.1f}, {change['cy_px']:+.1f}) px. Run `capsule-pose calibrate camera` again."
    )


def length_unit(frame_id: str) -> str:
    """The name of a thousandth of the frame's unit."""
    return "1/1000 map unit" if is_unscaled(frame_id) else "mm"


def describe_region(area_m2: float, centre_m: Iterable[float], mapped_m2: float, frame_id: str) -> tuple[str, str]:
    """Its size and its place."""
    size = f"{area_m2 / mapped_m2:.1%} of the mapped wall" if is_unscaled(frame_id) else _area(area_m2)
    return size, f"({', '.join(str(round(1e3 * each)) for each in centre_m)}) {length_unit(frame_id)}"


def summary_rows(summary: dict[str, Any]) -> dict[str, str]:
    """A title and a sentence for each figure that exists. Takes version 1 of `summary.json` too."""
    frames = summary["frames_scored"] or summary["frames"]
    rows = {"Published": f"{summary['frames_published']} of {frames} frames ({summary['share_published']:.1%})"}
    if is_unscaled(summary.get("world_frame_id", "")):
        rows["Scale"] = f"{NOT_METRES}. Below, mm stands for a thousandth of the map's unit"
    if change := summary.get("lens_correction"):
        rows["Check the calibration"] = describe_lens(change)
    if pieces := summary.get("other_pieces"):
        counts = ", ".join(f"{count} in `{name}`" for name, count in pieces.items())
        rows["In other pieces of map"] = f"{counts}; these count as frames without a pose"
    if summary["frames_scored"]:
        rows |= _error_rows(summary) | _truth_rows(summary)
    else:
        rows["Ground truth"] = "none, so no error was measured: a published pose may still be wrong"
    if bound := summary.get("claimed_bound_95"):
        rows["Model's own 95% bound"] = f"median {_error(bound['position_mm'], bound['rotation_deg'])}"
    if coverage := summary.get("coverage"):
        rows |= _wall_rows(coverage, summary["world_frame_id"])
    if latency := summary["latency_ms"]:
        rows["Latency"] = f"median {latency['median']:.2f} ms, p99 {latency['p99']:.2f} ms, max {latency['max']:.1f} ms"
    if summary["frames_published"] < frames:
        if "longest_loss_frames" in summary:
            rows["Longest loss"] = f"{summary['longest_loss_frames']} frames"
        reason, count = next(item for item in summary["reasons"].items() if item[0] not in POSED_REASONS)
        rows["Commonest refusal"] = f"{count} frames: {reason}"
    if (summary["published_outside_tolerances"] or 0) > summary["frames_published"] / 2:
        rows["Check the ground truth"] = (
            "Most poses are far off. It must be the optical frame's pose, in metres and qx qy qz qw."
        )
    return rows


def format_summary(summary: dict[str, Any]) -> str:
    rows = {"Verdict": ". ".join(verdict(summary)), **summary_rows(summary)}
    return "\n".join(f"{title:<25}{text}" for title, text in rows.items())


def describe_coverage(coverage: dict[str, Any], frame_id: str) -> str:
    mapped_m2, open_m2 = coverage["mapped_m2"], coverage["open_m2"]
    size = "" if is_unscaled(frame_id) else f"{_area(mapped_m2)} of "
    text = f"{coverage['share_seen']:.1%} of the {size}mapped wall"
    if (open_share := open_m2 / (open_m2 + mapped_m2)) >= 0.005:
        text += f"; {open_share:.0%} of the map's outline is open, and wall beyond that is not counted"
    return text


def _wall_rows(coverage: dict[str, Any], frame_id: str) -> dict[str, str]:
    rows, mapped_m2 = {"Wall looked at": describe_coverage(coverage, frame_id)}, coverage["mapped_m2"]
    for each in coverage["missed"][:1]:
        rows["Largest part missed"] = " around ".join(
            describe_region(each["area_m2"], each["centre_m"], mapped_m2, frame_id)
        )
    if coverage["least_clearance_m"] is not None:
        rows["Least known clearance"] = f"{1e3 * coverage['least_clearance_m']:.1f} {length_unit(frame_id)}"
    return rows


def _area(area_m2: float) -> str:
    return f"{1e4 * area_m2:.1f} sq cm"


def _error_rows(summary: dict[str, Any]) -> dict[str, str]:
    position, rotation = summary["published_position_mm"], summary["published_rotation_deg"]
    rows = {
        "Within 5 mm and 5 deg": f"{summary['share_within_5mm_5deg']:.1%} of frames; "
        f"{summary['published_outside_5mm_5deg']} published outside",
        "Median of all frames": _median(summary),
    }
    if position:
        rows["RMSE of published"] = _error(position["rmse"], rotation["rmse"])
        rows["Worst published"] = _error(position["max"], rotation["max"])
    for row in summary["rmse_by_path_length"]:
        if row["length_m"] == PAPER_PATH_M:
            rows["RMSE over 18 cm of path"] = f"{row['mean_rmse_mm']:.3f} mm (stretches: {row['stretches']})"
    if tolerances := summary["tolerances"]:
        rows["Model's tolerances"] = (
            f"{tolerances['position_mm']:.1f} mm, {tolerances['rotation_deg']:.1f} deg; "
            f"{summary['published_outside_tolerances']} published outside"
        )
    if summary["covariance_coverage_95"] is not None:
        widened = ", with the truth's noise" if (summary.get("truth") or {}).get("noise_mm") is not None else ""
        rows["Inside the 95% region"] = f"{summary['covariance_coverage_95']:.1%} of published{widened}"
    if summary["alignment"]:
        rows |= _fit_row(summary["alignment"], summary.get("map_frame_id"))
    if unscored := summary["frames"] - summary["frames_scored"]:
        rows["Not scored"] = f"{unscored} frames without ground truth"
    return rows


def _fit_row(alignment: dict[str, Any], frame_id: str | None) -> dict[str, str]:
    if alignment["kind"] == "rigid":
        scale = f"; a scale of {alignment['best_scale']:.4f} would fit best" if alignment["best_scale"] else ""
        return {"Rigid fit to the truth": f"`{frame_id}` is in metres, but not tied to the lab{scale}"}
    own = f"; without the fit, lengths in `{frame_id}` are not metres" if frame_id else ""
    return {"Sim(3) fit to the truth": f"scale {alignment['scale']:.4g}{own}"}


def _truth_rows(summary: dict[str, Any]) -> dict[str, str]:
    if not (truth := summary.get("truth")):
        return {}
    offset_ms, removed_ms, noise_mm = truth["time_offset_ms"], truth["time_offset_removed_ms"], truth["noise_mm"]
    rows = {"Truth's noise": "none found", "Truth's time offset": "none found"}
    if noise_mm is not None:
        rows["Truth's noise"] = (
            f"{_error(noise_mm, truth['noise_deg'])} on each axis; smoothed to "
            f"{_error(truth['noise_left_mm'], truth['noise_left_deg'])}, which the errors above still include"
        )
    if offset_ms is not None:
        side = "ahead of" if offset_ms > 0 else "behind"
        found = f"{abs(offset_ms):.0f} +/- {max(truth['time_offset_error_ms'], 1):.0f} ms {side} the poses"
        rows["Truth's time offset"] = f"{found}; {'removed above' if offset_ms == removed_ms else 'counted as error'}"
    if removed_ms and removed_ms != offset_ms:
        rest = "" if offset_ms is None else f", but it is {found}"
        rows["Truth's time offset"] = f"{removed_ms:+.0f} ms is applied as given{rest}"
    if summary["without_time_offset"]:
        rows["Without that offset"] = _brief(summary["without_time_offset"])
        rows["Whose offset is it?"] = (
            f"Mistimed poses look the same. If it is the truth's, add --truth-offset {offset_ms / 1e3:.3f}"
        )
    elif offset_ms is not None:
        rows["If the camera caused it"] = "live poses are mistimed by as much: measure it with `calibrate rig`"
    if (removed_ms or noise_mm is not None) and summary["uncorrected"]["frames_scored"]:
        rows["Uncorrected"] = _brief(summary["uncorrected"])
    return rows


def _brief(figures: dict[str, Any]) -> str:
    parts = [f"median {_median(figures)}"]
    if position := figures["published_position_mm"]:
        parts.append(f"RMSE {_error(position['rmse'], figures['published_rotation_deg']['rmse'])}")
    parts.append(f"{figures['published_outside_5mm_5deg']} of {figures['frames_published']} outside 5 mm and 5 deg")
    if figures["covariance_coverage_95"] is not None:
        parts.append(f"{figures['covariance_coverage_95']:.1%} in the 95% region")
    return "; ".join(parts)


def _median(figures: dict[str, Any]) -> str:
    if figures["median_position_mm"] is None:
        return "none: half the frames or more have no pose"
    return _error(figures["median_position_mm"], figures["median_rotation_deg"])


def _error(position_mm: float, rotation_deg: float) -> str:
    return f"{position_mm:.3f} mm, {rotation_deg:.3f} deg"
