"""What `inspection/torch_private` assumes of torch. A failure here names what a release changed."""

import gc
import sys
import threading
import warnings

import pytest
import torch
from torch import nn

from torchloupe.inspection import torch_private as private
from torchloupe.inspection.reading import Unreadable

RECENT = torch.__version__ >= "2.13"


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.name = "the program's own"
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad * 2, None


def leaf():
    return torch.ones(3, requires_grad=True)


def test_a_missing_feature_gives_its_reason():
    assert private.need("_dispatch_keys") is torch._C._dispatch_keys
    with pytest.raises(Unreadable, match=r"does not expose this \(no _autograd.no_such_thing"):
        private.need("_autograd.no_such_thing")


def test_fields_pass_over_a_subclass():
    class Liar(torch.Tensor):
        dtype = property(lambda self: "a lie")

        @classmethod
        def __torch_function__(cls, *args, **kwargs):
            raise AssertionError("it ran")

    liar = torch.ones(2).as_subclass(Liar)
    with private.quiet():
        assert private.field(liar, "dtype") is torch.float32
        assert not private.dispatches_to_python(liar)


def test_a_tensor_from_the_collector_can_outlive_its_owner():
    owner = leaf()
    owner.grad = torch.ones(3)
    key = id(owner.grad)
    (found,) = [each for each in gc.get_objects() if id(each) == key]
    private.fix_weakrefs([found])
    del owner
    assert found.tolist() == [1, 1, 1]


def test_versions_and_views():
    base = torch.ones(4)
    view = base[1:]
    base.add_(1)
    assert (private.version(view), private.is_view(view), private.is_view(base)) == (1, True, False)
    assert private.view_base(view) is base
    with torch.inference_mode():
        assert private.version(torch.ones(1)) is None


def test_storage_identity_and_size():
    base = torch.ones(10, dtype=torch.int16)
    assert private.storage_address(base[3:]) == private.storage_address(base)
    assert private.storage_address(base.clone()) != private.storage_address(base)
    assert private.storage_address(base.to_sparse()) is None
    assert private.implementation_address(base[:]) != private.implementation_address(base)
    assert private.storage_size(base[3:4]) == 20
    assert private.storage_facts(base.untyped_storage()) == (20, "cpu", True)
    assert private.storage_facts(base._typed_storage()) == (20, "cpu", True)
    base.untyped_storage().resize_(0)
    assert private.storage_size(base) == 0


def test_as_strided_checks_the_storage():
    tensor = torch.ones(8)
    tensor.untyped_storage().resize_(16)
    with pytest.raises(RuntimeError, match="out of bounds"):
        tensor.as_strided((8,), (1,), 0)


def test_a_data_pointer_leaves_a_lazy_clone_lazy():
    tensor = torch.ones(4)
    assert private.data_pointer(tensor[1:]) == tensor.data_ptr() + 4
    clone = tensor._lazy_clone()
    private.data_pointer(clone)
    assert torch._C._is_cow_tensor(clone)


def test_tensors_without_memory():
    assert private.has_memory(torch.ones(1))
    assert private.is_uninitialized(nn.UninitializedBuffer())
    assert private.is_functional(torch._to_functional_tensor(torch.ones(1)))
    assert not private.has_memory(torch._efficientzerotensor(3))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no mkldnn")
def test_mkldnn_memory():
    address, size = private.mkldnn_memory(torch.ones(4, 4).to_mkldnn())
    assert address and size == 64


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_parts_of_sparse_and_jagged_tensors():
    table = torch.tensor([[0.0, 2], [0, 0], [3, 0]])
    indices, values = private.sparse_components(table.to_sparse())
    assert (indices.tolist(), values.tolist()) == ([[0, 2], [1, 0]], [2, 3])
    for layout, lengths in ((torch.sparse_csr, [4, 2, 2]), (torch.sparse_csc, [3, 2, 2])):
        assert list(map(len, private.sparse_components(table.to_sparse(layout=layout)))) == lengths
    jagged = torch.nested.nested_tensor([torch.ones(2, 1), torch.ones(1, 1)], layout=torch.jagged)
    values, holes = private.jagged_parts(jagged)
    assert private.dispatches_to_python(jagged) and (values.shape, holes) == ((3, 1), False)


@pytest.mark.parametrize(
    ("transform", "name"),
    [(torch.vmap, "vmap"), (torch.func.grad, "grad"), (torch.func.functionalize, "functionalize")],
)
def test_transforms_can_be_unwrapped(transform, name):
    seen = []

    def inside(x):
        found, inner = private.functorch_wrapper(x)
        seen.append((found, inner.shape, private.functorch_level() is not None))
        return x.sum()

    transform(inside)(torch.ones(2))
    assert seen == [(name, (2,), True)] and private.functorch_wrapper(torch.ones(1)) is None


def test_a_modules_bookkeeping_is_all_known():
    assert set(vars(nn.Module())) == private.MODULE_BOOKKEEPING


def test_module_registries():
    layer = nn.BatchNorm1d(2)
    layer.register_buffer("scratch", torch.ones(1), persistent=False)
    assert list(private.registry(layer, "_parameters")) == ["weight", "bias"]
    assert private.non_persistent_buffers(layer) == {"scratch"}
    assert private.is_replica(layer._replicate_for_data_parallel())
    layer.register_backward_hook(print)
    assert not private.has_full_backward_hooks(layer) and private.has_full_backward_hooks(None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scripted = torch.jit.script(nn.Sequential(nn.Linear(1, 1)))
    assert list(private.registry(scripted, "_modules")) == ["0"]


def test_every_hook_dictionary_is_known():
    from torchloupe.inspection.nn.hooks import REGISTRIES

    known = {name for pair in REGISTRIES.values() for name in pair}
    homes = [nn.Module(), torch.optim.SGD([leaf()]), nn.modules.module]
    homes.append(sys.modules["torch.optim.optimizer"])
    stored = {name: value for home in homes for name, value in vars(home).items()}
    found = {name for name, value in stored.items() if name.endswith("_hooks") and value == {}}
    assert found == known - {None}
    with nn.modules.module.register_module_forward_hook(print):
        assert list(private.global_state("_global_forward_hooks").values()) == [print]


def test_tensor_and_node_hooks():
    x = leaf()
    x.register_hook(print), x.register_post_accumulate_grad_hook(repr)
    assert list(private.tensor_hooks(x, "_backward_hooks").values()) == [print]
    assert list(private.tensor_hooks(x, "_post_accumulate_grad_hooks").values()) == [repr]
    y = x.exp()
    handle = y.grad_fn.register_prehook(print)
    assert private.node_hook_registry(y.grad_fn, "register_prehook") == {handle.id: print}
    assert torch.utils.hooks.RemovableHandle.next_id == handle.id + 1


def test_nodes():
    x = leaf()
    before = private.next_sequence_number()
    builtin, custom = x.exp(), Double.apply(x, 2)
    nodes = builtin.grad_fn, custom.grad_fn, builtin.grad_fn.next_functions[0][0]
    assert all(map(private.is_node, nodes)) and not private.is_node(x)
    assert list(map(private.sequence_number, nodes)) == [before, before + 1, 2**64 - 1]
    assert private.node_field(custom.grad_fn, "name")() == "DoubleBackward"
    assert private.forward_class(custom.grad_fn) is Double
    assert [list(each.shape) for each in private.output_metadata(builtin.grad_fn)] == [[3]]


def test_the_bound_on_a_nodes_inputs():
    x = leaf()
    for made in (x * x, torch.addcmul(x, x, x), torch.cat([x] * 20, -1), torch.stack([x] * 20)):
        assert private.max_next_functions(made.grad_fn) >= len(made.grad_fn.next_functions)


def test_sequence_numbers_are_per_thread():
    leaf().exp()
    seen = []
    thread = threading.Thread(target=lambda: seen.append(private.next_sequence_number()))
    thread.start(), thread.join()
    assert seen == [0]


def test_saved_tensors():
    y = leaf().exp()
    assert private.saved_slot_names(y.grad_fn) == ["result"]
    y.detach().add_(1)
    with pytest.raises(RuntimeError, match="is at version 1; expected version 0"):
        private.unpack_saved(y.grad_fn, "result")
    z = leaf().exp()
    z.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        private.unpack_saved(z.grad_fn, "result")


@pytest.mark.skipif(not RECENT, reason="older versions show them only by running hooks")
def test_saved_tensors_can_be_seen_without_their_hooks():
    def unpack(packed):
        raise AssertionError("it ran")

    x = leaf()
    plain = Double.apply(x, 2)
    assert private.raw_saved(plain.grad_fn, "tensors")[0].data is x
    with torch.autograd.graph.saved_tensors_hooks(id, unpack):
        assert private.saved_tensor_hooks() == (id, unpack)
        y = x.sin()
    assert private.raw_saved(y.grad_fn, "self").unpack_hook is unpack


def test_the_running_node():
    seen, y = [], leaf().exp()
    y.register_hook(lambda _: seen.append((private.running_node().name(), private.graph_task_id())))
    y.sum().backward()
    assert seen[0][0] == "ExpBackward0" and seen[0][1] >= 0
    assert private.running_node() is private.tracing_state() is None
    assert private.graph_task_id() == -1


def test_compilation_is_counted_and_can_be_refused():
    def traced(x):
        return x.sin()

    def spared(x):
        return x.cos()

    private.never_compile(spared.__code__)
    before = private.compilations()
    torch.compile(spared, backend="eager")(torch.ones(1))
    assert private.compilations() == before
    torch.compile(traced, backend="eager")(torch.ones(1))
    assert private.compilations() > before
    assert private.is_compiled(torch.compile(nn.ReLU(), backend="eager"))


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no distributed")
def test_ddp_and_dtensor(monkeypatch):
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Partial

    from torchloupe.inspection.torch_private import ddp

    def hook(state, bucket): ...

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
        model.register_comm_hook(None, hook)
        assert ddp.comm_hooks(model) == ([hook], hook.__qualname__)
        assert ddp.reduced_count(model) == 2 and ddp.expects_every_gradient(model)
        summed = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (1,)), [Partial()])
        local, (placement,) = private.distributed_parts(summed)
        assert local.tolist() == [1, 1] and placement.startswith("Partial")
    finally:
        dist.destroy_process_group()


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch is built without CUDA")
def test_a_cuda_context_can_be_asked_about():
    assert callable(private.need("_cuda_hasPrimaryContext"))
