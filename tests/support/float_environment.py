"""Sets the calling thread's rounding mode and flush-to-zero flags, through glibc's fenv_t."""

import contextlib
import ctypes
import platform

# The control register's place among fenv_t's 32-bit words, its control bits, and our settings.
_REGISTERS = {
    "x86_64": (7, 0xFFC0, {"down": 0x2000, "up": 0x4000, "to-zero": 0x6000, "flush": 0x8040}),
    "aarch64": (0, -1, {"down": 2 << 22, "up": 1 << 22, "to-zero": 3 << 22, "flush": 1 << 24}),
}
IS_SUPPORTED = platform.machine() in _REGISTERS and platform.libc_ver()[0] == "glibc"
SETTINGS = ["down", "up", "to-zero", "flush", "flush+up"]


@contextlib.contextmanager
def float_environment(setting):
    """Also checks that the code inside leaves the setting as it found it."""
    word, control_bits, settings = _REGISTERS[platform.machine()]
    libm, fenv = ctypes.CDLL("libm.so.6"), ctypes.c_uint32 * 8
    original, changed, left = fenv(), fenv(), fenv()
    libm.fegetenv(original)
    libm.fegetenv(changed)
    for part in setting.split("+"):
        changed[word] |= settings[part]
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fegetenv(left)
        libm.fesetenv(original)
    assert left[word] & control_bits == changed[word] & control_bits, "the setting was changed"
