"""Rounding to int8 and multiplying, compiled for AVX2 when first needed.

PyTorch's int8 products add into 32 bits, which with AVX2 takes two multiplications for each 32
products, and is no more than twice as fast as float32. These add a block's 64 products in 16 bits,
which takes one. Each block of inputs and of weights has a scale of its own that bounds its length,
so by the Cauchy-Schwarz inequality no sum overflows, and an outlier coarsens only its own block.
"""

import functools
from collections.abc import Callable

from fedicd.models.encoders.avx2 import FLOAT, I8, I16, I32, I64, Function, Vector

BLOCK = 64
# The sums of a tile of outputs fill 12 of AVX2's 16 registers.
ROWS, COLUMNS = 6, 32
# Rounding lengthens a block by at most 4, and 204 * 160 is under 2^15.
INPUT_LENGTH, WEIGHT_LENGTH = 200, 156
# `pmaddubsw` takes unsigned inputs, and saturates the sum of two products. 2 * 255 * 64 fits.
OFFSET, LARGEST_INPUT, LARGEST_WEIGHT = 128, 127, 64
LEAST_SCALE = 1e-30

_LANES = 16
# A least-squares fit of (Φ(x) - 1/2) / x, in falling powers of x², up to where Φ is flat.
_PHI_TERMS = (
    2.6855269e-08,
    -1.8241352e-06,
    5.2838617e-05,
    -8.6604130e-04,
    9.0527802e-03,
    -6.5268559e-02,
    3.9845888e-01,
)
_PHI_FLAT = 4.0


@functools.cache
def rounding() -> Callable[..., None]:
    """Floats [row, block, 64] to bytes [tile, block, row, 128] and scales [tile, block, row]."""
    f = Function("round", 3, 2)
    floats, inputs, scales, rows, blocks = f.function.args
    kind = Vector(FLOAT, BLOCK)
    with f.loop(rows) as row, f.loop(blocks) as block:
        values = f.read(floats, kind, f.place(row, blocks, block))
        squares = f.fmul(values, values)
        squared = f.larger(
            f.fmul(f.folded(squares, f.larger), FLOAT(LARGEST_INPUT**-2)),
            f.fmul(f.folded(squares, f.fadd), FLOAT(INPUT_LENGTH**-2)),
        )
        scale = f.fadd(f.llvm("sqrt.f32", FLOAT, squared), FLOAT(LEAST_SCALE))
        scaled = f.fmul(values, f.repeat(f.fdiv(FLOAT(1), scale), BLOCK))
        # Adding 2^23 rounds a float, and leaves the whole number in its lowest bits.
        whole = f.bitcast(f.fadd(scaled, kind(2.0**23 + OFFSET)), Vector(I32, BLOCK))
        pairs = f.bitcast(f.trunc(whole, Vector(I8, BLOCK)), Vector(I16, BLOCK // 2))
        tile, within = f.udiv(row, I64(ROWS)), f.urem(row, I64(ROWS))
        place = f.place(f.place(tile, blocks, block), ROWS, within)
        # Each pair twice, since AVX2 spreads four bytes over a register at no cost, and not two.
        f.write(inputs, place, f.pick(pairs, [n // 2 for n in range(BLOCK)]))
        f.write(scales, place, scale)
    return f.compiled()


@functools.cache
def product() -> Callable[..., None]:
    """Into floats [row, column]. `Int8Linear` lays out the weights."""
    f = Function("multiply", 7, 3)
    inputs, scales, weights, starts, weight_scales, bias, out, tiles, blocks, panels = (
        f.function.args
    )
    parts, half = COLUMNS // _LANES, _LANES // 2
    sums_kind, floats = Vector(I16, _LANES), Vector(FLOAT, half)
    bytes_kind, wide = Vector(I8, 2 * _LANES), Vector(I32, half)
    with f.loop(panels) as panel, f.loop(tiles) as tile:
        rows = [
            f.at(out, Vector(FLOAT, COLUMNS), f.place(f.place(tile, ROWS, row), panels, panel))
            for row in range(ROWS)
        ]
        for row in rows:
            f.write(row, 0, f.read(bias, Vector(FLOAT, COLUMNS), panel))
        with f.loop(blocks) as block:
            left, right = f.place(tile, blocks, block), f.place(panel, blocks, block)
            own_inputs = f.at(inputs, I32, f.place(left, ROWS * BLOCK // 2, 0))
            own_weights = f.at(weights, I8, f.place(right, COLUMNS * BLOCK, 0))
            first = [f.read(starts, sums_kind, f.place(right, parts, n)) for n in range(parts)]
            before, sums = f.block, {}
            with f.loop(I64(BLOCK // 2)) as pair:
                so_far = {(r, n): f.phi(sums_kind) for r in range(ROWS) for n in range(parts)}
                columns = [
                    f.read(own_weights, bytes_kind, f.place(pair, parts, n)) for n in range(parts)
                ]
                for r in range(ROWS):
                    two = f.read(own_inputs, I32, f.place(I64(r), BLOCK // 2, pair))
                    spread = f.bitcast(f.repeat(two, half), bytes_kind)
                    for n in range(parts):
                        products = f.llvm("x86.avx2.pmadd.ub.sw", sums_kind, spread, columns[n])
                        sums[r, n] = f.add(so_far[r, n], products)
                        so_far[r, n].add_incoming(first[n], before)
                        so_far[r, n].add_incoming(sums[r, n], f.block)
            for (r, n), total in sums.items():
                scale = f.repeat(f.read(scales, FLOAT, f.place(left, ROWS, r)), half)
                both = f.bitcast(total, wide)
                # The even lanes, then the odd ones, each 2^16 times too large. Beside an odd
                # lane the even one is a fraction of a unit, which is not worth clearing.
                halves = f.shl(both, wide(16)), both
                for eighth, whole in enumerate(halves, 2 * n):
                    own = f.read(weight_scales, floats, f.place(right, 2 * parts, eighth))
                    terms = f.fmul(f.sitofp(whole, floats), own), scale
                    earlier = f.read(rows[r], floats, eighth)
                    f.write(rows[r], eighth, f.llvm("fma.v8f32", floats, *terms, earlier))
    return f.compiled()


@functools.cache
def gelu() -> Callable[..., None]:
    """x Φ(x), of floats [run, 32]."""
    f, kind = Function("gelu", 2, 1), Vector(FLOAT, COLUMNS)
    floats, out, runs = f.function.args
    with f.loop(runs) as run:
        values = f.larger(kind(-_PHI_FLAT), f.read(floats, kind, run))
        bent = f.select(f.fcmp_ordered("<", values, kind(_PHI_FLAT)), values, kind(_PHI_FLAT))
        squares, (series, *terms) = f.fmul(bent, bent), map(kind, _PHI_TERMS)
        for term in terms:
            series = f.llvm("fma.v32f32", kind, series, squares, term)
        f.write(out, run, f.fmul(values, f.llvm("fma.v32f32", kind, series, bent, kind(0.5))))
    return f.compiled()
