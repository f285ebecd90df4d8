"""Where a trail ends, what its steps are called, and that it does end."""

import pytest

from harness.crashes import crash
from harness.tracing import operand, trace
from torchloupe.history.trail import steps

LEVELS = pytest.mark.parametrize("level", ["modules", "off"])


def ending(program, **options):
    """The last step of the trail of the failed op's first operand, and the text of its line."""

    def read(crashed):
        step = steps.trail(operand(crashed))[-1]
        return step.value.op, step.variable, step.value.source.line

    op, variable, line = trace(program, read, **options)
    return op, variable, program.splitlines()[line - 2]


def row_of(crashed, label):
    return next(row for row in crashed.finding["children"] if row["label"] == label)


@LEVELS
@pytest.mark.parametrize(
    ("sample", "op"), [("torch.zeros(5)", "zeros"), ("self.rows[index]", "ones")]
)
def test_a_loader_without_a_variable_leads_into_its_dataset(sample, op, level):
    program = f"""
class Rows(torch.utils.data.Dataset):
    def __init__(self, count):
        self.rows = torch.ones(count, 5)
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return {sample}
for x in torch.utils.data.DataLoader(Rows(8), 4):
    x.view(3)
"""
    found, _, line = ending(program, level=level)
    assert found == op and f"torch.{op}" in line


@pytest.mark.parametrize(
    "inputs", ["dict(x=ids)", "{'x': ids}", "dict({'x': 0}, x=ids)", "OrderedDict(x=ids)"]
)
def test_arguments_spread_from_a_dict(inputs):
    program = f"""
from collections import OrderedDict
class Net(nn.Module):
    def forward(self, x):
        return x.view(3)
ids = torch.ones(5)
inputs = {inputs}
Net()(**inputs)
"""
    assert ending(program) == ("ones", "ids", "ids = torch.ones(5)")


@pytest.mark.parametrize(
    ("assignment", "use", "variable"),
    [
        ("inputs = load(UserDict(x=torch.ones(5)))", "Net()(**inputs)", "x"),
        ("pair = load((torch.ones(5), 1))", "pair[0].view(3)", "pair[0]"),
        ("y = load(torch.ones(5))", "Net()(y)", "y"),
    ],
)
def test_a_lost_trail_ends_at_the_assignment(assignment, use, variable):
    program = f"""
from collections import UserDict
from copy import copy as load
class Net(nn.Module):
    def forward(self, x):
        return x.view(3)
{assignment}
{use}
"""
    assert ending(program)[1:] == (variable, assignment)


def test_a_state_carried_round_a_loop_leads_to_the_first():
    program = """
lstm = nn.LSTM(3, 4)
def first_state(count):
    weight = next(lstm.parameters()).data
    return weight.new(1, count, 4).zero_(), weight.new(1, count, 4).zero_()
state = first_state(6)
for size in (6, 6, 2):
    state = tuple([each.data for each in state])
    _, state = lstm(torch.ones(5, size, 3), state)
"""

    def read(crashed):
        return steps.trail_of_size(crashed.layer().args[1].item(0), 1)[-1].value.op

    assert trace(program, read) == "new"


def test_the_fields_of_a_batch_have_their_own_names():
    crashed = crash(
        """
        from torch.utils.data import DataLoader, TensorDataset
        def step(batch):
            left, right = batch
            return left.exp() + right.exp()
        for batch in DataLoader(TensorDataset(torch.ones(8, 3), torch.ones(8, 5)), 4):
            step(batch)
        """
    )
    for name in ("left", "right"):
        assert name in [row["label"] for row in row_of(crashed, f"{name}.exp()")["children"]]


@LEVELS
def test_an_operand_has_the_name_that_its_caller_gave_it(level):
    program = """
packed = nn.utils.rnn.pack_sequence([torch.ones(2, 5)])
nn.GRU(3, 4)(packed)
"""
    name = trace(program, lambda c: c.name(c.layer().args[0].item(0)), level=level)
    assert name == "packed[0]"


@pytest.mark.parametrize(
    ("statement", "name"),
    [("nn.Linear(3, 4)(x)", "the Linear"), ("make()(x)", "the Linear built at program.py:3")],
)
def test_a_layer_without_a_name(statement, name):
    program = f"def make():\n    return nn.Linear(3, 4)\nx = torch.ones(2, 5)\n{statement}"
    assert trace(program, lambda crashed: crashed.name(crashed.layer().owner)) == name
    crashed = crash(program)
    assert (
        "unnamed" not in str(crashed.rows) and "the Linear" not in crashed.finding["data"]["names"]
    )


def test_a_single_step_is_part_of_the_operands_row():
    crashed = crash("x = torch.ones(2, 5)\nx.view(3)")
    row = row_of(crashed, "x")
    assert not row["children"] and "torch.ones(2, 5)" in row["detail"]
    assert crashed.text_at(row["source"]) == "x = torch.ones(2, 5)"


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("    x = x.relu() if x.numel() else x + 1\n" * 1_500, id="huge"),
        pytest.param("    x = grow(x.relu(), n - 1) + 1 if n else x\n", id="recursive"),
        pytest.param("    x = grow(x, n - 99) + grow(x, n - 98) if n > 0 else x\n", id="branching"),
        pytest.param("    for _ in range(10_000):\n        x = layer(x)\n", id="long loop"),
    ],
)
def test_the_search_ends(body):
    crashed = crash(
        f"layer = nn.Identity()\ndef grow(x, n):\n{body}    return x\n"
        "y = grow(torch.ones(2, 5), 300)\ny @ torch.ones(4, 3)"
    )
    row = row_of(crashed, "y")
    assert crashed.code == "size-mismatch" and "f32[2, 5]" in row["detail"]
    assert len(row["children"]) < 20


@LEVELS
@pytest.mark.parametrize("call", ["self.store(ones)", "self.pass_on(ones)", "self(ones)"])
@pytest.mark.parametrize(
    ("before", "after"),
    [("{call}", "self.kept = None"), ("pass", "{call}")],
    ids=["before the read", "after the read"],
)
def test_an_attribute_that_a_method_assigns_is_never_taken_for_its_other_value(
    call, before, after, level
):
    program = f"""
class Cache(nn.Module):
    def store(self, x):
        self.kept = x
    def pass_on(self, x):
        self.store(x)
    def forward(self, x):
        self.pass_on(x)
    def run(self, zeros, ones):
        self.kept = zeros
        {before.format(call=call)}
        x = self.kept + 1
        {after.format(call=call)}
        x.view(3)
Cache().run(torch.zeros(5), torch.ones(7))
"""

    def read(crashed):
        trail = [step.value for step in steps.trail(operand(crashed))]
        return [(each.op, each.shape) for each in (*trail, trail[0].maker.args[0])]

    (op, shape), *earlier = trace(program, read, level=level)
    assert op == "add" and {each for _, each in earlier} <= {shape, None}
    assert ("zeros" in dict(earlier)) == (shape == (5,))


CACHE = """
class Base(nn.Module):
    def store(self, x):
        self.kept = x
        return 0
class Cache(Base):
    def __init__(self):
        super().__init__()
        self.kept, self.listed = torch.zeros(5), [torch.zeros(5)]
        self.register_buffer("table", torch.zeros(5))
    def add(self, x):
        self.listed.append(x)
    def grow(self, x):
        self.register_buffer("table", x)
    def put(self, name, x):
        setattr(self, name, x)
    def forward(this):
        return this.kept.sum(0, keepdim=True)
    def total(this):
        return this.kept.sum(0, keepdim=True)
    def run(self, later):
        x = {read}
        {write}
        x.view(3)
def run(cache, later):
    x = {read}
    {write}
    x.view(3)
{caller}(Cache(), torch.ones(7))
"""


def shapes_in_trail(read, write, level):
    caller = "run" if "cache" in read else "Cache.run"
    program = CACHE.format(read=read, write=write, caller=caller)
    return trace(program, lambda c: {s.value.shape for s in steps.trail(operand(c))}, level=level)


@LEVELS
@pytest.mark.parametrize(
    ("read", "write"),
    [
        ("self.kept.sum(0, keepdim=True)", "super().store(later)"),
        ("self.kept.sum(0, keepdim=True)", "setattr(self, 'kept', later)"),
        ("self.kept.sum(0, keepdim=True)", "self.put('kept', later)"),
        ("self.listed[-1].sum(0, keepdim=True)", "self.add(later)"),
        ("self.table.sum(0, keepdim=True)", "self.grow(later)"),
        ("self.table.sum(0, keepdim=True)", "self.register_buffer('table', later)"),
        ("self.total()", "self.store(later)"),
        ("cache.total()", "cache.store(later)"),
        ("cache.total()", "cache.kept = later"),
        ("cache()", "cache.store(later)"),
    ],
)
def test_a_read_is_not_given_the_value_that_came_later(read, write, level):
    assert (7,) not in shapes_in_trail(read, write, level)
    assert (5,) in shapes_in_trail(read, "pass", level)


@LEVELS
def test_setting_one_attribute_leaves_the_others_known(level):
    assert (5,) in shapes_in_trail("self.kept.sum(0, keepdim=True)", "self.grow(later)", level)


@LEVELS
def test_a_method_may_assign_earlier_in_the_statement_that_reads(level):
    program = """
class Cache:
    def store(self, x):
        self.kept = x
        return 0
    def run(self):
        self.kept = torch.zeros(5)
        x = torch.add(other=self.store(torch.ones(5)), input=self.kept)
        self.kept = None
        x.view(3)
Cache().run()
"""
    given = trace(program, lambda crashed: operand(crashed).maker.kwargs["input"].op, level=level)
    assert given != "zeros"
