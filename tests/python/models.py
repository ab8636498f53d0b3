"""The models whose peaks are in tests/data/torch_truth.json."""

import torch
import transformers as hf
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.models import resnet18

OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, lr=1e-3, foreach=False),
    "adamw": lambda weights: torch.optim.AdamW(weights, foreach=False),
    "adamw_foreach": lambda weights: torch.optim.AdamW(weights, foreach=True),
}


def samples(*shape):
    return lambda n: (torch.randn(n, *shape), torch.randint(10, (n,)))


def classify(model, batch):
    return cross_entropy(model(batch[0]), batch[1])


def labelled(model, batch):
    return model(batch[0], labels=batch[-1]).loss


def mlp():
    widths = [784, 1024, 1024, 1024, 10]
    layers = [it for n in range(4) for it in (nn.Linear(*widths[n : n + 2]), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), samples(784), classify


def bert(loss_of=labelled, checkpoints=False):
    sizes = {"hidden_size": 256, "intermediate_size": 1024}
    config = hf.BertConfig(num_hidden_layers=4, num_attention_heads=4, **sizes)
    model = hf.BertForSequenceClassification(config)
    if checkpoints:
        model.gradient_checkpointing_enable()
    return model, lambda n: (torch.randint(30522, (n, 128)), torch.randint(2, (n,))), loss_of


def vit():
    sizes = {"image_size": 128, "hidden_size": 192, "intermediate_size": 768}
    config = hf.ViTConfig(num_hidden_layers=6, num_attention_heads=3, num_labels=10, **sizes)
    return hf.ViTForImageClassification(config), samples(3, 128, 128), labelled


def distilgpt2():
    model = hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6, use_cache=False))
    return model, lambda n: (torch.randint(50257, (n, 64)),), labelled


def lstm():
    def last_step(model, batch):
        return cross_entropy(model(batch[0])[0][:, -1], batch[1])

    return nn.LSTM(128, 256, 2, batch_first=True), samples(64, 128), last_step


MODELS = {
    "mlp": mlp,
    "bert": bert,
    "bert_bf16": lambda: bert(loss_of=torch.autocast("cpu", torch.bfloat16)(labelled)),
    "bert_ckpt": lambda: bert(checkpoints=True),
    "vit": vit,
    "distilgpt2": distilgpt2,
    "resnet18": lambda: (resnet18(), samples(3, 224, 224), classify),
    "lstm": lstm,
}
