"""The vector width, the Numba types of vectors, and the LLVM IR that the `simd` intrinsics emit."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

# One AVX-512 or AVX2 register, or two of NEON's. Numba keys its cache by the same features.
CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
LANES = 16 if "+avx512f" in CPU_FEATURES else 8
GROUP_SIZE = 8
# AVX2's vpmaddwd multiplies twice as many int16 values as a fused multiply-add does floats.
HAS_FAST_INT16 = "+avx2" in CPU_FEATURES and LANES == 8

ROUNDING_OFFSET = 1.5 * 2**23  # Adding it to a float32 leaves an integer in the mantissa.

INT32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(INT32, LANES)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)


class _VectorType(types.Type):
    pass


VECTOR_TYPE = _VectorType("TellapartVector")
GROUP_TYPE = _VectorType("TellapartGroup")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        layout = ir.ArrayType(FLOATS, GROUP_SIZE) if numba_type == GROUP_TYPE else FLOATS
        super().__init__(manager, numba_type, layout)


def splat_int(value: int) -> Any:
    return ir.Constant(WORDS, [value] * LANES)


def splat_float(value: float) -> Any:
    return ir.Constant(FLOATS, [value] * LANES)


def call_intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def get_element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any
) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def emit_load(builder: Any, array_type: Any, address: Any) -> Any:
    if array_type.dtype != types.uint16:
        return builder.load(builder.bitcast(address, FLOATS.as_pointer()), align=4)
    bits = builder.load(builder.bitcast(address, _HALF_WORDS.as_pointer()), align=2)
    return builder.bitcast(builder.shl(builder.zext(bits, WORDS), splat_int(16)), FLOATS)


def emit_round(builder: Any, lanes: Any) -> Any:
    """Emit words whose low 16 bits hold `lanes` rounded to int16."""
    shifted = builder.fadd(lanes, splat_float(ROUNDING_OFFSET))
    return builder.bitcast(shifted, WORDS)


def emit_store(builder: Any, array_type: Any, address: Any, lanes: Any) -> None:
    if array_type.dtype == types.int16:
        lanes = builder.trunc(emit_round(builder, lanes), _HALF_WORDS)
    if array_type.dtype == types.uint16:
        rounded = builder.add(builder.bitcast(lanes, WORDS), splat_int(0x8000))
        lanes = builder.trunc(builder.lshr(rounded, splat_int(16)), _HALF_WORDS)
    builder.store(lanes, builder.bitcast(address, lanes.type.as_pointer()), align=2)


def emit_splat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.Constant(FLOATS, None), scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, splat_int(0))


def get_group_pointers(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return a pointer to `array[offset + offsets[i]]` for each `i`, from the first 3 arguments."""
    start = get_element_pointer(context, builder, signature.args[0], *args[:2])
    return [builder.gep(start, [offset]) for offset in cgutils.unpack_tuple(builder, args[2])]


def emit_broadcasts(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    floats = ir.FloatType().as_pointer()
    addresses = get_group_pointers(context, builder, signature, args)
    return [
        emit_splat(builder, builder.load(builder.bitcast(address, floats), align=2))
        for address in addresses
    ]


def build_elementwise(emit: Callable[..., Any], *value_types: Any) -> Any:
    """Return an intrinsic's signature and code generator, which applies `emit` to each vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if GROUP_TYPE not in value_types:
            return emit(builder, *args)
        columns = [
            cgutils.unpack_tuple(builder, arg) if arg_type == GROUP_TYPE else [arg] * GROUP_SIZE
            for arg_type, arg in zip(value_types, args, strict=True)
        ]
        rows = zip(*columns, strict=True)
        return cgutils.pack_array(builder, [emit(builder, *row) for row in rows])

    return (GROUP_TYPE if GROUP_TYPE in value_types else VECTOR_TYPE)(*value_types), generate


def emit_fma(builder: Any, *args: Any) -> Any:
    # An explicit intrinsic, so that rounding cannot depend on which operations LLVM fuses. Cached
    # and freshly compiled code must give bit-identical results.
    return call_intrinsic(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, *args)


def emit_bfloat16_fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """Emit a dot product of the two bfloat16 values in each lane of `left` and `right`."""
    pairs = [builder.bitcast(operand, WORDS) for operand in (left, right)]
    if "+avx512bf16" in CPU_FEATURES:
        return call_intrinsic(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, addend, *pairs)
    for half, constant in ((builder.shl, 16), (builder.and_, -1 << 16)):
        operands = (
            builder.bitcast(half(operand, splat_int(constant)), FLOATS) for operand in pairs
        )
        addend = emit_fma(builder, *operands, addend)
    return addend


def emit_int16_fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """Emit a dot product of the two int16 values in each lane. `addend` holds int32 bits."""
    if HAS_FAST_INT16:
        pairs_type = ir.VectorType(ir.IntType(16), 2 * LANES)
        pairs = (builder.bitcast(operand, pairs_type) for operand in (left, right))
        products = call_intrinsic(builder, "llvm.x86.avx2.pmadd.wd", WORDS, *pairs)
    else:
        sixteen = splat_int(16)
        words = [builder.bitcast(operand, WORDS) for operand in (left, right)]
        low = builder.mul(*(builder.ashr(builder.shl(word, sixteen), sixteen) for word in words))
        high = builder.mul(*(builder.ashr(word, sixteen) for word in words))
        products = builder.add(low, high)
    return builder.bitcast(builder.add(builder.bitcast(addend, WORDS), products), FLOATS)
