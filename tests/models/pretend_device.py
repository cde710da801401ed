"""A second torch device, "pretend", that computes on the CPU but keeps CUDA's rules about devices.

It raises on mixed devices, on `.numpy()` and on the fused optimiser's rule for layouts. It knows
nothing of autocast, cuDNN or memory. Importing it changes torch for good, so it needs a process of
its own. `meta` and FakeTensorMode do not suit, since fedicd's code branches on values.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
DEVICE, _CPU, aten = torch.device("pretend", 0), torch.device("cpu"), torch.ops.aten
_MAY_MIX = {aten.copy_.default, aten._to_copy.default}
# CUDA takes indices from the CPU.
_INDEXING = {
    aten.index.Tensor,
    aten.index_put_.default,
    aten.index_put.default,
    aten._index_put_impl_.default,
}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        self.host = host
        return self

    def tolist(self):
        return self.host.tolist()

    def __repr__(self):
        return f"OnDevice({self.host})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        given = tree_leaves((args, kwargs))
        if op not in _MAY_MIX:
            _require_one_device(op, tree_leaves((args[0], args[2:])) if op in _INDEXING else given)
        if op is aten._fused_adamw_.default:
            _require_one_layout(*args[:4])
        leaves = kwargs.get("device") == _CPU
        if "device" in kwargs:
            kwargs["device"] = _CPU
        args_here, kwargs_here = tree_map(_host, (args, kwargs))
        out = op(*args_here, **kwargs_here)
        if leaves or (op is aten.copy_.default and not isinstance(args[0], cls)):
            return out
        if torch.Tag.inplace_view in op.tags:
            return return_and_correct_aliasing(op, args, kwargs, args[0])
        owners = {id(tensor.host): tensor for tensor in given if isinstance(tensor, cls)}

        def wrap(value):
            if not isinstance(value, torch.Tensor):
                return value
            return owners[id(value)] if id(value) in owners else cls(value)

        return tree_map(wrap, out)


def _host(value):
    return value.host if isinstance(value, OnDevice) else value


def _require_one_device(op, values):
    """CUDA takes a tensor without dimensions from the CPU, as it would a number."""
    if any(isinstance(v, torch.Tensor) and not isinstance(v, OnDevice) and v.dim() for v in values):
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")


def _require_one_layout(*lists):
    """As `check_fast_path_restrictions` in PyTorch's ForeachUtils.h."""
    for group in zip(*lists, strict=True):
        layouts = {
            tuple(stride for stride, size in zip(t.stride(), t.shape, strict=True) if size != 1)
            for t in group
        }
        if len(layouts) > 1:
            raise RuntimeError(
                "params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and "
                f"layout: {tuple(group[0].shape)} {[t.stride() for t in group]}"
            )


def _made_by(factory):
    return lambda *args, dtype=None, **_: OnDevice(factory(*args, dtype=dtype))


def _copy(source, target, non_blocking=False):
    _host(target).copy_(_host(source))
    return target


def _gru(self, inputs):
    """The CPU has no fused GRU cell, so the layer runs on copies."""
    if inputs.device != self.weight_ih_l0.device:
        raise RuntimeError("Input and parameter tensors are not at the same device")
    start = torch.zeros(1, len(inputs), self.hidden_size)
    weights = [weight.cpu() for weight in self.parameters()]
    outputs = torch.gru(inputs.cpu(), start, weights, True, 1, 0.0, self.training, False, True)
    return tuple(output.to(inputs.device) for output in outputs)


_library = torch.library.Library("aten", "IMPL")
for _name, _function in {
    "empty.memory_format": _made_by(torch.empty),
    "empty_strided": _made_by(torch.empty_strided),
    "arange": _made_by(torch.arange),
    "arange.start": _made_by(torch.arange),
    "arange.start_step": _made_by(torch.arange),
    "_copy_from": _copy,
}.items():
    _library.impl(_name, _function, "PrivateUse1")
torch.pretend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
torch.pretend.get_rng_state = lambda device=None: None
torch.pretend.set_rng_state = lambda state, device=None: None
torch.nn.GRU.forward = _gru
# Moving a module to CUDA keeps its tied weights tied. For a subclass, only swapping does.
torch.__future__.set_swap_module_params_on_conversion(True)
