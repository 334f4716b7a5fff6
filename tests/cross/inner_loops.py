"""Reads the kernels' inner loops in .ci/run's builds, for back ends that can't be timed.

python tests/cross/inner_loops.py estimate   # llvm-mca's cycles per element, as a table
python tests/cross/inner_loops.py spills     # loops that use the stack or scalar floats
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).parents[2] / "build"
UNROLL = 4  # vectors in one turn of an elementwise kernel's main loop
TINY_LOOP_BYTES = 16


class Target(NamedTuple):
    isa: str
    triple: str
    cpu: str  # one of llvm-mca's models
    lanes: int


X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"
TARGETS = [
    Target("avx2", X86, "znver3", 8),
    Target("avx512", X86, "icelake-server", 16),
    Target("neon", ARM, "neoverse-n1", 4),
    Target("sve", ARM, "neoverse-v1", 8),
]
KERNELS = {
    "fp32 → fp16": "convert<Float32, Float16, false>",
    "fp16 → fp32": "convert<Float16, Float32, false>",
    "fp32 → bf16": "convert<Float32, BFloat16, false>",
    "bf16 → fp32": "convert<BFloat16, Float32, false>",
    "gelu": "activate<Float32, &gelu>",
    "gelu_erf": "activate<Float32, &gelu_erf>",
}

BRANCH = re.compile(r"(j\w+|b|b\.\w+|[ct]bn?z)\s.*?\b([0-9a-f]+)$")
LEAVES = re.compile(r"(jmp|ret|call|b|bl|br)(\s|$)")
VECTOR_STORE = re.compile(r"v(?!movnt)\w+ .*mm\d+,.*\((?!%rsp).*\)$|st\w+\s+\{?[qzdv]\d")
STACK_VECTOR = re.compile(r"%[xyz]mm.*\(%rsp|\(%rsp.*%[xyz]mm|^\w+\s+\{?[qzdv]\d.*\[sp")
SCALAR_FLOAT = re.compile(r"v(add|sub|mul|div|fn?m\w+|cvt\w+)s[sd]\s|f(?!mov)\w+\s+[shd]\d+, [shd]")


def functions(target):
    """Maps each function's short name to its (address, instruction) pairs."""
    build = BUILD / ("native" if target.triple == X86 else "aarch64")
    objects = sorted(build.glob(f"**/gg_kernels_{target.isa}.dir/**/*.o"))
    if not objects:
        sys.exit(f"no {target.isa} objects in {build}: run .ci/run build_native build_aarch64")
    command = [f"{target.triple}-objdump", "-dC", "--no-show-raw-insn", *objects]
    found = {}
    for line in subprocess.check_output(command, text=True).splitlines():
        if header := re.match(r"[0-9a-f]+ <(.*)>:", line):
            name = re.sub(r"gg::|\(anonymous namespace\)::|^(void|long) ", "", header[1])
            name = re.sub(r"&\(?(?:[\w ()]+ )?(\w+)\(.*?\)+(?=>)", r"&\1", name)
            name = name.replace("Half<true, Whole>", "Float16")
            name = name.replace("BrainFloat<false>", "BFloat16")
            body = found.setdefault(name.split("(")[0].replace(" >", ">"), [])
        elif instruction := re.match(r"\s*([0-9a-f]+):\t(.*)", line):
            text = re.sub(r"\s*(<.*|//.*|# .*)", "", instruction[2])
            body.append((int(instruction[1], 16), text))
    return found


def inner_loops(body):
    """Yields each run of instructions that ends by branching back to its start."""
    position = {}
    for end, (address, text) in enumerate(body):
        position[address] = end
        branch = BRANCH.match(text)
        if branch and int(branch[2], 16) <= address and int(branch[2], 16) in position:
            loop = body[position[int(branch[2], 16)] : end + 1]
            # A main loop may branch on NaNs, and on SVE it holds a tiny loop of prefetches. Tails
            # branch more, and use the stack on purpose.
            jumps = [at - int(to[2], 16) for at, text in loop[:-1] if (to := BRANCH.match(text))]
            leaves = any(LEAVES.match(text) for _, text in loop[:-1])
            if len(jumps) <= 3 and max(jumps, default=0) <= TINY_LOOP_BYTES and not leaves:
                yield [text for _, text in loop]


def main_loop(body):
    """The unrolled loop with ordinary stores, which is the longest."""
    loops = [loop for loop in inner_loops(body) if any(map(VECTOR_STORE.match, loop))]
    return max(loops, key=len)


def cycles_per_element(target, loop):
    turns = 200
    source = "\n".join(text for text in loop if not BRANCH.match(text) and "nop" not in text)
    command = [
        "llvm-mca-19",
        f"-mtriple={target.triple}",
        f"-mcpu={target.cpu}",
        f"-iterations={turns}",
    ]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    if result.returncode != 0 or "error" in result.stderr:
        sys.exit(result.stderr)
    cycles = int(re.search(r"Total Cycles:\s+(\d+)", result.stdout)[1])
    return cycles / turns / (UNROLL * target.lanes)


def estimate():
    print("| instruction set | CPU model | lanes |", " | ".join(KERNELS), "|")
    print("|---|---|" + "--:|" * (1 + len(KERNELS)))
    for target in TARGETS:
        bodies = functions(target)
        cells = [cycles_per_element(target, main_loop(bodies[name])) for name in KERNELS.values()]
        figures = " | ".join(f"{cell:.3f}" for cell in cells)
        print(f"| `{target.isa}` | {target.cpu} | {target.lanes} | {figures} |")


def spills():
    for target in TARGETS:
        for name, body in functions(target).items():
            for loop in inner_loops(body):
                stack = sum(bool(STACK_VECTOR.search(text)) for text in loop)
                scalar = sum(bool(SCALAR_FLOAT.match(text)) for text in loop)
                if stack or scalar:
                    print(f"{target.isa} {name}: of {len(loop)}, {stack} stack, {scalar} scalar")


if __name__ == "__main__":
    commands = {"estimate": estimate, "spills": spills}
    if len(sys.argv) != 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]]()
