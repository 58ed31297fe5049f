"""Assembles seccomp filters. A program is a list of classic BPF instructions, and programs are joined with `+`."""

import struct
from typing import NamedTuple


class Instruction(NamedTuple):
    """The kernel's `struct sock_filter`."""

    code: int
    skip_if_true: int
    skip_if_false: int
    value: int


Program = list[Instruction]

# Offsets in `struct seccomp_data`.
CALL_NUMBER, CALL_CONVENTION = 0, 4
# Tests of what was loaded last.
EQUALS, IS_AT_LEAST, HAS_ANY_BIT = 0x15, 0x35, 0x45
_LOAD, _RETURN = 0x20, 0x06

ALLOW: Program = [Instruction(_RETURN, 0, 0, 0x7FFF0000)]
NOTIFY: Program = [Instruction(_RETURN, 0, 0, 0x7FC00000)]

# By machine: every calling convention that it can run, with the kernel's code for it.
CONVENTIONS = {
    "x86_64": {"x86_64": 0xC000003E, "i386": 0x40000003},
    "aarch64": {"aarch64": 0xC00000B7, "arm": 0x40000028},
}
# The x32 convention has the code of x86_64, and this bit in each call's number.
X32_BIT = 0x40000000


def load(offset: int) -> Program:
    return [Instruction(_LOAD, 0, 0, offset)]


def load_argument(index: int) -> Program:
    """Load the low half of a call's argument."""
    return load(16 + 8 * index)


def when(test: int, value: int, then: Program) -> Program:
    return [Instruction(test, 0, len(then), value), *then]


def fail_with(error: int) -> Program:
    return [Instruction(_RETURN, 0, 0, 0x00050000 | error)]


def assemble(program: Program) -> bytes:
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
