"""Matrix products, einsum and bands."""

import itertools
import math

import numpy as np

import tapewatch.runtime as tw

from . import Row, bad, build, case, ints, raw, transposed, x


def matmul(a, b, transpose_a=False, transpose_b=False, adjoint_a=False, adjoint_b=False):
    a = a.conj().mT if adjoint_a else a.mT if transpose_a else a
    b = b.conj().mT if adjoint_b else b.mT if transpose_b else b
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def einsum(*operands, equation, spelled=None):
    """Loops over every letter. `spelled` is the equation with an output, and with letters for any ellipsis."""
    inputs, output = (spelled or equation).split("->")
    terms = list(zip(inputs.split(","), operands, strict=True))
    sizes = {}
    for term, operand in terms:
        sizes |= {c: n for c, n in zip(term, operand.shape, strict=True) if n != 1 or c not in sizes}
    result = np.zeros([sizes[c] for c in output], np.result_type(*operands))
    for values in itertools.product(*map(range, sizes.values())):
        at = dict(zip(sizes, values, strict=True))
        factors = (v[tuple(at[c] % n for c, n in zip(term, v.shape, strict=True))] for term, v in terms)
        result[tuple(at[c] for c in output)] += math.prod(factors)
    return result


def einsum_gradient(g, *others, equation, index, shape):
    return transposed(lambda v: einsum(*others[:index], v, *others[index:], equation=equation), shape, g)


def band_part(array, num_lower, num_upper):
    def inside(row, column):
        return (num_lower < 0 or row - column <= num_lower) and (num_upper < 0 or column - row <= num_upper)

    return build(array.shape, lambda at: array[at] if inside(*at[-2:]) else 0)


ROWS = [
    Row(
        "MatMul",
        tw.matmul,
        matmul,
        [
            case(x(2, 3), x(3, 4)),
            case(x(3, 2), x(4, 3), adjoint_a=True, transpose_b=True),
            case(x(3, 2), x(3, 4), transpose_a=True),
            case(x(2, 3), x(4, 3), adjoint_b=True),
            case(x(2, 0), x(0, 3)),
            case(x(0, 2), x(2, 3)),
        ],
        [
            bad(
                x(2, 3),
                x(4, 3),
                says="inner dimensions differ, (2, 3) @ (4, 3). Did you mean transpose_b=True?",
            ),
            bad(x(3), x(3, 2), says="a must have rank 2, got shape (3,)"),
        ],
    ),
    Row(
        "BatchMatMulV2",
        tw.matmul,
        matmul,
        [
            case(x(2, 2, 3), x(2, 3, 2)),
            case(x(2, 1, 3, 2), x(3, 1, 3), transpose_a=True, transpose_b=True),
            case(x(2, 2, 3), x(3, 4)),
            case(x(2, 2, 3), x(4, 3), transpose_b=True),
            case(x(2, 3, 2), x(3, 4), transpose_a=True),
            case(x(2, 3), x(2, 4, 3), transpose_b=True),
            case(x(0, 2, 3), x(3, 2)),
            case(x(2, 2, 3), x(3, 0)),
        ],
        [
            bad(x(2, 2, 3), x(3, 3, 2), says="(2,) and (3,) cannot be broadcast"),
            bad(x(2, 2, 3), x(4, 5), says="(2, 2, 3) @ (4, 5)"),
            bad(x(2, 2, 3), x(3), says="b must have rank 2 or more, got shape (3,)"),
        ],
    ),
    Row(
        "Einsum",
        lambda *operands, equation, spelled=None: tw.einsum(equation, *operands),
        einsum,
        [
            case(x(2, 3, 2), x(2, 2, 4), equation="bij,bjk->kbi"),
            case(x(2, 3), x(3, 3), x(3, 2), equation="ij,jj,kl->li"),
            case(x(3, 3), equation="ii", spelled="ii->"),
            case(x(2, 3), x(4, 2), equation="jk, ij", spelled="jk,ij->ik"),
            case(x(2, 1, 3), x(4, 3), equation="...i,...i->...", spelled="abi,bi->ab"),
            case(x(2, 3, 2), x(), equation="i...j,->j...", spelled="iaj,->ja"),
            case(x(2, 0), x(0, 3), equation="ij,jk->ik"),
        ],
        [
            bad(x(2, 3), x(1, 4), equation="ij,jk->ik", says="'j' is both 3 and 1, for (2, 3) and (1, 4)"),
            bad(x(2, 3), equation="ijk->i", says="'ijk' does not fit shape (2, 3)"),
            bad(x(2, 3), equation="ij,jk->ik", says="takes 2 operand(s), got 1"),
            bad(x(2, 3), equation="ij->k", says="'k'"),
            bad(x(2, 3), equation="ij->ii", says="repeats 'i'"),
            bad(x(2, 3), equation="...j->j", says="needs an ellipsis"),
            bad(x(2, 3), equation="i.j", says="'i.j' is not an equation"),
            bad(x(2), x(3), equation="...,...", says="(2,) and (3,) cannot be broadcast"),
        ],
    ),
    Row(
        "EinsumGrad",
        raw("EinsumGrad"),
        einsum_gradient,
        [
            case(x(2, 4), x(2, 3), equation="ij,jk->ik", index=1, shape=(3, 4)),
            case(x(2), x(2), x(3), equation="i,jjk,j->i", index=1, shape=(3, 3, 2)),
            case(x(), equation="i->", index=0, shape=(0,)),
        ],
        [bad(x(3), equation="ij->i", index=0, shape=(2, 3), says="(2,) and (3,)")],
    ),
    Row(
        "MatrixBandPart",
        tw.linalg.band_part,
        band_part,
        [
            case(x(3, 4), num_lower=-1, num_upper=0),
            case(x(2, 4, 3), num_lower=1, num_upper=-1),
            case(x(3, 3), ints(0), ints(1)),
            case(x(0, 2), num_lower=0, num_upper=0),
        ],
        [
            bad(x(3), num_lower=0, num_upper=0, says="rank 2 or more, got shape (3,)"),
            bad(
                x(2, 3),
                num_lower=3,
                num_upper=0,
                says="num_lower must be a whole number within shape (2, 3), got 3",
            ),
        ],
    ),
]
