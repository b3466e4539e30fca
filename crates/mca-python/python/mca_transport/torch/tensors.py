"""Tensors, as memory for requests."""

import torch
from torch import Tensor

from .._native import Memory

ELEMENTS = {
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.uint16: "u16",
    torch.int16: "i16",
    torch.uint32: "u32",
    torch.int32: "i32",
    torch.uint64: "u64",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.bool: "bool",
}

#: Tensors that are not contiguous, each with the copy that is written in its place.
StandIns = list[tuple[Tensor, Tensor]]


def lend(tensor: Tensor, stand_ins: StandIns | None = None) -> Memory:
    """With `stand_ins`, it may be written."""
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ValueError(
            f'the backend "mca" takes dense CPU tensors, and this is {tensor.layout} on {tensor.device}; '
            'for a group with GPU tensors too, use "cpu:mca_cpu,cuda:nccl"'
        )
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        plain = tensor.detach().resolve_conj().resolve_neg().contiguous()
        if stand_ins is not None:
            stand_ins.append((tensor, plain))
        tensor = plain
    address, nbytes = tensor.data_ptr(), tensor.nbytes
    if nbytes and not address:
        raise ValueError(
            f"this {type(tensor).__name__} has no memory of its own; pass the tensor that it wraps"
        )
    # The storage, since a tensor can be given another meanwhile.
    return Memory(address, nbytes, tensor.untyped_storage())


def lend_all(tensors: Tensor | list[Tensor] | None, stand_ins: StandIns | None = None) -> object:
    if isinstance(tensors, list):
        return [lend(tensor, stand_ins) for tensor in tensors]
    return None if tensors is None else lend(tensors, stand_ins)


def write_back(stand_ins: StandIns) -> None:
    for tensor, plain in stand_ins:
        # A tensor that was made in inference mode can be written only in it, and modes are per thread.
        with torch.inference_mode(tensor.is_inference()):
            tensor.detach().copy_(plain)
