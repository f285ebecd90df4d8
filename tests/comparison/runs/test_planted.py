"""Single changes in real architectures: the first difference names the layer that was changed."""

import copy
from functools import cache
from operator import attrgetter

import pytest
import torch
import transformers
from torch import nn

from harness.runs import Diff, recorded

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
ARCHITECTURES = {
    "gpt2": ("GPT2LMHeadModel", {**TEXT, "bos_token_id": 0, "eos_token_id": 0}),
    "bert": ("BertForMaskedLM", {**TEXT, "intermediate_size": 64}),
    "llama": ("LlamaForCausalLM", {**TEXT, "intermediate_size": 64}),
    "resnet": ("ResNetForImageClassification", {"depths": [2, 2], "hidden_sizes": [16, 32]}),
}


@cache
def _built(name, attention):
    cls, options = getattr(transformers, ARCHITECTURES[name][0]), ARCHITECTURES[name][1]
    if name != "resnet":
        options = {**options, "attn_implementation": attention}
    torch.manual_seed(0)
    return cls(cls.config_class(**options))


def train(name, change=None, *, attention="eager", steps=2, data=lambda b: b, is_training=True):
    model = copy.deepcopy(_built(name, attention)).train(is_training)
    torch.manual_seed(1)
    tokens, images = torch.randint(99, (steps, 3, 12)), torch.randn(steps, 3, 3, 32, 32)
    tokens[..., 0] = 98  # Eager and SDPA attention do differ on a row that is all masked.
    batches = [{"input_ids": t, "labels": t, "attention_mask": (t > 9).long()} for t in tokens]
    if name == "resnet":
        batches = [{"pixel_values": x, "labels": torch.tensor([0, 1, 1])} for x in images]
    if change is not None:
        change(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for batch in data(batches):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return cache(lambda name: recorded(tmp_path_factory.mktemp(name), train, name))


def setting(name, value):
    return lambda layer: setattr(layer, name, value)


def child(name, make):
    return lambda layer: setattr(layer, name, make())


def transposed(layer):
    layer.weight.data = layer.weight.data.t().contiguous()


def one_weight(layer):
    layer.weight.data.view(-1)[5] += 0.01


def forward(function):
    return lambda layer: setattr(layer, "forward", function.__get__(layer))


@forward
def bert_without_residual(self, hidden, residual):
    return self.LayerNorm(self.dropout(self.dense(hidden)))


@forward
def resnet_without_residual(self, hidden):
    return self.activation(self.layer(hidden))


@forward
def swapped_gate(self, x):
    return self.down_proj(self.act_fn(self.gate_proj(x)) + self.up_proj(x))


def without_mask(layer):
    def drop(_, args, kwargs):
        return args, {**kwargs, "attention_mask": None}

    layer.register_forward_pre_hook(drop, with_kwargs=True)


def doubled_gradient(layer):
    layer.weight.register_hook(lambda gradient: gradient * 2)


BERT, BLOCK = "bert.encoder.layer", "resnet.encoder.stages.1.layers.1"
# The layer that is changed, how, the phase, and what follows its name in the answer.
PLANTED = [
    ("gpt2", "transformer.h.1.mlp", child("act", nn.GELU), "forward", ".act"),
    ("gpt2", "transformer.h.2.mlp", child("act", nn.ReLU), "forward", ".act"),
    ("gpt2", "transformer.h.1.ln_2", setting("eps", 1e-6), "forward", ""),
    ("gpt2", "transformer.ln_f", setting("eps", 1.001e-5), "forward", ""),
    ("gpt2", "transformer.h.1.attn.c_proj", transposed, "weights", ""),
    ("gpt2", "transformer.h.2.attn", without_mask, "forward", ""),
    ("gpt2", "transformer.h.0.mlp.dropout", setting("p", 0.2), "forward", ""),
    ("gpt2", "transformer.h.1.mlp.dropout", nn.Module.eval, "forward", ""),
    ("gpt2", "transformer.wpe", one_weight, "weights", ""),
    ("gpt2", "transformer.h.1.mlp.c_fc", doubled_gradient, "backward", ""),
    ("bert", f"{BERT}.1.output", bert_without_residual, "forward", ""),
    ("bert", f"{BERT}.2.attention.output", bert_without_residual, "forward", ""),
    ("bert", f"{BERT}.0.attention.self.query", transposed, "weights", ""),
    ("bert", f"{BERT}.1.attention.self", without_mask, "forward", ""),
    ("bert", "bert.embeddings.LayerNorm", setting("eps", 1e-5), "forward", ""),
    (
        "bert",
        f"{BERT}.2.intermediate",
        child("intermediate_act_fn", nn.SiLU),
        "forward",
        ".intermediate_act_fn",
    ),
    ("llama", "model.layers.1.input_layernorm", setting("variance_epsilon", 1e-5), "forward", ""),
    ("llama", "model.layers.0.mlp", child("act_fn", nn.GELU), "forward", ".act_fn"),
    ("llama", "model.layers.2.mlp", swapped_gate, "forward", ""),
    ("llama", "model.layers.1.self_attn", setting("scaling", 1.0), "forward", ""),
    ("llama", "model.layers.2.self_attn.o_proj", transposed, "weights", ""),
    ("resnet", BLOCK, resnet_without_residual, "forward", ""),
    ("resnet", f"{BLOCK}.layer.0.normalization", setting("eps", 1e-3), "forward", ""),
    ("resnet", f"{BLOCK}.layer.1.normalization", nn.Module.eval, "forward", ""),
    ("resnet", f"{BLOCK}.layer.1.convolution", setting("padding_mode", "reflect"), "forward", ""),
    (
        "resnet",
        "resnet.embedder",
        child("pooler", lambda: nn.AvgPool2d(3, 2, 1)),
        "forward",
        ".pooler",
    ),
]


@pytest.mark.parametrize(
    ("name", "path", "change", "phase", "inside"),
    [pytest.param(*each, marks=() if each[0] == "gpt2" else pytest.mark.full) for each in PLANTED],
)
def test_a_changed_layer_is_named(tmp_path, reference, name, path, change, phase, inside):
    changed = recorded(tmp_path, train, name, lambda model: change(attrgetter(path)(model)))
    found = Diff(reference(name), changed)
    assert found.first == found.cause and not found.agree, found
    named = found.first["name"].replace("[", ".").replace("]", "")
    assert (named, found.first["phase"], found.first["step"]) == (
        f"model.{path}{inside}",
        phase,
        0,
    ), found


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (reversed, "the batch that"),
        (lambda batches: [{k: v.flip(0) for k, v in b.items()} for b in batches], "other order"),
    ],
)
def test_the_order_of_the_data(tmp_path, reference, data, reason):
    found = Diff(reference("gpt2"), recorded(tmp_path, train, "gpt2", data=data))
    assert (found.first["name"], found.first["phase"]) == (
        "model",
        "input",
    ) and reason in found.text


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_same_run_is_identical(tmp_path, reference, name):
    found = Diff(reference(name), recorded(tmp_path, train, name))
    assert (found.agree, found.verdict, len(found.rows)) == (True, "identical", 1), found


@pytest.mark.parametrize("name", ["gpt2", "bert", "llama"])
def test_eager_against_sdpa_attention_is_rounding(tmp_path, name):
    options = {"steps": 8, "is_training": False}
    runs = [recorded(tmp_path, train, name, attention=a, **options) for a in ("eager", "sdpa")]
    found = Diff(*runs)
    assert (found.agree, found.verdict, found.cause) == (True, "rounding", None), found


@pytest.mark.parametrize("name", ["gpt2", "bert", "llama"])
def test_bfloat16_is_rounding_and_a_fault_still_stands_out(tmp_path, name):
    def spoilt(model):
        [m for m in model.bfloat16().modules() if "Norm" in type(m).__name__][3].weight.data *= 2

    options = {"steps": 3, "is_training": False}
    exact = recorded(tmp_path, train, name, **options)
    found = Diff(exact, recorded(tmp_path, train, name, nn.Module.bfloat16, **options))
    assert found.cause is None and "float32 against bfloat16" in found.text, found
    found = Diff(exact, recorded(tmp_path, train, name, spoilt, **options))
    assert found.first["role"] == "rounding" and found.cause["error"] == pytest.approx(1, 0.1)
