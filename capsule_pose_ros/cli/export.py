"""Write the wall that a model knows as a coloured PLY mesh."""

import argparse
from pathlib import Path

from capsule_pose_ros.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder or a shipped name")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.ply", help="the mesh to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier mesh")


def run(arguments: argparse.Namespace) -> None:
    from capsule_pose_ros.formats.atomic import check_output, whole
    from capsule_pose_ros.formats.model import read_model
    from capsule_pose_ros.formats.ply import format_ply
    from capsule_pose_ros.formats.world_frame import NOT_METRES, is_unscaled
    from capsule_pose_ros.wall.surface import model_surface

    out = arguments.out
    if out.suffix.lower() != ".ply" or out.resolve().is_dir():
        raise InputError(f"{out} is not the name of a PLY file. Give --out a file's name that ends in .ply.")
    model = read_model(arguments.model)
    check_output(out, arguments.overwrite, "add --overwrite")
    surface, frame_id = model_surface(model), model.card.world_frame_id
    if not len(surface):
        raise InputError(f"{model.folder} has too few landmarks on any one wall for a surface. Train on a longer run.")
    units = f"{NOT_METRES}." if is_unscaled(frame_id) else "Lengths are metres."
    note = f"The frame is `{frame_id}`. {units}"
    with whole(out, arguments.overwrite) as draft:
        draft.write_bytes(format_ply(surface.vertices_m, surface.normals, surface.colours_rgb, surface.faces, note))
    print(f"Wrote {len(surface.faces)} triangles to {out}. {note}")
