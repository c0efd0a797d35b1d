"""The pretrained models of `onnx_models.py`: how to get each as an ONNX file."""

import shutil

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


class Block(nn.Module):
    """A residual block. The attributes are named as the published weights are."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, outputs, outputs // inputs), Block(outputs, outputs, 1))
            for inputs, outputs in [(64, 64), (64, 128), (128, 256), (256, 512)]
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, image):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Logits(nn.Module):
    """A language model as a function of token ids alone."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids=input_ids, use_cache=False).logits


def export(module, path, name, example, free):
    """Write `module` with PyTorch's exporter. `free` names the dimensions that stay symbolic."""
    torch.onnx.export(
        module.eval(),
        (example,),
        path,
        input_names=[name],
        output_names=["logits"],
        dynamic_shapes=({k: torch.export.Dim(symbol) for k, symbol in enumerate(free)},),
        verbose=False,
    )


def minilm(path):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def minilm_int8(path):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)


def resnet18(path):
    network = ResNet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    export(network, path, "image", torch.zeros(2, 3, 224, 224), ["batch_size"])


def distilgpt2(path):
    from transformers import AutoModelForCausalLM

    network = Logits(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))
    ids = torch.zeros(2, 16, dtype=torch.int64)
    export(network, path, "input_ids", ids, ["batch_size", "sequence_length"])


WRITERS = {write.__name__: write for write in (minilm, minilm_int8, resnet18, distilgpt2)}
