"""The sign recogniser twin."""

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
    sizes = settings.classes, settings.width, settings.blocks, settings.kernel, settings.heads
    model = SignRecogniser(*sizes, settings.dropout, settings.loss == "ctc")
    return Twin(model, losses.ctc if settings.loss == "ctc" else losses.cross_entropy)


class ConvolutionBlock(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        wide, self.past = EXPANSION * width, kernel - 1
        self.expand = nn.Linear(width, wide)
        self.depthwise = nn.Conv1d(wide, wide, kernel, groups=wide, bias=False)
        self.norm = nn.BatchNorm1d(wide, NORM_EPSILON, 1 - NORM_MOMENTUM)
        self.project = nn.Linear(wide, width)

    def forward(self, h: Tensor) -> Tensor:
        wide = self.depthwise(F.pad(F.silu(self.expand(h)).transpose(1, 2), (self.past, 0)))
        return h + self.project(F.silu(self.norm(wide)).transpose(1, 2))


class SignRecogniser(nn.Module):
    """Maps (batch, time, 162) landmarks, NaN where undetected, to logits: of the clip, or of each frame and a blank."""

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
        self.head = nn.Linear(width, classes + per_frame)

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
    """Each axis standardised over a clip's detected points, and the frames that have any (all, if none has)."""
    points = x.reshape(x.shape[0], -1, CHANNELS // 3, 3)
    undetected = points.isnan()
    seen = 1 - undetected.float()

    def clip_sum(values: Tensor) -> Tensor:
        return values.sum(1, keepdim=True).sum(2, keepdim=True)

    count, filled = clip_sum(seen).clamp(min=1), points.masked_fill(undetected, 0)
    centred = (filled - clip_sum(filled) / count) * seen
    features = centred * torch.rsqrt(clip_sum(centred * centred) / count + NORM_EPSILON)
    detected = seen.flatten(2).sum(-1)
    return features.flatten(2), (detected > 0) | (detected.sum(1, keepdim=True) < 0.5)
