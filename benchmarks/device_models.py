"""Pretrained models that people put on phones, as factories. They need timm and transformers, and download weights."""

from typing import Any

import torch
from torch import Tensor, nn

Made = tuple[nn.Module, tuple[Tensor, ...]]


def _image_classifier(name: str) -> Made:
    import timm

    return timm.create_model(name, pretrained=True), (torch.randn(1, 3, 224, 224),)


def resnet18() -> Made:
    return _image_classifier("resnet18.a1_in1k")


def mobilenet_v3() -> Made:
    return _image_classifier("mobilenetv3_large_100.ra_in1k")


class _TokenVectors(nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def minilm() -> Made:
    from transformers import AutoModel

    encoder = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    mask = (torch.arange(128) < 100).long()[None]
    return _TokenVectors(encoder), (torch.randint(1000, 30000, (1, 128)) * mask, mask)
