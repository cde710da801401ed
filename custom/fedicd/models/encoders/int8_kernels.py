"""Rounding to int8 and multiplying, compiled for AVX2 when first needed.

PyTorch's int8 products add into 32 bits, which with AVX2 takes two multiplications for each 32
products, and is no more than twice as fast as float32. These add a block's 64 products in 16 bits,
which takes one. Each block of inputs and of weights has a scale of its own that bounds its length,
so by the Cauchy-Schwarz inequality no sum overflows, and an outlier coarsens only its own block.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

BLOCK = 64
# The sums of a tile of outputs fill 12 of AVX2's 16 registers.
ROWS, COLUMNS = 6, 32
# Rounding lengthens a block by at most 4, and 204 * 160 is under 2^15.
INPUT_LENGTH, WEIGHT_LENGTH = 200, 156
# `pmaddubsw` takes unsigned inputs, and saturates the sum of two products. 2 * 255 * 64 fits.
OFFSET, LARGEST_INPUT, LARGEST_WEIGHT = 128, 127, 64
LEAST_SCALE = 1e-30

_LANES = 16
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FLOAT, _VECTOR = ir.FloatType(), ir.VectorType


@functools.cache
def processor_features() -> frozenset[str]:
    try:
        return frozenset(name for name, has in binding.get_host_cpu_features().items() if has)
    except RuntimeError:
        return frozenset()


def may_compile() -> bool:
    """A hardened system may let no program run code that it has written."""
    try:
        binding.check_jit_execution()
    except OSError:
        return False
    return True


class _Function(ir.IRBuilder):
    """It takes the addresses of some arrays, then some counts."""

    def __init__(self, module: Any, name: str, arrays: int, counts: int) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.PointerType()] * arrays + [_I64] * counts)
        super().__init__(ir.Function(module, kind, name).append_basic_block())

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        """It runs at least once."""
        before, body = self.block, self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(_I64)
        index.add_incoming(_I64(0), before)
        yield index
        following, after = self.add(index, _I64(1)), self.append_basic_block()
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, count), body, after)
        self.position_at_end(after)

    def place(self, outer: Any, size: Any, inner: Any) -> Any:
        size, inner = (_I64(n) if isinstance(n, int) else n for n in (size, inner))
        return self.add(self.mul(outer, size), inner)

    def at(self, array: Any, kind: Any, index: Any) -> Any:
        return self.gep(
            array, [_I64(index) if isinstance(index, int) else index], source_etype=kind
        )

    def read(self, array: Any, kind: Any, index: Any) -> Any:
        return self.load(self.at(array, kind, index), typ=kind, align=1)

    def write(self, array: Any, index: Any, value: Any) -> None:
        self.store(value, self.at(array, value.type, index), align=1)

    def pick(self, vector: Any, lanes: list[int]) -> Any:
        return self.shuffle_vector(vector, vector, _VECTOR(_I32, len(lanes))(lanes))

    def repeat(self, value: Any, lanes: int) -> Any:
        return self.pick(self.bitcast(value, _VECTOR(value.type, 1)), [0] * lanes)

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        name, kind = f"llvm.{name}", ir.FunctionType(result, [value.type for value in values])
        return self.call(
            self.module.globals.get(name) or ir.Function(self.module, kind, name), values
        )

    def larger(self, first: Any, second: Any) -> Any:
        return self.select(self.fcmp_ordered(">", first, second), first, second)

    def folded(self, vector: Any, join: Callable[[Any, Any], Any]) -> Any:
        while half := vector.type.count // 2:
            vector = join(*(self.pick(vector, [*range(n, n + half)]) for n in (0, half)))
        return self.extract_element(vector, _I32(0))


def _write_rounding(module: Any) -> None:
    """Floats [row, block, 64] to bytes [tile, block, row, 128] and scales [tile, block, row]."""
    f = _Function(module, "round", 3, 2)
    floats, inputs, scales, rows, blocks = f.function.args
    kind = _VECTOR(_FLOAT, BLOCK)
    with f.loop(rows) as row, f.loop(blocks) as block:
        values = f.read(floats, kind, f.place(row, blocks, block))
        squares = f.fmul(values, values)
        squared = f.larger(
            f.fmul(f.folded(squares, f.larger), _FLOAT(LARGEST_INPUT**-2)),
            f.fmul(f.folded(squares, f.fadd), _FLOAT(INPUT_LENGTH**-2)),
        )
        scale = f.fadd(f.llvm("sqrt.f32", _FLOAT, squared), _FLOAT(LEAST_SCALE))
        scaled = f.fmul(values, f.repeat(f.fdiv(_FLOAT(1), scale), BLOCK))
        # Adding 2^23 rounds a float, and leaves the whole number in its lowest bits.
        whole = f.bitcast(f.fadd(scaled, kind(2.0**23 + OFFSET)), _VECTOR(_I32, BLOCK))
        pairs = f.bitcast(f.trunc(whole, _VECTOR(_I8, BLOCK)), _VECTOR(_I16, BLOCK // 2))
        tile, within = f.udiv(row, _I64(ROWS)), f.urem(row, _I64(ROWS))
        place = f.place(f.place(tile, blocks, block), ROWS, within)
        # Each pair twice, since AVX2 spreads four bytes over a register at no cost, and not two.
        f.write(inputs, place, f.pick(pairs, [n // 2 for n in range(BLOCK)]))
        f.write(scales, place, scale)
    f.ret_void()


def _write_product(module: Any) -> None:
    """Into floats [row, column]. `Int8Linear` lays out the weights."""
    f = _Function(module, "multiply", 7, 3)
    inputs, scales, weights, starts, weight_scales, bias, out, tiles, blocks, panels = (
        f.function.args
    )
    parts, half = COLUMNS // _LANES, _LANES // 2
    sums_kind, floats = _VECTOR(_I16, _LANES), _VECTOR(_FLOAT, half)
    bytes_kind, wide = _VECTOR(_I8, 2 * _LANES), _VECTOR(_I32, half)
    with f.loop(panels) as panel, f.loop(tiles) as tile:
        rows = [
            f.at(out, _VECTOR(_FLOAT, COLUMNS), f.place(f.place(tile, ROWS, row), panels, panel))
            for row in range(ROWS)
        ]
        for row in rows:
            f.write(row, 0, f.read(bias, _VECTOR(_FLOAT, COLUMNS), panel))
        with f.loop(blocks) as block:
            left, right = f.place(tile, blocks, block), f.place(panel, blocks, block)
            own_inputs = f.at(inputs, _I32, f.place(left, ROWS * BLOCK // 2, 0))
            own_weights = f.at(weights, _I8, f.place(right, COLUMNS * BLOCK, 0))
            first = [f.read(starts, sums_kind, f.place(right, parts, n)) for n in range(parts)]
            before, sums = f.block, {}
            with f.loop(_I64(BLOCK // 2)) as pair:
                so_far = {(r, n): f.phi(sums_kind) for r in range(ROWS) for n in range(parts)}
                columns = [
                    f.read(own_weights, bytes_kind, f.place(pair, parts, n)) for n in range(parts)
                ]
                for r in range(ROWS):
                    two = f.read(own_inputs, _I32, f.place(_I64(r), BLOCK // 2, pair))
                    spread = f.bitcast(f.repeat(two, half), bytes_kind)
                    for n in range(parts):
                        products = f.llvm("x86.avx2.pmadd.ub.sw", sums_kind, spread, columns[n])
                        sums[r, n] = f.add(so_far[r, n], products)
                        so_far[r, n].add_incoming(first[n], before)
                        so_far[r, n].add_incoming(sums[r, n], f.block)
            for (r, n), total in sums.items():
                scale = f.repeat(f.read(scales, _FLOAT, f.place(left, ROWS, r)), half)
                both = f.bitcast(total, wide)
                # The even lanes, then the odd ones, each 2^16 times too large.
                halves = f.shl(both, wide(16)), f.and_(both, wide(-(1 << 16)))
                for eighth, whole in enumerate(halves, 2 * n):
                    own = f.read(weight_scales, floats, f.place(right, 2 * parts, eighth))
                    terms = f.fmul(f.sitofp(whole, floats), own), scale
                    earlier = f.read(rows[r], floats, eighth)
                    f.write(rows[r], eighth, f.llvm("fma.v8f32", floats, *terms, earlier))
    f.ret_void()


class Kernels:
    """Both take addresses and counts, check nothing, and let other threads run."""

    def __init__(self) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        module = ir.Module()
        _write_rounding(module)
        _write_product(module)
        target = binding.Target.from_triple(binding.get_process_triple())
        # One fixed instruction set, so that every processor gives the same bits.
        machine = target.create_target_machine(features="+avx2,+fma", jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
        self._engine.finalize_object()
        self.round, self.multiply = (
            ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(function.args))(
                self._engine.get_function_address(function.name)
            )
            for function in map(module.get_global, ("round", "multiply"))
        )


kernels = functools.cache(Kernels)
