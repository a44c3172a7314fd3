//! Gives chosen operators another layout, and carries it through the operators after them.
//!
//! ```text
//!                                   a, b = R.permute_dims(x, [0, 2, 3, 1]), R.permute_dims(w, [0, 2, 3, 1])
//! y = R.nn.conv2d(x, w)     =>      y = R.nn.conv2d(a, b, data_layout="NHWC", kernel_layout="OHWI")
//! z = R.nn.relu(y)                  z = R.permute_dims(R.nn.relu(y), [0, 3, 1, 2])
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::{Obstacle, Rewrite, convert_blocks, convert_leaves, is_sealed, map_operands};
use crate::arith;
use crate::graph::bindings;
use crate::graph::overwrites::Overwrites;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::nested::NestedMsg;
use crate::ir::relax::{Binding, Call, Expr, Form, Function};
use crate::ir::{Attr, DType, Lambda, Module, Naming, Origin, PrimExpr, TensorType, Type, Var};
use crate::ops::relation::{Fit, fit};
use crate::ops::{self, Layout, LayoutRule, Layouts, Relayout, Typed};
use crate::passes::graph::{Pass, each_function, rebind, settle};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "ConvertLayout",
    doc: "Gives convolutions another layout, and carries it through the operators after them.",
    transform,
    results: Results::Kept,
    offer: |_, _| None,
};

/// The layouts that the user wants, by operator.
type Choices = FxHashMap<&'static str, Vec<SmolStr>>;

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let choices: Choices = match call.bind(["desired_layouts", "layout_cb"]).map_err(Refusal::misuse)? {
        [_, Some(_)] => return Err(Refusal::misuse("`layout_cb` is Python code, which is never run")),
        [Some(Datum::Attr(Attr::Map(entries))), _] => entries
            .0
            .iter()
            .map(|(name, layouts)| choice(name, layouts))
            .collect::<Result<_, _>>()
            .map_err(Refusal::misuse)?,
        _ => {
            return Err(Refusal::misuse(
                "`ConvertLayout` takes layouts, such as {\"relax.nn.conv2d\": [\"NHWC\", \"OHWI\"]}",
            ));
        }
    };
    let overwrites = Overwrites::new(module);
    each_function(module, |function| {
        let converted = convert_blocks(function, &overwrites, |block, rewrite| {
            let mut converter = Converter { rewrite, choices: &choices, layouts: FxHashMap::default() };
            block
                .bindings
                .iter()
                .try_for_each(|binding| converter.binding(binding).map_err(|why| why.at(binding.origin)))
        })?;
        converted
            .map(|converted| Ok(settle::loosened(&converted, &nested_operands(&converted))?.unwrap_or(converted)))
            .transpose()
    })
}

/// The nested calls that need a name, since `R.layout_transform` reads its operand's type before TVM has inferred it.
fn nested_operands(function: &Function) -> FxHashSet<Var> {
    let mut found = FxHashSet::default();
    bindings::for_each(&function.body, |binding| {
        let transform = binding.value.as_call().filter(|call| call.op_name() == Some("layout_transform"));
        let operand = transform.and_then(|call| call.args.first()?.as_var());
        found.extend(operand.filter(|var| var.naming == Naming::Temporary).cloned());
    });
    found
}

fn choice(name: &str, layouts: &Attr) -> Result<(&'static str, Vec<SmolStr>), String> {
    let op = name.strip_prefix("relax.").and_then(ops::lookup).filter(|op| matches!(op.layout, LayoutRule::Chosen(_)));
    let op =
        op.ok_or_else(|| format!("`{name}` is not an operator whose layout can be chosen, as `relax.nn.conv2d` is"))?;
    let params = || op.params.iter().filter(|param| param.name.ends_with("layout"));
    let usual: Vec<&str> = params()
        .filter_map(|param| if let Some(ops::Default::Str(usual)) = param.default { Some(usual) } else { None })
        .collect();
    let given = if let Attr::List(given) = layouts { &given[..] } else { &[] };
    // The result's layout is the last, and is made of the data's axes.
    let read = |(given, usual): (&Attr, &&str)| {
        given.as_str().filter(|text| Layout::parse(text, usual).is_some()).map(SmolStr::from)
    };
    let chosen: Option<Vec<SmolStr>> = given.iter().zip(usual.iter().cycle()).map(read).collect();
    let chosen = chosen.filter(|_| (usual.len()..=params().count()).contains(&given.len()));
    Ok((
        op.name,
        chosen.ok_or_else(|| format!("`{name}` needs a list of layouts made of the axes {}", usual.join(" and ")))?,
    ))
}

/// The call that takes a tensor from one layout to another.
fn transposed(tensor: &Expr, from: &Layout, to: &Layout) -> Typed<Call> {
    let place = |axis| from.axes.iter().position(|known| known == axis).map(|position| position as i64);
    let (name, attrs) = match to.axes.iter().map(place).collect::<Option<Vec<i64>>>() {
        Some(order) if order.len() == from.rank() && from.rank() <= from.usual_rank() + 1 => {
            ("permute_dims", vec![("axes", Attr::ints(order))])
        }
        _ => {
            let params: Vec<Var> =
                (0..from.rank()).map(|axis| Var::generated(format!("i{axis}"), DType::INT64)).collect();
            let usual = from.usual(&params.iter().map(PrimExpr::from).collect::<Vec<_>>());
            let map = Lambda { params, results: to.stored(&usual), inverse: None, identity: Vec::new() };
            ("layout_transform", vec![("index_map", Attr::Lambda(map.into())), ("pad_value", Attr::None)])
        }
    };
    ops::build(name, vec![tensor.clone()], &attrs, Origin::none())
}

fn converted(value: &Expr, from: &Layouts, to: &Layouts) -> Result<Expr, Obstacle> {
    convert_leaves(value, [from, to], |leaf, [from, to]| {
        let usual = Layout::ordered(0..from.or(to).filter(|_| from != to)?.usual_rank());
        Some(transposed(leaf, from.unwrap_or(&usual), to.unwrap_or(&usual)))
    })
}

/// The type of a value once it is stored in these layouts, if they fit it.
fn stored_type(ty: &Type, layouts: &Layouts) -> Option<Type> {
    match (ty, layouts) {
        (_, Layouts::Null) => Some(ty.clone()),
        (Type::Tensor(tensor), Layouts::Leaf(layout)) if layout.fits(ty) => {
            Some(tensor.with_shape(layout.write(tensor.dims().map(|dims| &dims[..]))).into())
        }
        (Type::Tuple(types), Layouts::Nested(fields)) if types.len() == fields.len() => types
            .iter()
            .zip(fields.iter())
            .map(|(ty, field)| stored_type(ty, field))
            .collect::<Option<_>>()
            .map(Type::Tuple),
        _ => None,
    }
}

/// Whether the two have the same ranks, and the same sizes wherever both spell them out.
fn has_shapes_of(left: &Type, right: &Type) -> bool {
    let tensors = |ty| NestedMsg::from_type(ty, |leaf| leaf.as_tensor().cloned().into());
    tensors(left).eq_by(&tensors(right), |left: &TensorType, right: &TensorType| {
        let mut sizes =
            left.dims().zip(right.dims()).into_iter().flat_map(|(left, right)| left.iter().zip(right.iter()));
        left.rank() == right.rank() && sizes.all(|(left, right)| arith::equal(left, right) == Some(true))
    })
}

struct Converter<'a, 'b> {
    rewrite: &'a mut Rewrite<'b>,
    choices: &'a Choices,
    /// How each old variable is stored now.
    layouts: FxHashMap<Var, Layouts>,
}

impl Converter<'_, '_> {
    fn layouts(&self, old: &Expr) -> Layouts {
        Layouts::from_expr(old, |leaf| match leaf {
            Expr::Field(tuple, index) => self.layouts(tuple).field(*index).cloned().unwrap_or_default(),
            _ => leaf.as_var().and_then(|var| self.layouts.get(var)).cloned().unwrap_or_default(),
        })
    }

    fn stored_as(&mut self, old: &Expr, wanted: &Layouts) -> Result<Expr, Obstacle> {
        converted(&self.rewrite.present(old), &self.layouts(old), wanted)
    }

    fn binding(&mut self, binding: &Binding) -> Result<(), Obstacle> {
        let (old, is_pinned) = (&binding.value, self.rewrite.pinned.contains(&binding.var));
        let is_cast = binding.form == Form::MatchCast;
        let kept = match (old, self.rewrite.open_call(binding)) {
            _ if is_sealed(binding) => {
                self.rewrite.bindings.push(binding.clone());
                return Ok(());
            }
            (_, Some(call)) => self.call(call),
            (Expr::Call(_), _) => None,
            _ if is_cast => {
                let layouts = self.layouts(old);
                let fits = !is_pinned
                    && stored_type(&binding.var.ty, &layouts).is_some()
                    && !layouts.leaves().any(Layout::is_split);
                fits.then(|| (self.rewrite.present(old), layouts))
            }
            (Expr::Tuple(_) | Expr::Field(..), _) => Some((self.rewrite.present(old), self.layouts(old))),
            _ => None,
        };
        match kept {
            None => {
                let value = map_operands(old, |operand| self.stored_as(operand, &Layouts::Null))?;
                self.rewrite.bind(binding, &value, None);
            }
            Some((value, layouts)) if layouts.leaves().next().is_none() => {
                // As in TVM, an annotation gives way to a more exact type.
                let exact = Some(value.ty()).filter(|ty| {
                    !is_pinned
                        && !is_cast
                        && fit(&binding.var.ty, ty) == Fit::Always
                        && fit(ty, &binding.var.ty) < Fit::Unknown
                });
                self.rewrite.bind(binding, &value, exact);
            }
            Some((value, layouts)) if is_pinned => {
                let value = converted(&self.rewrite.leaf(&value), &layouts, &Layouts::Null)?;
                self.rewrite.bind(binding, &value, None);
            }
            Some((value, layouts)) => {
                let ty = if is_cast { stored_type(&binding.var.ty, &layouts) } else { Some(value.ty()) };
                self.rewrite.bind(binding, &value, ty);
                self.layouts.insert(binding.var.clone(), layouts);
            }
        }
        Ok(())
    }

    /// The call as its operator's rule has it, and the layouts of its result.
    fn call(&mut self, old: &Call) -> Option<(Expr, Layouts)> {
        let given: Vec<Layouts> = old.args.iter().map(|arg| self.layouts(arg)).collect();
        let chosen = self.choices.get(old.op_name()?).map(Vec::as_slice);
        let Relayout { mut call, operands, result, .. } = Relayout::plan(old, &given, chosen)?;
        for (arg, wanted) in call.args.iter_mut().zip(&operands) {
            stored_type(&arg.ty(), wanted)?;
            *arg = self.stored_as(arg, wanted).ok()?;
        }
        // A rule need not think of sizes: where a split does not come out even, the types disagree.
        call.ty = rebind::infer(&call).ok()?;
        has_shapes_of(&call.ty, &stored_type(&old.ty, &result)?).then(|| (call.into(), result))
    }
}
