//! The arguments of a call: matching them to parameters, and reading them as what a builtin needs.

use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::lowerer::Lowerer;
use super::value::{Eval, Value};
use crate::diagnostic::Rule;
use crate::ir::{Attr, Attrs, DType, Why};
use crate::syntax::Source;
use crate::syntax::ast::{Span, TokenId};
use crate::text::{TextRange, counted};

/// Some tokens of a line.
#[derive(Clone, Copy)]
pub struct Place<'s> {
    pub source: &'s Source<'s>,
    pub span: Span,
}

impl<'s> Place<'s> {
    pub fn range(self) -> TextRange {
        self.source.range(self.span)
    }

    pub fn text(self) -> &'s str {
        self.source.text(self.span)
    }

    /// Other tokens of the same line.
    pub fn to(self, span: Span) -> Place<'s> {
        Place { span, ..self }
    }

    pub fn token(self, token: TokenId) -> Place<'s> {
        self.to(Span::of(token))
    }
}

/// A value with the text that gave it.
#[derive(Clone)]
pub struct Arg<'s> {
    pub value: Value,
    pub at: Place<'s>,
    /// The syntax of the value, which places the items of a tuple or list.
    pub expr: Option<&'s crate::syntax::ast::Expr>,
    pub keyword: Option<Keyword>,
}

#[derive(Clone)]
pub enum Keyword {
    Written(TokenId),
    /// A key of `**dict`.
    Computed(Arc<SmolStr>),
}

impl<'s> Arg<'s> {
    pub fn new(value: Value, at: Place<'s>) -> Arg<'s> {
        Arg { value, at, expr: None, keyword: None }
    }

    pub fn keyword(&self) -> Option<&str> {
        Some(match self.keyword.as_ref()? {
            Keyword::Written(token) => self.at.source.token(*token),
            Keyword::Computed(name) => name,
        })
    }

    /// Where its keyword is written, or else its value.
    pub fn keyword_place(&self) -> Place<'s> {
        if let Some(Keyword::Written(token)) = self.keyword { self.at.token(token) } else { self.at }
    }

    /// The items of a tuple or list, each at its own text where it has one.
    pub fn items(&self) -> Option<impl ExactSizeIterator<Item = Arg<'s>>> {
        use crate::syntax::ast::ExprKind::{List, Starred, Tuple};
        let values = self.value.as_items()?;
        let written = match self.expr.map(|expr| &expr.bare().kind) {
            Some(Tuple(items) | List(items)) if !items.iter().any(|item| matches!(item.kind, Starred(_))) => &items[..],
            _ => &[],
        };
        Some(values.iter().enumerate().map(move |(index, value)| {
            let expr = written.get(index);
            Arg { value: value.clone(), at: expr.map_or(self.at, |expr| self.at.to(expr.span)), expr, keyword: None }
        }))
    }

    /// Where a dict spells this key, or else all of it.
    pub fn key(&self, key: &str) -> Place<'s> {
        let mut tokens = (self.at.span.first..=self.at.span.last).map(|token| self.at.token(token));
        tokens.find(|token| token.text().trim_matches(['"', '\'']) == key).unwrap_or(self.at)
    }

    /// Its items if it is a tuple or list, or else itself.
    pub fn spread(&self) -> SmallVec<[Arg<'s>; 4]> {
        self.items().map_or_else(|| smallvec::smallvec![self.clone()], Iterator::collect)
    }
}

pub struct Args<'s> {
    pub call: Place<'s>,
    pub callee: Place<'s>,
    /// Positional ones first.
    pub list: SmallVec<[Arg<'s>; 4]>,
}

impl<'s> Args<'s> {
    pub fn positional(&self) -> &[Arg<'s>] {
        &self.list[..self.list.iter().take_while(|arg| arg.keyword.is_none()).count()]
    }

    pub fn keywords(&self) -> &[Arg<'s>] {
        &self.list[self.positional().len()..]
    }

    pub fn keyword(&self, name: &str) -> Option<&Value> {
        self.keywords().iter().find(|arg| arg.keyword() == Some(name)).map(|arg| &arg.value)
    }

    /// An argument by its position, or else by its name.
    pub fn get(&self, position: usize, name: &str) -> Option<&Value> {
        self.positional().get(position).map(|arg| &arg.value).or_else(|| self.keyword(name))
    }

    /// The values of a call that has no keywords.
    pub fn values(&self) -> Eval<SmallVec<[&Value; 4]>> {
        if self.keywords().is_empty() {
            Ok(self.list.iter().map(|arg| &arg.value).collect())
        } else {
            Err(Why::Unmodelled)
        }
    }
}

/// An optional argument, unless it is left out or `None`.
pub fn given<'a, 's>(arg: Option<&'a Arg<'s>>) -> Option<&'a Arg<'s>> {
    arg.filter(|arg| !matches!(arg.value, Value::None))
}

impl Lowerer<'_> {
    /// Matches arguments to parameters as Python does.
    pub fn bind_args<'a, 's, const R: usize, const O: usize>(
        &mut self,
        args: &'a Args<'s>,
        required: [&str; R],
        optional: [&str; O],
    ) -> Eval<([&'a Arg<'s>; R], [Option<&'a Arg<'s>>; O])> {
        self.trace_parameters(&required, &optional);
        let (mut first, mut rest) = ([None; R], [None; O]);
        for (index, arg) in args.list.iter().enumerate() {
            let position = match arg.keyword() {
                None if index < R + O => index,
                None => return Err(self.too_many(args, arg, R + O)),
                Some(keyword) => match required.iter().chain(&optional).position(|name| *name == keyword) {
                    Some(position) => position,
                    None => return Err(self.unknown_keyword(args, arg, required.into_iter().chain(optional))),
                },
            };
            let slot = if position < R { &mut first[position] } else { &mut rest[position - R] };
            if slot.replace(arg).is_some() {
                return Err(self.repeated(args, arg));
            }
        }
        match first.iter().position(Option::is_none) {
            Some(missing) => Err(self.missing(args, required[missing])),
            None => Ok((first.map(|arg| arg.unwrap_or_else(|| &args.list[0])), rest)),
        }
    }

    /// The only argument.
    pub fn one<'a, 's>(&mut self, args: &'a Args<'s>, name: &str) -> Eval<&'a Arg<'s>> {
        Ok(self.bind_args(args, [name], [])?.0[0])
    }

    /// The arguments of a function that takes no keyword, and any number of values under a name such as `*values`.
    pub fn variadic<'a, 's>(&mut self, args: &'a Args<'s>, name: &str) -> Eval<&'a [Arg<'s>]> {
        self.trace_parameters(&[name], &[]);
        args.keywords().first().map_or(Ok(&args.list), |keyword| Err(self.unknown_keyword(args, keyword, [])))
    }

    pub fn too_many(&mut self, args: &Args, extra: &Arg, most: usize) -> Why {
        self.report(
            Rule::BadArguments,
            extra.at,
            format!("`{}` takes at most {}", args.callee.text(), counted(most, "argument", "arguments")),
        )
    }

    pub fn unknown_keyword<'n>(&mut self, args: &Args, arg: &Arg, known: impl IntoIterator<Item = &'n str>) -> Why {
        let name = arg.keyword().unwrap_or("");
        let message = format!("`{}` has no parameter `{name}`{}", args.callee.text(), self.suggest(name, known));
        self.report(Rule::BadArguments, arg.keyword_place(), message)
    }

    pub fn repeated(&mut self, args: &Args, arg: &Arg) -> Why {
        self.report(
            Rule::BadArguments,
            arg.at,
            format!("`{}` is given `{}` twice", args.callee.text(), arg.keyword().unwrap_or("")),
        )
    }

    pub fn missing(&mut self, args: &Args, name: &str) -> Why {
        self.report(Rule::BadArguments, args.call, format!("`{}` needs an argument for `{name}`", args.callee.text()))
    }

    pub fn string(&mut self, arg: &Arg) -> Eval<SmolStr> {
        match &arg.value {
            Value::Str(text) => Ok(text.clone()),
            other => Err(self.expected("a string", other, arg.at)),
        }
    }

    /// An integer that is known now. A scalar expression is no error, but gives no answer.
    pub fn int(&mut self, arg: &Arg) -> Eval<i64> {
        arg.value.as_int().ok_or_else(|| {
            if matches!(arg.value, Value::Prim(_)) {
                Why::Host
            } else {
                self.expected("an integer", &arg.value, arg.at)
            }
        })
    }

    pub fn dtype(&mut self, arg: &Arg) -> Eval<DType> {
        match &arg.value {
            Value::DType(dtype) | Value::Type(crate::ir::Type::Prim(dtype)) => Ok(*dtype),
            Value::Str(name) if name.starts_with("custom[") => Err(Why::Unmodelled),
            Value::Str(name) => DType::parse(name).ok_or_else(|| {
                const USUAL: [&str; 9] =
                    ["bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"];
                let message = format!("`{}` is not a dtype{}", name.escape_debug(), self.suggest(name, USUAL));
                self.report(Rule::InvalidArgument, arg.at, message)
            }),
            other => Err(self.expected("a dtype", other, arg.at)),
        }
    }

    /// Any value as an attribute. What has no such form is carried along as text.
    pub fn attr(&mut self, arg: &Arg) -> Attr {
        if let Value::Closure(closure) = &arg.value
            && let Ok(map) = self.index_map(closure, DType::INT64, arg.at)
        {
            return Attr::Lambda(map.into());
        }
        plain_attr(&arg.value).unwrap_or_else(|| {
            let entries = matches!(arg.value, Value::Dict(_)).then(|| self.attrs(arg).ok()).flatten();
            entries.map_or_else(|| Attr::Opaque(self.opaque(arg.at)), Attr::Map)
        })
    }

    pub fn attrs(&mut self, arg: &Arg) -> Eval<Attrs> {
        let Value::Dict(entries) = &arg.value else {
            return Err(self.expected("a dict", &arg.value, arg.at));
        };
        let written = match arg.expr.map(|expr| &expr.bare().kind) {
            Some(crate::syntax::ast::ExprKind::Dict(written)) if written.len() == entries.len() => &written[..],
            _ => &[],
        };
        let mut attrs = Attrs::default();
        for (index, (key, value)) in entries.iter().enumerate() {
            let Value::Str(key) = key else { return Err(Why::Host) };
            let value = match written.get(index).filter(|(key, _)| key.is_some()) {
                Some((_, expr)) => {
                    self.attr(&Arg { value: value.clone(), at: arg.at.to(expr.span), expr: Some(expr), keyword: None })
                }
                None => plain_attr(value).ok_or(Why::Host)?,
            };
            attrs.set(key.clone(), value);
        }
        Ok(attrs)
    }
}

/// A value made of literals and scalars, as an attribute.
pub fn plain_attr(value: &Value) -> Option<Attr> {
    Some(match value {
        Value::None => Attr::None,
        Value::Bool(value) => Attr::Bool(*value),
        Value::Int(value) => Attr::Int(*value),
        Value::Float(value) => Attr::Float(*value),
        Value::Str(text) => Attr::Str(text.clone()),
        Value::Prim(value) => Attr::Prim(value.clone()),
        Value::Attr(attr) => (**attr).clone(),
        Value::Buffer(buffer) => Attr::Buffer(buffer.clone()),
        Value::Region(region, _) => Attr::Region(region.clone()),
        Value::Tuple(items) | Value::List(items) => Attr::List(items.iter().map(plain_attr).collect::<Option<_>>()?),
        Value::Dict(entries) => {
            let entry = |(key, value): &(Value, Value)| {
                if let Value::Str(key) = key { Some((key.clone(), plain_attr(value)?)) } else { None }
            };
            Attr::Map(Attrs(entries.iter().map(entry).collect::<Option<_>>()?))
        }
        _ => return None,
    })
}
