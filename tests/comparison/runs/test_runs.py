"""Why two runs differ, and which of their layers belong together."""

from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.nn import functional

from harness.runs import Diff, recorded


def layers():
    return [
        nn.Linear(6, 16),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(16, 16),
        nn.Tanh(),
        nn.Linear(16, 3),
    ]


def train(
    build=lambda made: nn.Sequential(*made),
    *,
    seed=0,
    steps=range(3),
    lr=0.1,
    before=lambda step, model: None,
    after_backward=lambda model: None,
    labels=lambda y: y,
    loss=functional.cross_entropy,
):
    torch.manual_seed(seed)
    net = build(layers())
    optimizer = torch.optim.SGD([p for p in net.parameters() if p.requires_grad], lr=lr)
    for step in steps:
        torch.manual_seed(step)
        x, y = torch.randn(8, 6), torch.randint(3, (8,))
        before(step, net)
        optimizer.zero_grad()
        loss(net(x), labels(y)).backward()
        after_backward(net)
        optimizer.step()
    return net


def diff(directory, **options):
    return Diff(recorded(directory, train), recorded(directory, train, **options))


@pytest.mark.parametrize(
    ("options", "name", "phase", "step", "reason"),
    [
        ({"seed": 1}, "net[0]", "weights", 0, "other weights"),
        ({"lr": 0.1001}, "net[5]", "weights", 0, "lr is 0.1 against 0.1001"),
        ({"before": lambda s, m: torch.rand(s)}, "net[2]", "forward", 1, "another RNG state"),
        (
            {"before": lambda s, m: m.train(s < 2)},
            "net[2]",
            "forward",
            2,
            "train mode against eval",
        ),
        ({"labels": lambda y: y.roll(1)}, "the loss", "input", 0, "other order"),
        (
            {"loss": lambda z, y: functional.cross_entropy(z, y) * 2},
            "the loss",
            "forward",
            0,
            "another way",
        ),
        ({"after_backward": lambda m: m[3].bias.grad.mul_(0.5)}, "net[3]", "weights", 0, "clipped"),
        ({"before": lambda s, m: m[0].requires_grad_(False)}, "net[0]", "backward", 0, "frozen"),
        ({"before": lambda s, m: m[3].bias.data.add_(s)}, "net[3]", "weights", 1, "other weights"),
    ],
)
def test_the_reason(tmp_path, options, name, phase, step, reason):
    found = diff(tmp_path, **options)
    assert [found.cause[key] for key in ("name", "phase", "step")] == [name, phase, step], found
    assert found.first == found.cause and reason in found.cause["reasons"][0], found


def test_the_error_has_its_size_and_what_follows_is_folded_away(tmp_path):
    def scaled(made):
        made[3].register_forward_hook(lambda module, args, output: output * 1.01)
        return nn.Sequential(*made)

    found = diff(tmp_path, build=scaled)
    assert (found.cause["name"], found.cause["error"]) == ("net[3]", pytest.approx(0.01, 0.4))
    (affected,) = [row for row in found.rows if row["label"] == "Affected"]
    assert affected["data"]["folded"] and len(affected["children"]) > 5


def test_another_shape_has_no_error(tmp_path):
    found = diff(tmp_path, build=lambda made: nn.Sequential(*made[:-1], nn.Linear(16, 4)))
    assert (found.first["name"], found.first["error"]) == ("net[5]", None), found


class Wrapper(nn.Module):
    def __init__(self, key, inner):
        super().__init__()
        self.add_module(key, inner)

    def forward(self, x):
        return next(self.children())(x)


def named(made):
    return nn.Sequential(OrderedDict((f"layer_{'abcdefg'[at]}", m) for at, m in enumerate(made)))


BUILDS = {
    "DDP": lambda made: Wrapper("module", nn.Sequential(*made)),
    "compiled": lambda made: Wrapper("_orig_mod", Wrapper("module", nn.Sequential(*made))),
    "one layer wrapped": lambda made: nn.Sequential(Wrapper("base_layer", made[0]), *made[1:]),
    "renamed": named,
    "regrouped": lambda made: nn.Sequential(nn.Sequential(*made[:3]), named(made[3:])),
    "one more": lambda made: nn.Sequential(made[0], nn.Identity(), *made[1:]),
}


@pytest.mark.parametrize("build", BUILDS)
def test_layers_are_matched_through_wrappers_and_by_order_and_shape(tmp_path, build):
    same = diff(tmp_path, build=BUILDS[build])
    assert same.agree and same.first is None, same
    assert ("Only in" in same.text) == (build in ("regrouped", "one more")), same
    changed = diff(tmp_path, build=lambda m: BUILDS[build]([*m[:4], nn.Sigmoid(), m[5]]))
    assert changed.first["name"] == "net[4]" and "Tanh against Sigmoid" in changed.text, changed


@pytest.mark.libraries
def test_a_fresh_lora_adapter_changes_nothing_in_forward(tmp_path):
    import peft

    config = peft.LoraConfig(target_modules=["layer_a", "layer_d"], r=2)
    plain = recorded(tmp_path, train, named)
    found = Diff(plain, recorded(tmp_path, train, lambda m: peft.get_peft_model(named(m), config)))
    assert found.first["phase"] == "backward", found
    assert "lora_A" in found.text.partition("Only in")[2], found


def test_a_validation_pass_in_one_run_alone_is_no_difference(tmp_path):
    def validate(step, model):
        with torch.no_grad():
            model.eval()(torch.ones(2, 6))
        model.train()

    assert diff(tmp_path, before=validate).verdict == "identical"


def test_a_resumed_run_is_compared_from_its_checkpoint(tmp_path):
    state = train(steps=range(2)).state_dict()

    def resumed(made):
        (model := nn.Sequential(*made)).load_state_dict(state)
        return model

    whole = recorded(tmp_path, train, steps=range(5))
    found = Diff(whole, recorded(tmp_path, train, resumed, steps=range(2, 5)))
    assert found.verdict == "identical" and "had at step 2" in found.text, found
    found = Diff(whole, recorded(tmp_path, train, resumed, steps=range(3)))
    assert (found.first["phase"], found.first["step"]) == ("input", 2), found


def test_without_an_optimizer_each_call_is_a_step(tmp_path):
    def infer(odd):
        torch.manual_seed(0)
        model = nn.Sequential(*layers()).eval()
        for step in range(4):
            nn.Softmax(1)(model(torch.full((2, 6), 1.0 + (step == odd))))

    found = Diff(recorded(tmp_path, infer, None), recorded(tmp_path, infer, 3))
    assert (found.first["name"], found.first["step"]) == ("model", 3), found


def test_recording_changes_no_result(tmp_path):
    def outcome():
        results.append([*(p.tolist() for p in train().parameters()), torch.rand(1).item()])

    results = []
    outcome(), recorded(tmp_path, outcome)
    assert results[0] == results[1]


def test_a_layer_that_is_not_in_the_optimizer(tmp_path):
    def without_first(made):
        made[0].requires_grad_(False)
        return nn.Sequential(*made)

    found = diff(tmp_path, build=without_first, before=lambda s, m: m.requires_grad_())
    assert (found.cause["name"], found.cause["step"]) == ("net[0]", 0), found
    assert found.cause["reasons"] == ["in the second, it is not in the optimizer"]


@pytest.mark.parametrize("fill", [-torch.inf, torch.finfo(torch.float32).min, torch.nan])
def test_a_mask_does_not_hide_the_other_values(tmp_path, fill):
    class Masked(nn.Linear):
        def forward(self, x, factor):
            return (super().forward(x) * factor()).masked_fill(x > 1, fill)

    def run(factor):
        torch.manual_seed(0)
        Masked(9, 9)(torch.randn(200, 9), lambda: factor)

    found = Diff(recorded(tmp_path, run, 1), recorded(tmp_path, run, 1.1))
    assert found.cause["phase"] == "forward" and 0.03 < found.cause["error"] < 0.15, found


def test_steps_inside_a_forward_are_all_compared(tmp_path):
    class Adapting(nn.Module):
        def __init__(self, shift):
            super().__init__()
            self.inner, self._shift = nn.Linear(4, 4), shift
            self.optimizer = torch.optim.SGD(self.parameters(), lr=0.1)

        def forward(self, x):
            for step in range(4):
                self.inner(x + self._shift * (step == 3)).sum().backward()
                self.optimizer.step()
            return x

    def run(shift):
        torch.manual_seed(0)
        Adapting(shift)(torch.randn(2, 4))

    found = Diff(recorded(tmp_path, run, 0), recorded(tmp_path, run, 5))
    assert (found.cause["phase"], found.cause["step"]) == ("forward", 3), found
