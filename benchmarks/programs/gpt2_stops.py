"""Stops again and again with GPT-2, its optimizer and a fresh loss in scope."""

import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def main():
    model = GPT2LMHeadModel(GPT2Config(use_cache=False))
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(50_000, (1, 16))
    step_times = []
    for _ in range(3):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        step_times.append(time.perf_counter() - start)
    while True:
        output = model(tokens, labels=tokens)
        loss, logits = output.loss, output.logits
        del output
        print(loss.shape, logits.shape)  # stop
        del loss, logits


main()
