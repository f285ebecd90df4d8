"""The models that recording is measured on. Each function gives one, its input and its loss."""

import torch
from torch import nn
from torch.nn import functional


def mlp(device):
    layers = (layer for _ in range(20) for layer in (nn.Linear(32, 32), nn.ReLU()))
    batch = torch.randn(8, 32, device=device)
    return nn.Sequential(*layers).to(device), batch, lambda y: y.square().mean()


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        q, k, v = (t.unflatten(2, (4, -1)).transpose(1, 2) for t in self.qkv(x).chunk(3, 2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, x):
        x = x + self.attention(self.norm_1(x))
        return x + self.mlp(self.norm_2(x))


def transformer(device):
    """Its tensors are so small that Python sets the pace, as it does for a fast GPU."""
    blocks = (Block(16) for _ in range(12))
    model = nn.Sequential(nn.Embedding(32, 16), *blocks, nn.LayerNorm(16), nn.Linear(16, 32))
    tokens = torch.randint(32, (2, 4), device=device)
    return model.to(device), tokens, lambda logits: _next_token_loss(logits, tokens)


def distilgpt2(device):
    """Its architecture. The weights would need a download, and do not change the work."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False)).train()
    tokens = torch.randint(50_000, (2, 64), device=device)
    return model.to(device), tokens, lambda output: _next_token_loss(output.logits, tokens)


def _next_token_loss(logits, tokens):
    return functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
