"""Public architectures from transformers with seeded weights, as `torch_models.py:resnet50` and so on."""

import torch
import transformers
from gpu_models import without_zeros

Example = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


class Classifier(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.model(image).logits


class Prefill(Classifier):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, attention_mask, use_cache=False).logits


def resnet50() -> Example:
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return Classifier(model).eval(), (torch.randn(1, 3, 224, 224),)


def vit_small() -> Example:
    config = transformers.ViTConfig(
        hidden_size=384, num_attention_heads=6, intermediate_size=1536, num_labels=1000
    )
    model = transformers.ViTForImageClassification(config)
    return Classifier(without_zeros(model)).eval(), (torch.randn(1, 3, 224, 224),)


def efficientnet_b0() -> Example:
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 224, "hidden_dim": 1280}
    model = transformers.EfficientNetForImageClassification(
        transformers.EfficientNetConfig(num_labels=1000, batch_norm_momentum=1.0, **sizes)
    )
    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)  # the same mean, in a form that OpenVINO reads
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.fill_(0.5)
    model.train()(torch.randn(2, 3, 224, 224))  # the batch norms learn, or signals would fade to nothing
    return Classifier(without_zeros(model)).eval(), (torch.randn(1, 3, 224, 224),)


def convnext_tiny() -> Example:
    config = transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    model = transformers.ConvNextForImageClassification(config)
    return Classifier(without_zeros(model)).eval(), (torch.randn(1, 3, 224, 224),)


def distilbert() -> Example:
    model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    return Classifier(without_zeros(model)).eval(), (torch.randint(1000, (1, 128)),)


def masked_llama() -> Example:
    sizes = {"vocab_size": 2048, "hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4}
    config = transformers.LlamaConfig(num_attention_heads=8, num_key_value_heads=2, **sizes)
    tokens = torch.randint(2048, (1, 512))
    return Prefill(transformers.LlamaForCausalLM(config)).eval(), (tokens, torch.ones_like(tokens))


def llama_3gb() -> Example:
    sizes = {"vocab_size": 32000, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 14}
    config = transformers.LlamaConfig(num_attention_heads=32, num_key_value_heads=4, **sizes)
    tokens = torch.randint(32000, (1, 16))
    return Prefill(transformers.LlamaForCausalLM(config)).eval(), (tokens, torch.ones_like(tokens))
