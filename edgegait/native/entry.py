"""Gives a kernel a C function that takes numpy arrays as they are.

Taking an array apart in Python costs more than most kernels do. So the function is passed the
array objects and reads numpy's public `PyArrayObject` itself, whose layout is the same in numpy 1
and 2. It returns `REFUSED` if one is not the contiguous array that the kernel's annotation names.
"""

from typing import Any, get_type_hints

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from edgegait.native.loader import REFUSED

WORD = np.dtype(np.intp).itemsize
HEAD = object.__basicsize__
TYPE, DATA, RANK, SHAPE, DTYPE, FLAGS = (HEAD + WORD * field for field in (-1, 0, 1, 2, 5, 6))
DTYPE_NUMBER = HEAD + WORD + 4
C_CONTIGUOUS = 1


def array_kinds(kernel: Any) -> list[tuple[str, int] | None]:
    """For each parameter, its element type and number of dimensions; or None for an int."""
    hints = get_type_hints(kernel.py_func, include_extras=True)
    return [None if hint is int else hint.__metadata__ for name, hint in hints.items() if name != "return"]


def c_function(symbol: str, kernel: Any) -> Any:
    """An LLVM module in which `symbol` takes the type `numpy.ndarray`, then the kernel's arguments."""
    kinds = array_kinds(kernel)
    types = tuple(
        numba.types.Array(getattr(numba, kind[0]), kind[1], "C") if kind else numba.intp for kind in kinds
    )
    kernel.targetoptions["no_cpython_wrapper"] = True
    kernel.compile(types)
    compiled = kernel.overloads[types]
    context, word, half = compiled.target_context, cgutils.intp_t, cgutils.int32_t
    module = context.create_module(symbol)
    function = ir.Function(module, ir.FunctionType(ir.IntType(64), [word] * (1 + len(kinds))), symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    ndarray, *given = function.args

    def read(address: Any, offset: int, kind: Any = word) -> Any:
        return builder.load(builder.inttoptr(builder.add(address, word(offset)), kind.as_pointer()))

    def expect(found: Any, wanted: Any) -> None:
        with builder.if_then(builder.icmp_unsigned("!=", found, wanted), likely=False):
            builder.ret(function.return_value.type(REFUSED))

    def unpacked(address: Any, kind: Any) -> Any:
        dtype = np.dtype(kind.dtype.name)
        expect(read(address, TYPE), ndarray)
        expect(read(address, RANK, half), half(kind.ndim))
        expect(builder.and_(read(address, FLAGS, half), half(C_CONTIGUOUS)), half(C_CONTIGUOUS))
        expect(read(read(address, DTYPE), DTYPE_NUMBER, half), half(dtype.num))
        shape = [read(read(address, SHAPE), WORD * axis) for axis in range(kind.ndim)]
        strides = [word(dtype.itemsize)]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array = context.make_array(kind)(context, builder)
        data = read(address, DATA, array.data.type)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    arguments = [
        value if kind == numba.intp else unpacked(value, kind)
        for value, kind in zip(given, types, strict=True)
    ]
    callee, returned = context.declare_function(module, compiled.fndesc), compiled.signature.return_type
    _, result = context.call_conv.call_function(builder, callee, returned, types, arguments)
    builder.ret(context.cast(builder, result, returned, numba.int64))
    whole = binding.parse_assembly(str(module))
    whole.link_in(binding.parse_assembly(compiled.library.get_llvm_str()))
    return whole
