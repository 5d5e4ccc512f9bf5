"""Trains the feature network that ships with the package. No `train` command needs this.

python -m capsule_pose_ros.training.feature_training features.onnx
"""

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch.nn.functional import cross_entropy, normalize

from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.model_parts import RINGS, SPOKES
from capsule_pose_ros.learning.networks import to_onnx
from capsule_pose_ros.runtime.progress import in_parallel, progress, say
from capsule_pose_ros.training.feature_examples import Pairs, stomach_pairs
from capsule_pose_ros.training.feature_network import DIRECTIONS, WORDS, ExportedNetwork, FeatureNetwork


@dataclass(frozen=True)
class Recipe:
    stomachs: int = 36
    steps: int = 6000
    # Each pair has all others of its batch to be told from.
    batch: int = 1024
    rate: float = 0.02
    weight_decay: float = 0.02
    temperature: float = 0.05
    # Two directions agree to within about this.
    direction_sigma_rad: float = 0.2
    # The vocabulary is clustered from so many descriptors.
    word_samples: int = 60_000


def train_features(pairs: Pairs, recipe: Recipe) -> FeatureNetwork:
    torch.manual_seed(0)
    network, random = FeatureNetwork(), np.random.default_rng(0)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=recipe.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.rate, recipe.steps, pct_start=0.05)
    for step in progress(range(recipe.steps), "Training", recipe.steps):
        direction_loss, descriptor_loss = _losses(network, *_batch(pairs, recipe.batch, random), recipe)
        optimizer.zero_grad()
        (direction_loss + descriptor_loss).backward()
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            say(f"Step {step}: losses {direction_loss.item():.3f} and {descriptor_loss.item():.3f}.")
    with torch.no_grad(), warnings.catch_warnings():
        # A word that no sample is nearest to stays where it is, which does no harm.
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        series = network.eval().series(_batch(pairs, recipe.word_samples, random)[0][:, 0])
        directions = network.direction_scores(series, network.direction_layers()).argmax(dim=1)
        descriptors = network.descriptors(series, directions).numpy()
        network.words[:] = normalize(torch.from_numpy(kmeans2(descriptors, descriptors[:WORDS], minit="matrix")[0])).T
    return network


def _batch(pairs: Pairs, size: int, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """A mirror image of a pair is another pair."""
    rows = random.integers(len(pairs.rings), size=size)
    rings, turns_rad = pairs.rings[rows].astype(np.float32), pairs.turns_rad[rows]
    rings[::2], turns_rad[::2] = rings[::2, :, :, ::-1], -turns_rad[::2]
    return torch.from_numpy(rings), torch.from_numpy(turns_rad)


def _losses(
    network: FeatureNetwork, rings: torch.Tensor, turns_rad: torch.Tensor, recipe: Recipe
) -> tuple[torch.Tensor, torch.Tensor]:
    """Any direction will do that both views choose. The descriptors are compared at the likeliest such direction."""
    count, step_rad, steps = len(rings), 2 * np.pi / DIRECTIONS, torch.arange(DIRECTIONS)
    series = network.series(rings.transpose(0, 1).flatten(0, 1))
    first, second = network.direction_scores(series, network.direction_layers()).clamp(-15, 15).softmax(1).split(count)
    turns = (turns_rad / step_rad).round().long()
    second = second.gather(1, (steps + turns[:, None]) % DIRECTIONS)
    apart_rad = step_rad * ((steps - steps[:, None] + DIRECTIONS // 2) % DIRECTIONS - DIRECTIONS // 2)
    closeness = torch.exp(-0.5 * (apart_rad / recipe.direction_sigma_rad).square().clamp(max=30))
    agreement = first * (second @ closeness)
    direction_loss = -(agreement.sum(dim=1) + 0.05).log().mean()

    chosen = agreement.argmax(dim=1)
    own = (first * closeness[chosen].pow(0.25)).argmax(dim=1)
    other = ((second * closeness[chosen].pow(0.25)).argmax(dim=1) + turns) % DIRECTIONS
    a, b = network.descriptors(series, torch.cat([own, other])).split(count)
    return direction_loss, cross_entropy(a / recipe.temperature @ b.T, torch.arange(count))


def exported(network: FeatureNetwork) -> bytes:
    return to_onnx(ExportedNetwork(network), torch.zeros(2, RINGS, SPOKES), any_count=True)


def main(out: Path, recipe: Recipe) -> None:
    parts = in_parallel(stomach_pairs, recipe.stomachs, "Rendering stomachs")
    network = train_features(Pairs(*map(np.concatenate, zip(*parts, strict=True))), recipe)
    with whole(out, overwrite=False) as draft:
        draft.write_bytes(exported(network))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Recipe())
