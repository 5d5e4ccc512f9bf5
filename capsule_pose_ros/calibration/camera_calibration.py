"""`calibrate camera`: from a recording of the board to a calibration file and a report."""

from pathlib import Path

from capsule_pose_ros.calibration.board_footage import BoardFootage
from capsule_pose_ros.calibration.intrinsics import calibrate_lens
from capsule_pose_ros.formats.atomic import check_output, whole
from capsule_pose_ros.formats.camera_yaml import format_camera

# More frames than this add nothing to a lens calibration.
LENS_FRAMES = 400


def calibrate_camera(footage: BoardFootage, out: Path, lens: str = "auto") -> str:
    """Writes the calibration only if it passes its checks, and returns the report."""
    check_output(out)
    sightings = footage.sightings(LENS_FRAMES)
    with footage.named_in_errors():
        result = calibrate_lens(sightings, lens)
    camera = result.camera
    with whole(out) as draft:
        draft.write_text(format_camera(camera))
    return (
        f"Board found in {len(sightings.stamps_ns)} of {sightings.frames_searched} frames searched.\n"
        f"Lens:      {camera.distortion_model}, {camera.width}x{camera.height}, focal {camera.fx:.1f} {camera.fy:.1f}, "
        f"centre {camera.cx:.1f} {camera.cy:.1f} (+/- {2 * result.uncertainty_px:.2f} px)\n"
        f"Fitted:    {result.rms_px:.2f} px RMS on {result.views} views\n"
        f"Held out:  {result.held_out_rms_px:.2f} px RMS, the median of {result.held_out_views} views\n"
        f"Wrote {out}"
    )
