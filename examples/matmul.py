"""A kernel to schedule. Try the code actions on `i`, `j` or `k` in the loop's line."""

from tvm.script import tirx as T

M = 100


@T.prim_func(s_tir=True)
def matmul(
    A: T.Buffer((M, 64), "float32"),
    B: T.Buffer((64, 32), "float32"),
    C: T.Buffer((M, 32), "float32"),
):
    for i, j, k in T.grid(M, 32, 64):  # rows, columns, then the sum
        with T.sblock("product"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            # One step of the dot product.
            C[vi, vj] += A[vi, vk] * B[vk, vj]
