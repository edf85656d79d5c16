"""The operations that a loop can do on vectors, under torch's names and with torch's treatment of NaN."""

import math

import torch

from sb3_ext.engine.native.writer import TYPES, Value, Writer

# For floats, and for whole numbers.
COMPARISONS = {
    "eq": ("oeq", "eq"),
    "ne": ("une", "ne"),
    "lt": ("olt", "slt"),
    "le": ("ole", "sle"),
    "gt": ("ogt", "sgt"),
    "ge": ("oge", "sge"),
}
FLOAT_INSTRUCTIONS = {"add": "fadd contract", "sub": "fsub contract", "mul": "fmul contract", "div": "fdiv"}
FLOAT_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "log": "log", "exp": "exp", "pow": "pow", "copysign": "copysign"}
BOOL_INSTRUCTIONS = {"mul": "and", "bitwise_and": "and", "logical_and": "and", "bitwise_or": "or", "logical_or": "or"}
NEGATIONS = {"bitwise_not", "logical_not"}
UNARY = {"abs", "sqrt", "log", "exp", "tanh", "neg", *NEGATIONS}
SIGNED = {"add", "sub", "mul", "neg", "maximum", "minimum", *COMPARISONS}
COVERED = {
    torch.float32: {*SIGNED, *FLOAT_INTRINSICS, "div", "tanh"},
    torch.float64: {*SIGNED, *FLOAT_INTRINSICS, "div"},
    torch.int64: SIGNED,
    torch.int32: SIGNED,
    torch.bool: {*BOOL_INSTRUCTIONS, *NEGATIONS},
}
# log 2, split so that any exponent times the first part is exact.
LOG_2 = 0.693359375, math.log(2) - 0.693359375


def covers(name: str, dtype: torch.dtype, n_operands: int) -> bool:
    return name == "where" or (name in COVERED.get(dtype, ()) and n_operands == (1 if name in UNARY else 2))


def apply(writer: Writer, name: str, dtype: torch.dtype, *operands: Value | float) -> Value:
    types = [torch.bool, dtype, dtype] if name == "where" else [dtype] * len(operands)
    values = [cast(writer, operand, wanted) for operand, wanted in zip(operands, types, strict=True)]
    first, last = values[0], values[-1]
    if name == "copy":
        return first
    if name == "where":
        return writer.vector(dtype, f"select {', '.join(map(str, values))}")
    if name in COMPARISONS:
        instruction = f"fcmp {COMPARISONS[name][0]}" if dtype.is_floating_point else f"icmp {COMPARISONS[name][1]}"
        return writer.vector(torch.bool, f"{instruction} {first}, {last.name}")
    if name in ("maximum", "minimum"):
        return _extreme(writer, "lt" if name == "maximum" else "gt", first, last)
    if name == "neg":
        return apply(writer, "mul", dtype, first, -1)
    if name in NEGATIONS:
        return writer.vector(dtype, f"xor {first}, splat (i1 1)")
    if name in ("exp", "tanh") and dtype is torch.float32:
        return (_exp if name == "exp" else _tanh)(writer, first)
    if name in FLOAT_INTRINSICS:
        return writer.intrinsic(FLOAT_INTRINSICS[name], *values)
    instructions = FLOAT_INSTRUCTIONS if dtype.is_floating_point else BOOL_INSTRUCTIONS if dtype is torch.bool else {}
    instruction = instructions.get(name, name)
    return writer.vector(dtype, f"{instruction} {first}, {last.name}")


def cast(writer: Writer, value: Value | float, dtype: torch.dtype) -> Value:
    if not isinstance(value, Value):
        return writer.constant(value, dtype)
    source, wanted = value.dtype, f"<{value.lanes} x {TYPES[dtype]}>"
    if source is dtype:
        return value
    if dtype is torch.bool:
        return apply(writer, "ne", source, value, 0)
    if source.is_floating_point and dtype is torch.uint8:  # As torch does it. A signed byte would end at 127.
        return cast(writer, cast(writer, value, torch.int64), dtype)
    widens, sign = source is torch.bool or source.itemsize < dtype.itemsize, "s" if source.is_signed else "u"
    if source.is_floating_point and not dtype.is_floating_point:
        # Without the freeze, LLVM may assume that no NaN comes this way.
        return writer.vector(dtype, f"freeze {writer.vector(dtype, f'fptosi {value} to {wanted}')}")
    if source.is_floating_point:
        instruction = "fpext" if widens else "fptrunc"
    elif dtype.is_floating_point:
        instruction = f"{sign}itofp"
    else:
        instruction = "trunc" if not widens else "sext" if source.is_signed else "zext"
    return writer.vector(dtype, f"{instruction} {value} to {wanted}")


def _extreme(writer: Writer, loses: str, first: Value, second: Value) -> Value:
    takes_second = apply(writer, loses, first.dtype, first, second)
    if first.dtype.is_floating_point:
        is_nan = apply(writer, "ne", first.dtype, second, second)
        takes_second = apply(writer, "logical_or", torch.bool, takes_second, is_nan)
    return apply(writer, "where", first.dtype, takes_second, second, first)


def _exp(writer: Writer, x: Value) -> Value:
    power, rest = _split_exp(writer, x, 89.0)
    return apply(writer, "mul", x.dtype, power, apply(writer, "add", x.dtype, rest, 1))


def _tanh(writer: Writer, x: Value) -> Value:
    """(e²ˣ − 1) / (e²ˣ + 1), with no cancellation near 0."""
    power, rest = _split_exp(writer, apply(writer, "add", x.dtype, x, x), 20.0)
    above_one = writer.intrinsic("fmuladd", power, rest, apply(writer, "sub", x.dtype, power, 1))
    return apply(writer, "div", x.dtype, above_one, apply(writer, "add", x.dtype, above_one, 2))


def _split_exp(writer: Writer, x: Value, largest: float) -> tuple[Value, Value]:
    """2ⁿ and eʳ − 1, where x = n log 2 + r. LLVM's own exp would take one lane at a time."""
    dtype = x.dtype
    x = apply(writer, "minimum", dtype, apply(writer, "maximum", dtype, x, -88.0), largest)
    exponent = writer.intrinsic("rint", apply(writer, "mul", dtype, x, 1 / math.log(2)))
    exponent = apply(writer, "minimum", dtype, exponent, 127)
    for part in LOG_2:
        x = writer.intrinsic("fmuladd", exponent, writer.constant(-part, dtype), x)
    series = writer.constant(1 / math.factorial(7), dtype)
    for order in range(6, 0, -1):
        series = writer.intrinsic("fmuladd", series, x, writer.constant(1 / math.factorial(order), dtype))
    bits = apply(writer, "mul", torch.int32, apply(writer, "add", torch.int32, exponent, 127), 2**23)
    return writer.vector(dtype, f"bitcast {bits} to {x.type}"), apply(writer, "mul", dtype, series, x)
