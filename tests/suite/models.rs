//! Layout, precision and fusion keep what a small convolutional model computes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tvmscript_analyzer::internals::frontend::script::read_call;
use tvmscript_analyzer::internals::rewrite::{Step, run_steps};
use tvmscript_analyzer::internals::tensor::{Scalar, Tensor};
use tvmscript_analyzer::internals::text::apply_edits;

use crate::passes::{inputs, results};
use crate::support::difference;
use crate::support::{analyse, for_all};

/// Three of its sizes are equal, so that a mix-up of axes changes values and no type.
const PRELUDE: &str = r#"from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def bump(A: T.Buffer((T.int64(1), T.int64(4), T.int64(4), T.int64(4)), "float32")):
        for i, j, k in T.grid(4, 4, 4):
            with T.sblock("bump"):
                c, h, w = T.axis.remap("SSS", [i, j, k])
                A[0, c, h, w] = A[0, c, h, w] + T.float32(1)

    @R.function
    def main(x: IMAGE, w: R.Tensor((4, 4, 1, 1), "float32"), g: R.Tensor((4,), "float32"), cube: R.Tensor((4, 4, 4), "float32")):
        with R.dataflow():
            v0 = R.nn.conv2d(x, w)
"#;

/// `@` is the image that a step binds, and each `{}` an earlier one.
const STEPS: &[&str] = &[
    "@ = R.nn.conv2d({}, w)",
    "@ = R.nn.conv2d_transpose({}, w)",
    "@ = R.matmul({}, {})",
    "@ = R.nn.relu({})",
    "@ = R.add({}, {})",
    "@ = R.subtract(x, {})",
    "@ = R.add({}, g)",
    "@ = R.add(cube, {})",
    "@ = R.multiply({}, R.const(0.5))",
    "@ = R.ewise_fma({}, {}, x)",
    "@ = {}",
    "@ = R.nn.softmax({}, axis=1)",
    "@ = R.nn.prelu({}, g, axis=2)",
    "@ = R.flip({}, axis=-1)",
    "@ = R.permute_dims({}, [0, 3, 1, 2])",
    "@ = R.reshape(R.flatten({}), (1, 4, 4, 4))",
    "@ = R.reshape(R.strided_slice(R.repeat({}, 2), [0], [3], [67]), (1, 4, 4, 4))",
    "@ = R.strided_slice(R.repeat({}, 2, axis=1), [1], [1], [5])",
    "@ = R.strided_slice(R.tile({}, [2, 1]), [-2], [1], [5])",
    "@ = R.add({}, R.sum({}, axis=[1], keepdims=True))",
    "@ = R.add({}, R.max({}, axis=[0, 2]))",
    "@ = R.expand_dims(R.squeeze({}), [0])",
    "@ = R.sum(R.expand_dims({}, [2]), axis=[2])",
    "@ = R.mean(R.stack(({}, {}), axis=2), axis=[2])",
    "t = R.split({}, 2, axis=1)\n@ = R.concat((t[1], t[0]), axis=1)",
    "t = R.split({}, [2], axis=1)\n@ = R.concat(t, axis=1)",
    "t = R.split({}, [1], axis=3)\n@ = R.concat((t[1], t[0]), axis=3)",
    "t = ({}, ({}, x))\nu = t[1]\n@ = R.add(t[0], u[0])",
    "@ = R.match_cast({}, IMAGE)",
    "@ = R.nn.max_pool2d({}, pool_size=[3, 1], padding=[1, 0])",
    "@ = R.image.resize2d(R.nn.adaptive_avg_pool2d({}, [2, 4]), (4, 4))",
    "@ = R.nn.batch_norm({}, g, g, g, R.exp(g), axis=1, training=False)[0]",
    "@ = R.nn.layer_norm({}, cube, cube, axes=[1, 2, 3], epsilon=1.0)",
    "@ = R.nn.rms_norm({}, g, axes=[3], epsilon=1.0)",
    "@ = R.nn.group_norm({}, g, g, num_groups=2, channel_axis=1, axes=[2, 3], epsilon=1.0)",
    "@ = R.nn.instance_norm({}, g, g, channel_axis=1, axes=[2, 3], epsilon=1.0)",
    "@ = R.gather_elements({}, R.astype(R.greater(x, g), 'int64'), axis=1)",
    "@ = R.scatter_elements({}, R.astype(R.greater(x, g), 'int64'), {}, axis=1, reduction='add')",
    "own = R.add({}, x)\nold = R.nn.conv2d(own, w)\n\
     new = R.call_tir_inplace(Module.bump, (own,), out_ty=IMAGE, inplace_indices=[0])\n@ = R.add(R.abs(new), old)",
];

const FUSE: &[&str] = &["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"];
const TRANSPOSE: &str = "ConvertLayout({'relax.nn.conv2d': ['NHWC', 'OHWI']})";
const MIX: &str = "ToMixedPrecision";

const PIPELINES: &[&[&str]] = &[
    &[TRANSPOSE],
    &["ConvertLayout({'relax.nn.conv2d': ['NCHW2c', 'OIHW2o'], 'relax.image.resize2d': ['WCNH']})"],
    &["ConvertLayout({'relax.nn.conv2d': ['NHWC2c', 'HWIO', 'WNCH'], 'relax.nn.conv2d_transpose': ['NHWC', 'OHWI']})"],
    &[MIX],
    &[TRANSPOSE, MIX],
    FUSE.split_at(3).0,
    FUSE,
];

fn model() -> impl Strategy<Value = String> {
    prop::collection::vec((select(STEPS), any::<Index>()), 1..5).prop_map(|steps| {
        let mut body = String::new();
        for (last, (step, other)) in steps.iter().enumerate() {
            let step = step.replace("@ ", &format!("v{} ", last + 1)).replacen("{}", &format!("v{last}"), 1);
            body += &(step.replace("{}", &format!("v{}", other.index(last + 1))) + "\n");
        }
        body += &format!("out = (v{},)\nR.output(out)", steps.len());
        let body: String = body.lines().map(|line| format!("            {line}\n")).collect();
        format!("{PRELUDE}{body}        return out\n").replace("IMAGE", "R.Tensor((1, 4, 4, 4), \"float32\")")
    })
}

/// Whether no element is further off than `float16` rounding explains.
fn is_roughly(expected: &Tensor, found: &Tensor) -> bool {
    let values = |tensor: &Tensor| -> Vec<f64> {
        tensor.elements().map(|element| if let Scalar::Float(value) = element { value } else { f64::NAN }).collect()
    };
    let scale = values(expected).into_iter().map(f64::abs).fold(1.0, f64::max);
    (expected.dtype, &expected.shape) == (found.dtype, &found.shape)
        && values(expected).iter().zip(values(found)).all(|(expected, found)| (expected - found).abs() < 0.03 * scale)
}

#[test]
fn layout_precision_and_fusion_keep_what_a_model_computes() {
    let changed = RefCell::new(BTreeSet::new());
    for_all(60, (model(), any::<u64>()), |(text, seed)| {
        let analysis = analyse(&text);
        prop_assert!(
            analysis.diagnostics().iter().all(|found| !found.is_error()),
            "{:?} in\n{text}",
            analysis.diagnostics()
        );
        let module = analysis.definitions[0].module();
        let inputs = inputs(&module, seed);
        let expected = results(&module, &inputs)?;
        for pipeline in PIPELINES {
            let steps: Vec<Step> = pipeline.iter().map(|call| Step::Pass(read_call(call).unwrap())).collect();
            let edits = run_steps(&analysis, 0, &steps)
                .map_err(|declined| TestCaseError::fail(format!("{pipeline:?}: {} in\n{text}", declined.message)))?;
            let edited = apply_edits(&text, &edits);
            let found = results(&analyse(&edited).definitions[0].module(), &inputs)?;
            let is_kept = match pipeline.contains(&MIX) {
                true => is_roughly(&expected[0], &found[0]),
                false => difference(&expected, &found).is_none(),
            };
            prop_assert!(is_kept, "{pipeline:?} makes\n{text}into\n{edited}");
            let marks = ["NHWC\"", "NCHW2c", "WNCH", "float16", "Primitive", "_intermediate"];
            changed.borrow_mut().extend(marks.into_iter().filter(|mark| edited.contains(mark)));
        }
        Ok(())
    });
    assert_eq!(changed.borrow().len(), 6, "{changed:?}");
}
