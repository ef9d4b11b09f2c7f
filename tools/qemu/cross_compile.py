"""Builds the kernels for an Arm core on x86-64, in seconds where emulation takes minutes: CPU LIBRARY.

numba's unoptimised code holds for any 64-bit target. Only the DTW's sums take a portable form, where a board
has an instruction for them.
"""

import os
import subprocess
import sys
from pathlib import Path

os.environ.update(NUMBA_OPT="0", NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="")

from llvmlite import binding

from edgegait.native import compiler

TRIPLE = "aarch64-unknown-linux-gnu"

cpu, library = sys.argv[1], Path(sys.argv[2])
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.set_option("edgegait", "-force-vector-interleave=1")  # as in `compiler.build`
machine = binding.Target.from_triple(TRIPLE).create_target_machine(
    cpu, opt=3, reloc="pic", codemodel="default"
)
for_host, kernels = compiler._c_function, compiler.all_kernels()


def for_arm(symbol, kernel):
    module = for_host(symbol, kernel)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    return module


compiler._c_function = for_arm
modules = [compiler._manifest(kernels), *(compiler._optimised(*each, machine) for each in kernels.items())]
objects = [library.with_suffix(f".{number}.o") for number in range(len(modules))]
for path, module in zip(objects, modules, strict=True):
    path.write_bytes(machine.emit_object(module))
subprocess.run(["aarch64-linux-gnu-ld", "-shared", "-o", library, *objects], check=True)
