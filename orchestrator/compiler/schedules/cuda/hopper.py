"""Hopper's warpgroup instruction as source. PTX lists each sum by name, so no template can state it."""

FIXED_SHARED = 1024 + 512  # bytes for alignment, and for the barriers
_KINDS = {  # by the type of the left side: the instruction's suffix, its last operands, and the type of a sum
    "float16": ('k16.f32." HALF "." HALF "', "keep, 1, 1, 0, 0", "float"),
    "float32": ("k8.f32.tf32.tf32", "keep, 1, 1", "float"),
    "int8": ("k32.s32.s8.s8", "keep", "int"),
    "uint8": ("k32.s32.u8.s8", "keep", "int"),
}


def product(name: str, columns: int, dtype: str = "float16") -> str:
    """A method that multiplies 64 rows of 32 bytes by `columns`, from shared memory, and adds if `keep`."""
    kind, flags, total = _KINDS[dtype]
    count, (names, sums) = columns // 2, _sums(columns, "f" if total == "float" else "r")
    return f"""
  static INLINE void {name}({total} (&sums)[{count}], unsigned long long a, unsigned long long b, int keep) {{
    asm volatile("{{ .reg .pred keep; setp.ne.b32 keep, %{count + 2}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{columns}{kind} {{{names}}}, %{count}, %{count + 1}, "
      "{flags}; }}" : {sums} : "l"(a), "l"(b), "r"(keep));
  }}"""


def product_from_registers(name: str) -> str:
    """The same with 64 columns, the left side in registers, and a right side whose lines are its rows."""
    names, sums = _sums(64)
    return f"""
  static INLINE void {name}(float (&sums)[32], const unsigned (&a)[4], unsigned long long b) {{
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." HALF "." HALF " {{{names}}}, "
      "{{%32, %33, %34, %35}}, %36, 1, 1, 1, 1;"
      : {sums} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
  }}"""


def registers(threads: int, resident: int) -> int:
    """Of a thread, when `resident` blocks share a multiprocessor. Each quarter has its own warps."""
    return min(512 // -(-resident * threads // 128) // 8 * 8, 255)


def _sums(columns: int, register: str = "f") -> tuple[str, str]:
    each = range(columns // 2)
    return ", ".join(f"%{i}" for i in each), ", ".join(f'"+{register}"(sums[{i}])' for i in each)
