"""The paper's loss, |x - x^| + beta |q - q^|, summed with weights over the heads."""

import torch

from capsule_pose_ros.training.posenet.network import FAMILIARITY, POSITION, rotation_matrices

# GoogLeNet's own weights for its two auxiliary heads and its main one.
HEAD_WEIGHTS = (0.3, 0.3, 1.0)
GATE_WEIGHT = 0.2


def quaternion_distance(rotations: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """The lesser of |q - q^| and |q + q^|, which is 2 sin(angle / 4), from the two rotation matrices."""
    half_sine = torch.linalg.matrix_norm(rotations - others) / 8**0.5
    return 2 * torch.sin(torch.asin(half_sine.clamp(max=1 - 1e-6)) / 2)


def pose_distances(outputs: torch.Tensor, positions: torch.Tensor, rotations: torch.Tensor) -> torch.Tensor:
    """(n, heads, 2): |x - x^| and |q - q^|."""
    position = torch.linalg.vector_norm(outputs[..., POSITION] - positions[:, None], dim=-1)
    return torch.stack([position, quaternion_distance(rotation_matrices(outputs), rotations[:, None])], dim=-1)


def pose_loss(distances: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    by_head = (distances[..., 0] + beta * distances[..., 1]).mean(dim=0)
    return torch.stack([weight * loss for weight, loss in zip(HEAD_WEIGHTS, by_head, strict=True)]).sum()


def gate_loss(genuine: torch.Tensor, impostors: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, with both kinds of frame weighted alike."""
    softplus = torch.nn.functional.softplus
    return GATE_WEIGHT * (softplus(-genuine[..., FAMILIARITY]).mean() + softplus(impostors[..., FAMILIARITY]).mean())
