"""A graph for LambdaLift, FoldConstant and DeadCodeElimination."""

from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor(("n", 2), "float32"), w: R.Tensor((2, 2), "float32")):
        # Captures `w`, so lifting it makes a closure.
        @R.function
        def layer(h: R.Tensor(("n", 2), "float32")) -> R.Tensor(("n", 2), "float32"):
            return R.nn.relu(R.matmul(h, w))

        with R.dataflow():
            half = R.const([0.5, 0.25], "float32")
            bias = R.add(half, half)  # both operands are constants
            unused = R.exp(x)
            y = R.add(layer(x), bias)
            R.output(y)
        return y
