"""Compiles the kernels into a shared library: `python -m edgegait.native.compiler LIBRARY`.

It runs as a child process, because numba and LLVM take more memory than a whole node.
The library describes its functions' arguments itself, in the JSON string `edgegait_manifest`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir

from edgegait.native import cache
from edgegait.native.dialect import all_kernels
from edgegait.native.entry import array_kinds, c_function


def _manifest(kernels: dict[str, Any]) -> Any:
    text = json.dumps({name: array_kinds(kernel) for name, kernel in kernels.items()}).encode() + b"\0"
    module, kind = ir.Module(), ir.ArrayType(ir.IntType(8), len(text))
    ir.GlobalVariable(module, kind, "edgegait_manifest").initializer = ir.Constant(kind, bytearray(text))
    return binding.parse_assembly(str(module))


def _optimised(name: str, kernel: Any, machine: Any) -> Any:
    """A kernel's C function, with nothing left in it that refers to numba or Python."""
    module = c_function(entry := f"edgegait_{name}", kernel)
    # Once all else is private, LLVM sees that no error path is reachable, and removes them.
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != entry and not symbol.is_declaration:
            symbol.linkage = "internal"
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return module


def build(path: Path) -> None:
    """Compile for this CPU, link and store the library."""
    # numba would optimise each helper again in every caller. One pass over a whole kernel does as well.
    os.environ["NUMBA_OPT"] = "0"
    numba.config.reload_config()
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]  # where installed, numba loads it
    # Rows are short: unrolled vector loops would leave most of each to the scalar remainder.
    binding.set_option("edgegait", "-force-vector-interleave=1")
    kernels = all_kernels()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=binding.get_host_cpu_features().flatten(),
        opt=3,
        reloc="pic",
        codemodel="default",
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "manifest.o").write_bytes(machine.emit_object(_manifest(kernels)))
        for name, kernel in kernels.items():
            (folder / f"{name}.o").write_bytes(machine.emit_object(_optimised(name, kernel, machine)))
        objects, linked = sorted(folder.iterdir()), folder / "kernels.so"
        subprocess.run(["ld", "-shared", "-z", "noexecstack", "-o", linked, *objects], check=True)
        cache.store(path, linked.read_bytes())


if __name__ == "__main__":
    build(Path(sys.argv[1]))
