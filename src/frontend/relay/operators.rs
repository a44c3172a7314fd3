//! Each Relay operator, as the Relax that computes it.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::Reader;
use crate::arith;
use crate::diagnostic::Rule;
use crate::frontend::args::Args;
use crate::frontend::namespace::Namespace;
use crate::frontend::scope::ScopeKind;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::relax::Expr;
use crate::ir::{Dims, PrimExpr, Why};
use crate::syntax::Line;
use crate::syntax::ast::{ArgumentKind, ExprKind, StatementKind};
use crate::syntax::relay::{Kind, Node};
use crate::tensor::{Scalar, Tensor};
use crate::text::{TextRange, counted};

/// Names, then in TVMScript the operands and attributes with their defaults, and the meaning, in which `{}` is the
/// name. Anything unknown in the meaning makes the call opaque.
const OPERATORS: &[(&str, &str, &str)] = &[
    (
        "add subtract multiply divide power maximum minimum equal not_equal less less_equal greater greater_equal \
         logical_and logical_or",
        "x, y",
        "R.{}(x, y)",
    ),
    (
        "abs ceil cos erf exp floor log logical_not negative rsqrt sigmoid sin sqrt tanh nn.relu nn.batch_flatten",
        "x",
        "R.{}(x)",
    ),
    ("copy", "x", "x"),
    ("cast", "x, dtype=None", "R.astype(x, dtype)"),
    ("clip", "x, a_min=None, a_max=None", "R.clip(x, a_min, a_max)"),
    ("where", "c, x, y", "R.where(c, x, y)"),
    (
        "nn.conv2d",
        "x, w, strides=1, padding=0, dilation=1, groups=1, channels=0, kernel_size=0, data_layout='NCHW', \
         kernel_layout='OIHW', out_layout=None, out_dtype=None",
        "R.nn.conv2d(x, w, strides, padding, dilation, groups, data_layout, kernel_layout, out_layout, out_dtype)",
    ),
    (
        "nn.conv1d",
        "x, w, strides=1, padding=0, dilation=1, groups=1, channels=0, kernel_size=0, data_layout='NCW', \
         kernel_layout='OIW', out_layout=None, out_dtype=None",
        "R.nn.conv1d(x, w, strides, padding, dilation, groups, data_layout, kernel_layout, out_layout, out_dtype)",
    ),
    // With `ceil_mode`, Relay keeps a last window that starts past the input.
    (
        "nn.max_pool2d nn.avg_pool2d",
        "x, pool_size=1, strides=[1], padding=[0], dilation=1, layout='NCHW', out_layout=None, ceil_mode=False, \
         count_include_pad=False",
        "unknown if ceil_mode and (any(padding) or max(strides) > min(pool_size)) else R.{}(x, pool_size, \
         strides * (3 - len(strides)), padding * 2 if len(padding) == 1 else padding, dilation, ceil_mode, \
         count_include_pad, layout, out_layout)",
    ),
    (
        "nn.global_avg_pool2d",
        "x, layout='NCHW', out_layout=None",
        "R.nn.adaptive_avg_pool2d(x, (1, 1), layout, out_layout)",
    ),
    ("nn.dense", "x, w, units=None, out_dtype=None", "R.matmul(x, R.permute_dims(w), out_dtype)"),
    (
        "nn.batch_matmul",
        "x, y, transpose_a=False, transpose_b=None, out_dtype=None",
        "b = transpose_b if transpose_b is not None else is_version_4 or is_transposed(x, y); \
         R.matmul(R.permute_dims(x, [0, 2, 1]) if transpose_a else x, R.permute_dims(y, [0, 2, 1]) if b else y, out_dtype)",
    ),
    (
        "nn.bias_add",
        "x, b, axis=1",
        "after = rank(x) - 1 - axis % rank(x); R.add(x, R.reshape(b, shape(b) + [1] * after) if after else b)",
    ),
    (
        "nn.batch_norm",
        "x, gamma, beta, mean, variance, axis=1, epsilon=1e-5, center=True, scale=True",
        "R.nn.batch_norm(x, gamma, beta, mean, variance, axis, epsilon, center, scale, training=False)",
    ),
    (
        "nn.layer_norm",
        "x, gamma, beta, axis=-1, epsilon=1e-5, center=True, scale=True",
        "R.nn.layer_norm(x, gamma, beta, [axis], epsilon, center, scale)",
    ),
    ("nn.leaky_relu", "x, alpha=0.25", "R.nn.leakyrelu(x, alpha)"),
    ("nn.dropout", "x, rate=0.5", "R.nn.dropout(x, rate)"),
    ("nn.softmax nn.log_softmax", "x, axis=-1", "R.{}(x, axis)"),
    (
        "nn.pad",
        "x, value=None, pad_width=None, pad_mode='constant', pad_value=0.0",
        "R.nn.pad(x, [width for pair in pad_width for width in pair], 'replicate' if pad_mode == 'edge' else pad_mode, \
         pad_value if value is None else number(value))",
    ),
    ("reshape", "x, newshape=None, allowzero=False", "R.reshape(x, newshape if allowzero else reshaped(x, newshape))"),
    ("transpose", "x, axes=None", "R.permute_dims(x, axes or None)"),
    ("concatenate", "x, axis=0", "R.concat(x, axis)"),
    ("stack", "x, axis=0", "R.stack(x, axis)"),
    (
        "expand_dims",
        "x, axis=0, num_newaxis=1",
        "first = axis if axis >= 0 else rank(x) + axis + 1; R.expand_dims(x, [first + at for at in range(num_newaxis)])",
    ),
    ("squeeze", "x, axis=None", "R.squeeze(x, axis)"),
    (
        "split",
        "x, indices_or_sections=None, axis=0",
        "R.tuple(x) if indices_or_sections == 1 else R.split(x, indices_or_sections, axis)",
    ),
    (
        "mean sum max min",
        "x, axis=None, keepdims=False, exclude=False",
        "R.{}(x, [at for at in range(rank(x)) if at not in [own % rank(x) for own in axis]] if exclude and axis else axis, keepdims)",
    ),
    (
        "strided_slice",
        "x, begin=None, end=None, strides=None, axes=None, slice_mode='end'",
        "count = len(begin); is_sized = slice_mode == 'size'; \
         R.strided_slice(x, axes or list(range(count)), begin, \
         [2 ** 62 if size < 0 else start + size for start, size in zip(begin, end)] if is_sized else end, \
         [1] * count if is_sized or not strides else strides + [1] * (count - len(strides)))",
    ),
    ("take", "x, at, axis=None, batch_dims=0, mode='clip'", "unknown if batch_dims else R.take(x, at, axis, mode)"),
    ("shape_of", "x, dtype='int32'", "sizes = R.shape_of(x); R.astype(R.shape_to_tensor(sizes), dtype)"),
    ("full", "value, shape=None, dtype=None", "R.full(shape, value, dtype)"),
    ("zeros ones", "shape=None, dtype=None", "R.{}(shape, dtype)"),
];

const SYMBOLS: [(&str, &str); 10] = [
    ("+", "add"),
    ("-", "subtract"),
    ("*", "multiply"),
    ("/", "divide"),
    ("<", "less"),
    ("<=", "less_equal"),
    (">", "greater"),
    (">=", "greater_equal"),
    ("==", "equal"),
    ("!=", "not_equal"),
];

static HELPERS: &[Builtin] = &[
    Builtin::new("rank", |_, args| {
        Ok(Value::Int(tensor(args, 0)?.as_tensor().and_then(|own| own.rank()).ok_or(Why::Host)? as i64))
    }),
    Builtin::new("shape", |_, args| Ok(listed(dims(args, 0)?.iter().cloned()))),
    Builtin::new("number", |_, args| match &args.list[0].value {
        Value::Relax(Expr::Const(constant)) if constant.shape.is_empty() => {
            match Tensor::from_constant(constant).and_then(|tensor| tensor.elements().next()).ok_or(Why::Host)? {
                Scalar::Int(value) => Ok(Value::Float(value as f64)),
                Scalar::Float(value) => Ok(Value::Float(value)),
            }
        }
        _ => Err(Why::Host),
    }),
    // Releases before 0.8 have the newer header, no such attribute, and always transpose.
    Builtin::new("is_transposed", |_, args| match &(dims(args, 0), dims(args, 1)) {
        (Ok(left), Ok(right)) if let ([.., inner], [_, rows, _]) = (&left[..], &right[..]) => {
            Ok(Value::Bool(arith::equal(inner, rows) == Some(false)))
        }
        _ => Ok(Value::Bool(false)),
    }),
    Builtin::new("reshaped", |_, args| {
        let codes: Option<Vec<i64>> =
            args.list[1].value.as_items().ok_or(Why::Host)?.iter().map(Value::as_int).collect();
        let codes = codes.ok_or(Why::Host)?;
        let old = if codes.iter().all(|code| *code > 0) { Dims::default() } else { dims(args, 0)? };
        reshaped(&old, &codes).map(listed).ok_or(Why::Host)
    }),
];

fn tensor(args: &Args, index: usize) -> Eval<crate::ir::Type> {
    if let Value::Relax(value) = &args.list[index].value { Ok(value.ty()) } else { Err(Why::Host) }
}

fn dims(args: &Args, index: usize) -> Eval<Dims> {
    tensor(args, index)?.as_tensor().and_then(|own| own.dims()).cloned().ok_or(Why::Host)
}

fn listed(sizes: impl IntoIterator<Item = PrimExpr>) -> Value {
    Value::List(sizes.into_iter().map(|size| size.as_int().map_or(Value::Prim(size), Value::Int)).collect())
}

/// Reads Relay's codes: 0 copies a size, -2 all that remain, -3 joins two, and -4 splits one into the next two.
/// A -1 stays, for Relax to infer.
fn reshaped(old: &[PrimExpr], codes: &[i64]) -> Option<Vec<PrimExpr>> {
    let (mut old, mut codes, mut new) = (old.iter().cloned(), codes.iter().copied(), Vec::new());
    while let Some(code) = codes.next() {
        match code {
            0 => new.push(old.next()?),
            -2 => new.extend(&mut old),
            -3 => new.push(old.next()? * old.next()?),
            -4 => {
                let (whole, [first, second]) = (old.next()?, [codes.next()?, codes.next()?]);
                let size = |own, other: i64| {
                    if own == -1 { whole.clone().floor_div(PrimExpr::dim(other)) } else { PrimExpr::dim(own) }
                };
                new.extend([size(first, second), size(second, first)]);
            }
            -1 | 1.. => {
                old.next();
                new.push(PrimExpr::dim(code));
            }
            _ => return None,
        }
    }
    Some(new)
}

struct Operator {
    /// As the arguments of a call.
    parameters: Line,
    meaning: Line,
}

fn lookup(name: &str) -> Option<&'static Operator> {
    static ALL: LazyLock<FxHashMap<&str, Operator>> = LazyLock::new(|| {
        let rows = OPERATORS.iter().flat_map(|(names, parameters, meaning)| {
            names.split(' ').map(move |name| {
                (
                    name,
                    Operator {
                        parameters: Line::new(&format!("_({parameters})")),
                        meaning: Line::new(&meaning.replace("{}", name)),
                    },
                )
            })
        });
        rows.collect()
    });
    ALL.get(SYMBOLS.iter().find(|(symbol, _)| *symbol == name).map_or(name, |(_, name)| name))
}

impl Reader<'_> {
    pub(super) fn prepare_operators(&mut self) {
        let scopes = &mut self.lowerer.scopes;
        HELPERS.iter().for_each(|helper| scopes.capture(helper.name.into(), Value::Builtin(helper)));
        scopes.capture("R".into(), Value::Namespace(Namespace::RELAX));
        scopes.capture("unknown".into(), Value::Unknown(Why::Unmodelled));
        scopes.capture("is_version_4".into(), Value::Bool(self.is_version_4));
    }

    pub(super) fn operator(&mut self, node: &Node, name: &str, arguments: &[&Node]) -> Expr {
        let (mut operands, mut attributes) = (Vec::new(), Some(Vec::new()));
        for argument in arguments {
            let more = match (argument.kind, &argument.children[..]) {
                (Kind::Attribute, [key, value]) => {
                    self.attribute(value).map(|value| vec![(self.text(key).to_string(), value)])
                }
                (Kind::Meta, [key, index]) if self.text(key).starts_with("relay.attrs.") => {
                    self.stored_attributes(key, index)
                }
                _ => {
                    operands.push(self.expr(argument));
                    continue;
                }
            };
            attributes = attributes.zip(more).map(|(known, more)| [known, more].concat());
        }
        let unknown = operands.iter().find_map(|operand| operand.ty().unknown());
        let meaning = match (lookup(name), attributes) {
            (Some(operator), Some(attributes)) => {
                self.lowerer.scopes.enter(ScopeKind::Plain);
                let known = self.bindings.len();
                let meaning = self.meaning(node, name, operator, &operands, attributes);
                self.lowerer.scopes.leave();
                meaning.inspect_err(|_| self.bindings.truncate(known))
            }
            _ => Err(Why::NoTypeRule),
        };
        meaning.unwrap_or_else(|why| {
            if why == Why::NoTypeRule || unknown.is_none() {
                self.file.gaps.push((
                    node.range,
                    format!("`{name}`{}", if why == Why::NoTypeRule { "" } else { " with these arguments" }),
                ));
            }
            self.opaque_of(node, &operands, unknown.unwrap_or(why))
        })
    }

    /// Attributes that the metadata holds, all as strings. Those of `nn.batch_matmul` are the ones that get there.
    fn stored_attributes(&self, key: &Node, index: &Node) -> Option<Vec<(String, Value)>> {
        let node = |index: &serde_json::Value| self.tables["nodes"].get(index.as_u64()? as usize);
        let root = node(&self.tables["root"])?;
        let list = node(&root["data"][root["keys"].as_array()?.iter().position(|known| known == self.text(key))?])?;
        let stored = node(&list["data"][self.text(index).parse::<usize>().ok()?])?["attrs"].as_object()?;
        let entry = |(key, value): (&String, &serde_json::Value)| match (key.as_str(), value.as_str()?) {
            ("transpose_a" | "transpose_b", flag) => Some((key.clone(), Value::Bool(flag != "0"))),
            ("out_dtype", name) => {
                Some((key.clone(), if name.is_empty() { Value::None } else { Value::Str(name.into()) }))
            }
            _ => None,
        };
        stored.iter().map(entry).collect()
    }

    fn meaning(
        &mut self,
        node: &Node,
        name: &str,
        operator: &Operator,
        operands: &[Expr],
        mut given: Vec<(String, Value)>,
    ) -> Eval<Expr> {
        let source = operator.parameters.source(0.into());
        let [statement] = &operator.parameters.syntax().map_err(|_| Why::Unmodelled)?.statements[..] else {
            return Err(Why::Unmodelled);
        };
        let StatementKind::Expr(crate::syntax::ast::Expr { kind: ExprKind::Call(_, parameters), .. }) = &statement.kind
        else {
            return Err(Why::Unmodelled);
        };
        let required = parameters.iter().filter(|parameter| matches!(parameter.kind, ArgumentKind::Positional)).count();
        if operands.len() < required {
            return Err(self.report(
                Rule::BadArguments,
                node,
                format!("`{name}` takes {}", counted(required, "operand", "operands")),
            ));
        }
        // Only the value to pad with was once an attribute, and is now an operand.
        if operands.len() > required + usize::from(name == "nn.pad") {
            return Err(Why::Unmodelled);
        }
        (self.lowerer.budget, self.lowerer.diagnostics) = (1 << 16, Vec::new());
        let bound = TextRange::up_to(1.into());
        for (index, parameter) in parameters.iter().enumerate() {
            let key = if let ArgumentKind::Keyword(key) = parameter.kind {
                source.token(key)
            } else {
                source.text(parameter.value.span)
            };
            let value = match (operands.get(index), given.iter().position(|(known, _)| known == key)) {
                (Some(operand), _) => Value::Relax(operand.clone()),
                (None, Some(at)) => given.swap_remove(at).1,
                (None, None) => self.lowerer.eval(&source, &parameter.value).value,
            };
            self.lowerer.scopes.bind(key.into(), value, bound);
        }
        if !given.is_empty() {
            return Err(Why::Unmodelled);
        }
        let (source, mut result) = (operator.meaning.source(0.into()), Value::None);
        for statement in &operator.meaning.syntax().map_err(|_| Why::Unmodelled)?.statements {
            match &statement.kind {
                StatementKind::Assign { targets, value } => {
                    let value = match self.lowerer.eval(&source, value).value {
                        Value::Relax(step) => Value::Relax(self.flattened(step, node, "lv")),
                        other => other,
                    };
                    self.lowerer.scopes.bind(source.text(targets[0].span).into(), value, bound);
                }
                StatementKind::Expr(value) => result = self.lowerer.eval(&source, value).value,
                _ => {}
            }
        }
        // Relax is stricter in much else. It also lays out the weights of a depthwise convolution another way.
        let is_grouped = self.lowerer.scopes.get("groups").is_some_and(|(_, groups)| groups.value.as_int() != Some(1));
        let is_certain = |rule| {
            rule == Rule::ShapeMismatch && !is_grouped
                || rule == Rule::DtypeMismatch
                    && operator.parameters.text() == "_(x, y)"
                    && operands[0].ty().as_tensor().map(|own| own.dtype)
                        != operands[1].ty().as_tensor().map(|own| own.dtype)
        };
        match (self.lowerer.diagnostics.first(), result) {
            (Some(found), _) if is_certain(found.rule) => {
                let detail = found
                    .message
                    .split_once("` ")
                    .filter(|(callee, _)| callee.starts_with("`R."))
                    .map_or(&*found.message, |(_, rest)| rest);
                let (rule, message) = (found.rule, format!("`{name}` {}", detail.split("; ").next().unwrap_or(detail)));
                Err(self.report(rule, node, message))
            }
            (None, Value::Relax(value)) if !mentions_unknown(&value) => Ok(value),
            _ => Err(Why::Unmodelled),
        }
    }
}

/// Whether a part of the meaning could not be worked out.
fn mentions_unknown(value: &Expr) -> bool {
    match value {
        Expr::Call(call) => {
            call.args.iter().any(mentions_unknown)
                || call.attrs.0.iter().any(|(_, value)| matches!(value, crate::ir::Attr::Opaque(_)))
        }
        Expr::Tuple(fields) => fields.iter().any(mentions_unknown),
        Expr::Shape(sizes) => sizes.iter().any(PrimExpr::has_unknown_part),
        _ => matches!(value, Expr::Opaque(..)),
    }
}
