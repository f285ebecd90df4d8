"""Trains distilgpt2's architecture, and prints the median CPU time of a step.

It takes `full` or else the attention of a narrow model with the same layers, then the steps.
"""

import sys
import time
from statistics import median

import torch
from transformers import GPT2Config, GPT2LMHeadModel

way, steps = sys.argv[1], int(sys.argv[2])
narrow = {"n_embd": 16, "n_head": 2, "vocab_size": 64, "attn_pdrop": 0, "attn_implementation": way}
torch.manual_seed(0)
config = GPT2Config(n_layer=6, use_cache=False, **({} if way == "full" else narrow))
model = GPT2LMHeadModel(config).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
times = []
for _ in range(steps):
    start = time.process_time()
    tokens = torch.randint(config.vocab_size, (2, 64 if way == "full" else 8))
    optimizer.zero_grad()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    times.append(time.process_time() - start)
print(median(times))
