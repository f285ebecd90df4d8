import torch
from transformers import AutoModelForCausalLM


def keep_attention(module, args, output):
    kept.append(output[0].detach())


kept = []
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
model.transformer.h[0].attn.register_forward_hook(keep_attention)
tokens = torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 262]])
loss = model(tokens, labels=tokens).loss
loss.backward()  # stop
