"""Gives a kernel a C function that takes numpy arrays as they are.

Taking an array apart in Python costs more than most kernels do. So the function is passed the
array objects and reads numpy's public `PyArrayObject` itself, whose layout is the same in numpy 1
and 2. It returns `REFUSED` if one is not the contiguous array that the kernel's annotation names.
"""

from typing import Any, get_type_hints

import numba
import numpy as np
from numba.extending import intrinsic

from edgegait.native.dialect import helper
from edgegait.native.loader import REFUSED

WORD = np.dtype(np.intp).itemsize
HEAD = object.__basicsize__
TYPE, DATA, RANK, SHAPE, DTYPE, FLAGS = (HEAD + WORD * field for field in (-1, 0, 1, 2, 5, 6))
DTYPE_NUMBER = HEAD + WORD + 4
C_CONTIGUOUS = 1


def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.intp), generate


pointer = intrinsic(_pointer)


def _read(_: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], context.get_value_type(kind.dtype).as_pointer()))

    return kind.dtype(numba.intp, kind), generate


read = intrinsic(_read)


@helper
def word(address: int) -> int:
    return int(read(address, np.intp))


@helper
def fits(array: int, ndarray: int, dtype_number: int, rank: int) -> bool:
    return bool(
        word(array + TYPE) == ndarray
        and read(array + RANK, np.int32) == rank
        and read(array + FLAGS, np.int32) & C_CONTIGUOUS
        and read(word(array + DTYPE) + DTYPE_NUMBER, np.int32) == dtype_number
    )


def array_kinds(kernel: Any) -> list[tuple[str, int] | None]:
    """For each parameter, its element type and number of dimensions; or None for an int."""
    hints = get_type_hints(kernel.py_func, include_extras=True)
    return [None if hint is int else hint.__metadata__ for name, hint in hints.items() if name != "return"]


def c_function(name: str, kernel: Any) -> Any:
    """A numba cfunc of the type `numpy.ndarray`, followed by the kernel's own arguments."""
    names, checks, arguments = ["ndarray"], [], []
    for position, kind in enumerate(array_kinds(kernel)):
        names.append(value := f"a{position}")
        if kind:
            dtype, rank = kind
            checks.append(f"fits({value}, ndarray, {np.dtype(dtype).num}, {rank})")
            shape = "".join(f"word(word({value} + {SHAPE}) + {axis * WORD})," for axis in range(rank))
            value = f"carray(pointer(word({value} + {DATA})), ({shape}), np.{dtype})"
        arguments.append(value)
    scope = globals() | {"kernel": kernel, "carray": numba.carray}
    body = f"kernel({', '.join(arguments)}) if {' and '.join(checks)} else {REFUSED}"
    exec(f"def {name}({', '.join(names)}): return {body}", scope)
    return numba.cfunc(numba.int64(*[numba.intp] * len(names)), error_model="numpy")(scope[name])
