//! Programs of any size, in the shapes that real files have.

const TENSOR: &str = "R.Tensor((8, 64), dtype=\"float32\")";
const BUFFER: &str = "T.Buffer((8, 64), \"float32\")";

pub struct Input {
    /// It ends in the file's extension.
    pub name: String,
    pub text: String,
    /// It is ten times the input before it.
    pub is_tenfold: bool,
}

/// The files named on the command line, or else each shape at two sizes.
pub fn chosen() -> Vec<Input> {
    let named = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let read = |name: String| Input { text: std::fs::read_to_string(&name).unwrap(), name, is_tenfold: false };
    let named: Vec<_> = named.map(read).collect();
    if !named.is_empty() {
        return named;
    }
    let pair = |name: &str, generate: fn(usize) -> String, count: usize| {
        [count, count * 10].map(|own| Input {
            name: format!("{own} {name}"),
            text: generate(own),
            is_tenfold: own > count,
        })
    };
    let pairs = [
        pair("layers of a graph.py", long_graph, 1000),
        pair("stages of a kernel.py", long_kernel, 300),
        pair("functions of a module.py", large_module, 500),
        pair("tests.py", tests, 100),
        pair("layers.relay", relay, 500),
    ];
    pairs.into_iter().flatten().collect()
}

fn each(count: usize, part: impl Fn(usize, usize) -> String) -> String {
    (0..count).map(|index| part(index, index + 1)).collect()
}

fn long_graph(count: usize) -> String {
    let layers = each(count, |index, next| {
        format!(
            "            product{index}: {TENSOR} = R.matmul(layer{index}, weight)
            layer{next}: {TENSOR} = R.nn.relu(product{index})\n"
        )
    });
    format!(
        "@I.ir_module
class Module:
    @R.function
    def main(layer0: {TENSOR}, weight: R.Tensor((64, 64), dtype=\"float32\")):
        with R.dataflow():
{layers}            R.output(layer{count})
        return layer{count}\n"
    )
}

fn stage(indentation: &str, name: &str, value: &str) -> String {
    format!(
        "{indentation}for i, j in T.grid(8, 64):
{indentation}    with T.sblock(\"{name}\"):
{indentation}        vi, vj = T.axis.remap(\"SS\", [i, j])
{indentation}        {name}[vi, vj] = {value}\n"
    )
}

fn long_kernel(count: usize) -> String {
    let buffers = each(count - 1, |_, next| format!("    B{next} = T.sblock_alloc_buffer((8, 64))\n"));
    let stages = each(count, |index, next| stage("    ", &format!("B{next}"), &format!("B{index}[vi, vj] + 1.0")));
    format!("@T.prim_func(s_tir=True)\ndef main(B0: {BUFFER}, B{count}: {BUFFER}):\n{buffers}{stages}")
}

fn large_module(count: usize) -> String {
    let kernels = each(count, |index, _| {
        let body = stage("        ", "B", &format!("A[vi, vj] * T.float32(1.{index:05})"));
        format!("    @T.prim_func(s_tir=True, private=True)\n    def scale{index}(A: {BUFFER}, B: {BUFFER}):\n{body}\n")
    });
    let calls = each(count, |index, next| {
        format!("            layer{next} = R.call_tir(cls.scale{index}, (layer{index},), out_ty={TENSOR})\n")
    });
    format!(
        "@I.ir_module
class Module:
{kernels}    @R.function
    def main(layer0: {TENSOR}):
        cls = Module
        with R.dataflow():
{calls}            R.output(layer{count})
        return layer{count}\n"
    )
}

pub fn tests(count: usize) -> String {
    let tests = each(count, |index, _| {
        let module = |name: &str, unused: &str| {
            format!(
                "    @I.ir_module
    class {name}:
        @R.function
        def main(x: {TENSOR}):
{unused}            y = R.add(x, R.const({index}, \"float32\"))
            return y\n\n"
            )
        };
        format!(
            "def test_{index}():
{}{}    After = relax.transform.DeadCodeElimination()(Before)
    tvm.ir.assert_structural_equal(After, Expected)\n\n\n",
            module("Before", "            _dead = R.exp(x)\n"),
            module("Expected", "")
        )
    });
    format!("import tvm\nfrom tvm import relax\nfrom tvm.script import ir as I, relax as R\n\n\n{tests}")
}

fn relay(count: usize) -> String {
    let ty = "Tensor[(8, 64), float32]";
    let layers = each(count, |index, next| {
        format!(
            "  %p{index} = nn.dense(%l{index}, %w) /* ty={ty} */;\n  %l{next} = nn.relu(%p{index}) /* ty={ty} */;\n"
        )
    });
    format!("#[version = \"0.0.5\"]\ndef @main(%l0: {ty}, %w: Tensor[(64, 64), float32]) {{\n{layers}  %l{count}\n}}\n")
}
