"""Factories for public torch models, whose code is imported unedited. `public_models.py` says where each is from.

Each docstring gives the axes that are left free. The weights are random unless a name on the model hub is given.
"""

import importlib
import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

Made = tuple[nn.Module, Any]


def _imported(clone: str, module: str) -> Any:
    sys.path.insert(0, str(Path(os.environ["PUBLIC_MODELS"], clone)))
    return importlib.import_module(module)


def _with_statistics(model: nn.Module, *example: Any) -> Made:
    """Let the batch norms see the example, as in training. Without that, a deep random network's signal dies out."""
    for layer in model.modules():
        if hasattr(layer, "running_mean"):
            layer.momentum = 1.0  # type: ignore[assignment]
    with torch.no_grad():
        model.train()(*example)
    return model, example


def conformer() -> Made:
    """--dynamic batch,time"""
    model = _imported("conformer", "conformer").Conformer(num_classes=10, encoder_dim=144, num_encoder_layers=4)
    return model, (torch.randn(2, 120, 80), torch.tensor([120, 100]))


def fingerspelling() -> Made:
    """--dynamic batch,time"""
    code = _imported("kaggle-asl-fingerspelling-1st-place-solution", "models.mdl_2_pt")
    parts = {"left_hand": 21, "right_hand": 21, "face": 76, "pose": 12}
    columns = [f"{axis}_{part}_{at}" for axis in "xyz" for part, count in parts.items() for at in range(count)]
    rates = {f"{place}_dropout_p": 0.1 for place in ("input", "feed_forward", "attention", "conv")}
    sizes = {"input_dim": 208, "encoder_dim": 208, "num_layers": 14, "num_attention_heads": 4, "conv_kernel_size": 51}
    encoder = SimpleNamespace(feed_forward_expansion_factor=1, conv_expansion_factor=2, **sizes, **rates)
    decoder = code.Speech2TextConfig(d_model=208, decoder_layers=2, vocab_size=63)
    training = {"ce_ignore_index": -100, "label_smoothing": 0, "aux_loss_weight": 0, "bwd_loss_weight": 0}
    training |= {"return_aux_logits": 0, "decoder_mask_aug": 0}
    settings = SimpleNamespace(max_phrase=33, n_landmarks=130, max_len=384, val_mode="padded", **training)
    settings.encoder_config, settings.transformer_config = encoder, decoder
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "inference_args.json").write_text(json.dumps({"selected_columns": columns}))
        settings.data_folder = f"{folder}/"
        model = code.Net(settings)
    batch = {"input": torch.randn(2, 48, 130, 3), "input_mask": (torch.arange(48) < torch.tensor([[48], [30]])).float()}
    batch |= {"token_ids": torch.randint(0, 60, (2, 8)), "attention_mask": torch.ones(2, 8)}
    return model, (batch, True)  # True stops it after the encoder. The decoder's loop ends on a token


class _FromRawAudio(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = _imported("bcresnet", "utils").LogMel("cpu")
        self.network = _imported("bcresnet", "bcresnet").BCResNets(24)

    def forward(self, audio: Tensor) -> Any:
        return self.network(self.features(audio))


def keyword_spotter() -> Made:
    """--dynamic batch,audio:2"""
    return _with_statistics(_FromRawAudio(), torch.randn(2, 1, 16000) / 10)


def unet() -> Made:
    """--dynamic x:2,x:3"""
    return _with_statistics(_imported("Pytorch-UNet", "unet").UNet(3, 2, bilinear=True), torch.rand(1, 3, 72, 100))


def _forecaster(name: str) -> Made:
    settings = SimpleNamespace(task_name="long_term_forecast", seq_len=96, label_len=48, pred_len=96, moving_avg=25)
    vars(settings).update(enc_in=7, dec_in=7, c_out=7, d_model=128, d_ff=256, n_heads=8, e_layers=2, d_layers=1)
    vars(settings).update(factor=3, dropout=0.1, embed="timeF", freq="h", activation="gelu")
    model = _imported("Time-Series-Library", f"models.{name}").Model(settings)
    return model, (torch.randn(2, 96, 7), torch.randn(2, 96, 4), torch.randn(2, 144, 7), torch.randn(2, 144, 4))


def patchtst() -> Made:
    return _forecaster("PatchTST")


def autoformer() -> Made:
    return _forecaster("Autoformer")


def mamba() -> Made:
    """--dynamic batch,time"""
    code = _imported("mamba-minimal", "model")
    return code.Mamba(code.ModelArgs(d_model=64, n_layer=4, vocab_size=1000)), (torch.randint(0, 1000, (2, 40)),)


def yolox() -> Made:
    code = _imported("YOLOX", "yolox.models")
    model = code.YOLOX(code.YOLOPAFPN(0.33, 0.375), code.YOLOXHead(80, 0.375))
    image = torch.rand(1, 3, 416, 416) * 255
    _with_statistics(model.backbone, image)
    return model, (image,)


def demucs() -> Made:
    return _imported("denoiser", "denoiser.demucs").Demucs(hidden=16), (torch.randn(1, 1, 8000) / 10,)


def gpt2() -> Made:
    """--dynamic batch,time"""
    model = importlib.import_module("transformers").AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return model, {"input_ids": torch.randint(0, 50257, (1, 12)), "attention_mask": torch.ones(1, 12, dtype=torch.long)}


def whisper() -> Made:
    model = importlib.import_module("transformers").AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    return model, {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": torch.randint(0, 50000, (1, 6))}


def swin() -> Made:
    return importlib.import_module("timm").create_model("swin_tiny_patch4_window7_224"), (torch.randn(1, 3, 224, 224),)
