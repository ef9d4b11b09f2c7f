"""Compiles the kernels into a shared library: `python -m edgegait.native.compiler LIBRARY`.

It runs as a child process, because numba and LLVM take more memory than a whole node.
The library describes its functions' arguments itself, in the JSON string `edgegait_manifest`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from llvmlite import binding, ir

from edgegait.native import cache
from edgegait.native.dialect import all_kernels
from edgegait.native.entry import array_kinds, c_function


def _manifest(kernels: dict[str, Any]) -> Any:
    text = json.dumps({name: array_kinds(kernel) for name, kernel in kernels.items()}).encode() + b"\0"
    module, kind = ir.Module(), ir.ArrayType(ir.IntType(8), len(text))
    ir.GlobalVariable(module, kind, "edgegait_manifest").initializer = ir.Constant(kind, bytearray(text))
    return binding.parse_assembly(str(module))


def _machine_code(kernels: dict[str, Any]) -> bytes:
    """One object file for this CPU, with nothing left in it that refers to numba or Python."""
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=binding.get_host_cpu_features().flatten(),
        opt=3,
        reloc="pic",
        codemodel="default",
    )
    whole = _manifest(kernels)
    for name, kernel in kernels.items():
        compiled = c_function(name, kernel)
        module = binding.parse_assembly(compiled.inspect_llvm())
        # Once all else is private, LLVM sees that no error path is reachable, and removes them.
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name == compiled.native_name:
                symbol.name = f"edgegait_{name}"
            elif not symbol.is_declaration:
                symbol.linkage = "internal"
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(module, passes)
        whole.link_in(module)
    return bytes(machine.emit_object(whole))


def build(path: Path) -> None:
    """Compile, link and store the library."""
    # Rows are short: unrolled vector loops would leave most of each to the scalar remainder.
    binding.set_option("edgegait", "-force-vector-interleave=1")
    code = _machine_code(all_kernels())
    with tempfile.TemporaryDirectory() as folder:
        source, linked = Path(folder, "kernels.o"), Path(folder, "kernels.so")
        source.write_bytes(code)
        subprocess.run(["ld", "-shared", "-z", "noexecstack", "-o", linked, source], check=True)
        cache.store(path, linked.read_bytes())


if __name__ == "__main__":
    build(Path(sys.argv[1]))
