"""The sign recogniser in torch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.workloads.builtin.landmarks.description import (
    CHANNELS,
    EXPANSION,
    NORM_EPSILON,
    NORM_MOMENTUM,
    LandmarksSettings,
)
from harness.workloads.contract import Twin
from models_torch.twins import losses


def twin(settings: LandmarksSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    model = SignRecogniser(**settings.model_arguments())
    return Twin(model, losses.ctc if settings.loss == "ctc" else losses.cross_entropy)


class ConvolutionBlock(nn.Module):
    """A residual block that widens each frame, convolves each feature over the past, and narrows again."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        wide = EXPANSION * width
        self.past = kernel - 1
        self.expand = nn.Linear(width, wide)
        self.depthwise = nn.Conv1d(wide, wide, kernel, groups=wide, bias=False)
        self.norm = nn.BatchNorm1d(wide, NORM_EPSILON, 1 - NORM_MOMENTUM)
        self.project = nn.Linear(wide, width)

    def forward(self, h: Tensor) -> Tensor:
        wide = F.silu(self.expand(h)).transpose(1, 2)
        wide = self.depthwise(F.pad(wide, (self.past, 0)))
        return h + self.project(F.silu(self.norm(wide)).transpose(1, 2))


class SignRecogniser(nn.Module):
    """Recognises signs in clips of MediaPipe landmarks.

    The model maps (batch, time, 162) to logits. Its input is x, y and z of 54 landmarks, NaN where undetected.

    Args:
        classes: The number of labels.
        width: The number of features of each frame.
        blocks: The number of causal convolution blocks before the transformer block.
        kernel: How many frames a convolution sees.
        heads: The number of attention heads. It must divide `width`.
        dropout: The dropout rate before the head.
        per_frame: Give (batch, time, classes + 1) logits for CTC, with the blank last, and not (batch, classes).
    """

    def __init__(
        self,
        classes: int = 10,
        width: int = 64,
        blocks: int = 2,
        kernel: int = 5,
        heads: int = 4,
        dropout: float = 0.1,
        per_frame: bool = False,
    ) -> None:
        super().__init__()
        self.per_frame = per_frame
        self.stem = nn.Linear(CHANNELS, width)
        self.blocks = nn.Sequential(*(ConvolutionBlock(width, kernel) for _ in range(blocks)))
        self.attention_norm = nn.LayerNorm(width, NORM_EPSILON)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mixer_norm = nn.LayerNorm(width, NORM_EPSILON)
        self.mixer_expand = nn.Linear(width, EXPANSION * width)
        self.mixer_project = nn.Linear(EXPANSION * width, width)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, classes + 1 if per_frame else classes)

    def forward(self, x: Tensor) -> Tensor:
        features, present = _normalised(x)
        h = self.blocks(self.stem(features))
        normed = self.attention_norm(h)
        h = h + self.attention(normed, normed, normed, key_padding_mask=~present, need_weights=False)[0]
        h = h + self.mixer_project(F.silu(self.mixer_expand(self.mixer_norm(h))))
        if not self.per_frame:
            counted = present[..., None].float()
            h = (h * counted).sum(1) / counted.sum(1)
        return self.head(self.dropout(h))


def _normalised(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features, and a mask of the frames with a detected point (all frames, if none has one).

    The features are x, y and z, each standardised over the clip's detected points, and 0 where undetected.
    """
    points = x.reshape(x.shape[0], -1, CHANNELS // 3, 3)
    undetected = points.isnan()
    seen = 1 - undetected.float()

    def clip_sum(values: Tensor) -> Tensor:
        return values.sum(1, keepdim=True).sum(2, keepdim=True)

    count = clip_sum(seen).clamp(min=1)
    filled = points.masked_fill(undetected, 0)
    centred = (filled - clip_sum(filled) / count) * seen
    features = centred * torch.rsqrt(clip_sum(centred * centred) / count + NORM_EPSILON)
    detected = seen.flatten(2).sum(-1)
    return features.flatten(2), (detected > 0) | (detected.sum(1, keepdim=True) < 0.5)
