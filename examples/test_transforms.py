import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T


def test_dead_code_is_removed():
    @I.ir_module
    class Before:
        @R.function
        def main(x: R.Tensor((4,), "float32")):
            unused = R.exp(x)  # noqa: F841
            y = R.add(x, x)
            return y

    @I.ir_module
    class Expected:
        @R.function
        def main(v: R.Tensor((4,), "float32")):
            # Names do not matter.
            doubled = R.add(v, v)  # all that is left
            return doubled

    after = relax.transform.DeadCodeElimination()(Before)
    tvm.ir.assert_structural_equal(after, Expected)


def test_split():
    @T.prim_func(private=True, s_tir=True)
    def before(A: T.Buffer((8,), "float32")):
        for i in range(8):
            with T.sblock("clear"):
                vi = T.axis.spatial(8, i)
                A[vi] = T.float32(0)

    @T.prim_func(private=True, s_tir=True)
    def expected(A: T.Buffer((8,), "float32")):
        for outer, inner in T.grid(2, 4):
            with T.sblock("clear"):
                vi = T.axis.spatial(8, outer * 4 + inner)
                A[vi] = T.float32(0)

    sch = tvm.s_tir.Schedule(before)
    (i,) = sch.get_loops(sch.get_sblock("clear"))
    sch.split(i, factors=[None, 4])
    tvm.ir.assert_structural_equal(sch.mod["main"], expected)
