"""The network that describes a blob, whatever the camera's roll.

It works on the Fourier series of each ring, in which turning the blob only shifts the phases.
"""

import numpy as np
import torch
from torch import nn

from capsule_pose_ros.formats.model_parts import DESCRIPTOR_LENGTH, DESCRIPTOR_SIZE, RINGS, SPOKES

# The harmonics that are kept of each ring. Higher ones would be noise on the inner rings, and aliased on the outer.
HARMONICS = (3, 5, 7, 8, 9, 9, 9, 8)
# The direction is one of so many. It is read from some filters, each tried at fewer turns.
DIRECTIONS, FILTERS, FILTER_TURNS = 48, 8, 12
WIDTHS = (160,)
WORDS = 1024


class FeatureNetwork(nn.Module):
    fourier: torch.Tensor
    cosines: torch.Tensor
    sines: torch.Tensor
    directions: torch.Tensor
    words: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        rings, orders = np.array([(ring, order) for ring, count in enumerate(HARMONICS) for order in range(count)]).T
        angles = 2 * np.pi * np.arange(DIRECTIONS) / DIRECTIONS
        waves = np.exp(-2j * np.pi * np.outer(np.arange(SPOKES), orders) / SPOKES) * np.sqrt(1 + orders / 2)
        series = (waves * (np.arange(RINGS)[:, None, None] == rings)).reshape(-1, len(orders))
        phases = np.outer(angles, orders)
        constants = {
            "fourier": np.hstack([series.real, series.imag]),
            "cosines": np.hstack([np.cos(phases), np.cos(phases)]),
            "sines": np.hstack([-np.sin(phases), np.sin(phases)]),
            "directions": np.column_stack([np.cos(angles), np.sin(angles)]),
            "words": np.zeros((DESCRIPTOR_SIZE, WORDS)),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        self.size = size = 2 * len(orders)
        self.filters = nn.Parameter(torch.randn(FILTERS, size) / size**0.5)
        self.thresholds = nn.Parameter(torch.zeros(FILTERS))
        self.votes = nn.Parameter(torch.zeros(FILTERS, DIRECTIONS))
        with torch.no_grad():
            self.votes.add_(0.3 * torch.randn(FILTERS, 1) * torch.exp(4 * (self.directions[:, 0] - 1)))
        layers: list[nn.Module] = []
        for inputs, outputs in zip((size, *WIDTHS), WIDTHS, strict=False):
            layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]
        last = nn.Linear(WIDTHS[-1], DESCRIPTOR_SIZE, bias=False), nn.BatchNorm1d(DESCRIPTOR_SIZE, affine=False)
        self.body = nn.Sequential(*layers, *last)

    def series(self, rings: torch.Tensor) -> torch.Tensor:
        """Real parts, then imaginary ones, scaled so that contrast does not matter."""
        series = rings.flatten(1) @ self.fourier
        return series * (self.size**0.5 / (series.norm(dim=1, keepdim=True) + 1))

    def turned(self, series: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
        """With that direction on the first spoke."""
        swapped = torch.cat([series[..., self.size // 2 :], series[..., : self.size // 2]], dim=-1)
        return series * self.cosines[directions] + swapped * self.sines[directions]

    def direction_layers(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Two dense layers whose weights are turned copies, so that their scores turn with the blob."""
        turns = torch.arange(0, DIRECTIONS, DIRECTIONS // FILTER_TURNS)
        filters = self.turned(self.filters[:, None], -turns % DIRECTIONS).flatten(0, 1)
        votes = self.votes[:, (torch.arange(DIRECTIONS) - turns[:, None]) % DIRECTIONS].flatten(0, 1)
        return filters.T, self.thresholds.repeat_interleave(FILTER_TURNS), votes

    def direction_scores(self, series: torch.Tensor, layers: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return torch.addmm(layers[1], series, layers[0]).relu() @ layers[2]

    def descriptors(self, series: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
        described = self.body(self.turned(series, directions))
        return described / (described.norm(dim=1, keepdim=True) + 1e-6)


class ExportedNetwork(nn.Module):
    """What `vision.features.describe` runs."""

    def __init__(self, network: FeatureNetwork) -> None:
        super().__init__()
        self.network, self.layers = network, tuple(each.detach() for each in network.direction_layers())

    def forward(self, rings: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        network = self.network
        series = network.series(rings)
        directions = network.direction_scores(series, self.layers).argmax(dim=1)
        descriptors = network.descriptors(series, directions)
        small = (DESCRIPTOR_LENGTH * descriptors).clamp(-127, 127).to(torch.int8)
        return small, network.directions[directions], descriptors @ network.words
