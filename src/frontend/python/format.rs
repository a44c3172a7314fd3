//! Values as text: `str`, `repr`, f-strings, `format` and `%`.

use super::Object;
use super::numbers::{as_float, as_integer};
use super::object::NESTING_COST;
use super::operators::no_answer;
use crate::frontend::args::{Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;

/// Gives the value of the code in a replacement field.
type Fields<'f, 'a> = &'f mut dyn FnMut(&mut Lowerer<'a>, &str) -> Eval<Value>;

fn float_text(number: f64) -> String {
    match number.abs() {
        size if size.is_nan() => "nan".into(),
        size if size == 0.0 || size.is_infinite() || (1e-4..1e16).contains(&size) => format!("{number:?}"),
        _ => with_full_exponent(&format!("{number:e}")),
    }
}

/// Python writes an exponent with a sign and at least two digits.
fn with_full_exponent(text: &str) -> String {
    let parts = text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)));
    parts.map_or(text.into(), |(digits, exponent)| format!("{digits}e{exponent:+03}"))
}

fn quoted(text: &str) -> Option<String> {
    let is_plain = text.chars().all(|letter| letter == ' ' || letter.is_ascii_graphic() && letter != '\\');
    match (text.contains('\''), text.contains('"')) {
        (false, _) => is_plain.then(|| format!("'{text}'")),
        (true, false) => is_plain.then(|| format!("\"{text}\"")),
        (true, true) => None,
    }
}

/// A value by a specification of the form `[[fill]align][sign][0][width][.precision][type]`.
fn formatted(value: &Value, plain: &str, spec: &str) -> Option<String> {
    const WIDEST: usize = 1 << 10;
    let is_align = |letter: &char| "<>^".contains(*letter);
    let mut letters = spec.chars();
    let (fill, align, rest) = match (letters.next(), letters.next()) {
        (Some(fill), Some(align)) if is_align(&align) => (Some(fill), Some(align), letters.as_str()),
        (Some(align), _) if is_align(&align) => (None, Some(align), &spec[1..]),
        _ => (None, None, spec),
    };
    let (has_plus, rest) = rest.strip_prefix('+').map_or((false, rest), |rest| (true, rest));
    let (sizes, kind) =
        rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(rest.len()));
    let (width, precision) = sizes.split_once('.').map_or((sizes, None), |(width, precision)| (width, Some(precision)));
    let count = |digits: &str| digits.parse::<usize>().ok().filter(|count| *count <= WIDEST);
    let precision = precision.map_or(Some(None), |digits| count(digits).map(Some))?;
    let is_number = as_float(value).is_some();
    if !is_number && !matches!(value, Value::Str(_)) {
        return None;
    }
    let finite = || as_float(value).filter(|number| number.is_finite());
    let magnitude = || as_integer(value).filter(|number| *number >= 0);
    let text = match (kind, precision) {
        ("", None) if !matches!(value, Value::Bool(_)) => plain.into(),
        ("s", None) if !is_number => plain.into(),
        ("d", None) => as_integer(value)?.to_string(),
        ("x", None) => format!("{:x}", magnitude()?),
        ("X", None) => format!("{:X}", magnitude()?),
        ("b", None) => format!("{:b}", magnitude()?),
        ("f", _) => format!("{:.*}", precision.unwrap_or(6), finite()?),
        ("e", _) => with_full_exponent(&format!("{:.*e}", precision.unwrap_or(6), finite()?)),
        _ => return None,
    };
    let text = if has_plus && !text.starts_with('-') { format!("+{text}") } else { text };
    let spare = if width.is_empty() { 0 } else { count(width)?.saturating_sub(text.chars().count()) };
    let has_zero = width.starts_with('0');
    if has_zero && is_number && align.is_none() {
        let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
        return Some(format!("{sign}{}{digits}", "0".repeat(spare)));
    }
    let before = match align.unwrap_or(if is_number { '>' } else { '<' }) {
        '<' => 0,
        '^' => spare / 2,
        _ => spare,
    };
    let fill = fill.unwrap_or(if has_zero { '0' } else { ' ' }).to_string();
    Some(format!("{}{text}{}", fill.repeat(before), fill.repeat(spare - before)))
}

/// The offset of the first of some marks that is outside all brackets and quotes.
fn find_outside(code: &str, is_mark: impl Fn(usize, char) -> bool) -> Option<usize> {
    let mut depth = 0;
    let mut quote = None;
    for (offset, letter) in code.char_indices() {
        match letter {
            _ if quote.is_some() => quote = quote.filter(|quote| *quote != letter),
            _ if depth == 0 && is_mark(offset, letter) => return Some(offset),
            '"' | '\'' => quote = Some(letter),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

impl<'a> Lowerer<'a> {
    /// Python's `str`.
    pub fn text_of(&mut self, value: &Value, at: Place) -> Eval<String> {
        if let Some(text) = self.call_special(value, "__str__", Vec::new(), at) {
            return text?.as_str().map(Into::into).ok_or(Why::Host);
        }
        match (value, self.object(value)) {
            (Value::Str(text), _) => Ok(text.to_string()),
            (Value::Prim(scalar), _) if scalar.dtype() == crate::ir::DType::INT32 => {
                scalar.as_int().map(|number| number.to_string()).ok_or(Why::Host)
            }
            (Value::Bound(_), _) => self.target_kind(value).map(Into::into).ok_or(Why::Host),
            // What the members of an `IntEnum` show depends on Python's version.
            (_, Some(Object::Instance { base: Some(Value::Int(_) | Value::Str(_)), .. })) => Err(Why::Unmodelled),
            (Value::Ref(id), Some(Object::Instance { class, base: None }))
                if let Some(class) = self.class_of(&class).filter(|class| class.is_enum()) =>
            {
                let name = self.python.heap.get(*id, "name").and_then(|name| name.as_str()).ok_or(Why::Host)?;
                Ok(format!("{}.{name}", class.name))
            }
            (Value::Ref(id), Some(Object::Instance { class, .. }))
                if matches!(self.ancestry(&class).last(), Some(Value::ErrorClass(_))) =>
            {
                let is_key_error = self.is_instance(value, &Value::ErrorClass("KeyError")) != Some(false);
                match self.python.heap.get(*id, "args").as_ref().and_then(Value::as_items) {
                    Some([only]) if !is_key_error => self.text_of(only, at),
                    _ => Err(Why::Host),
                }
            }
            _ => self.repr(value, at),
        }
    }

    /// Python's `repr`.
    pub fn repr(&mut self, value: &Value, at: Place) -> Eval<String> {
        self.spend(NESTING_COST)?;
        if let Some(text) = self.call_special(value, "__repr__", Vec::new(), at) {
            return text?.as_str().map(Into::into).ok_or(Why::Host);
        }
        let object = self.object(value);
        let is_plain = self.variant(value).is_none();
        let mut listed =
            |items: &[Value]| Ok(items.iter().map(|item| self.repr(item, at)).collect::<Eval<Vec<_>>>()?.join(", "));
        Ok(match (value, object) {
            (Value::None, _) => "None".into(),
            (Value::Bool(truth), _) => if *truth { "True" } else { "False" }.into(),
            (Value::Float(number), _) => float_text(*number),
            (Value::Str(text), _) => quoted(text).ok_or(Why::Unmodelled)?,
            (Value::Tuple(items), _) if items.len() == 1 => format!("({},)", listed(items)?),
            (Value::Tuple(items), _) => format!("({})", listed(items)?),
            (Value::List(items), _) => format!("[{}]", listed(items)?),
            (_, Some(Object::List(items))) => format!("[{}]", listed(&items)?),
            (_, Some(Object::Dict(entries))) if is_plain => {
                let entry =
                    |(key, value): &(Value, Value)| Ok(format!("{}: {}", self.repr(key, at)?, self.repr(value, at)?));
                format!("{{{}}}", entries.values().map(entry).collect::<Eval<Vec<_>>>()?.join(", "))
            }
            _ => as_integer(value).ok_or(no_answer(&[value]))?.to_string(),
        })
    }

    /// Python's `format`.
    pub(super) fn format(&mut self, value: &Value, spec: &str, at: Place) -> Eval<String> {
        if let Some(text) = self.call_special(value, "__format__", vec![Value::Str(spec.into())], at) {
            return text?.as_str().map(Into::into).ok_or(Why::Host);
        }
        let plain = self.text_of(value, at)?;
        if spec.is_empty() { Ok(plain) } else { formatted(value, &plain, spec).ok_or(Why::Unmodelled) }
    }

    /// Fills the fields of an f-string or of `str.format`. `unescape` reads the text between them.
    pub fn fill_fields(
        &mut self,
        mut rest: &str,
        unescape: &dyn Fn(&str) -> Option<String>,
        fields: Fields<'_, 'a>,
        at: Place,
    ) -> Eval<String> {
        let mut text = Ok(String::new());
        while !rest.is_empty() {
            let (plain, marked) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
            let (filled, after) = match marked.split_at_checked(2) {
                _ if marked.is_empty() => (Ok(String::new()), ""),
                Some((doubled @ ("{{" | "}}"), after)) => (Ok(doubled[..1].into()), after),
                _ if marked.starts_with('}') => return Err(Why::Unmodelled),
                _ => {
                    let end = 1 + find_outside(&marked[1..], |_, letter| letter == '}').ok_or(Why::Unmodelled)?;
                    (self.fill_field(&marked[1..end], fields, at), &marked[end + 1..])
                }
            };
            // The later fields are evaluated even if this one is unknown, since they may have effects.
            text = text.and_then(|text: String| Ok(text + &unescape(plain).ok_or(Why::Unmodelled)? + &filled?));
            rest = after;
        }
        let text = text?;
        self.spend(text.len())?;
        Ok(text)
    }

    /// `code=!conversion:spec`, of which only the code is needed.
    fn fill_field(&mut self, field: &str, fields: Fields<'_, 'a>, at: Place) -> Eval<String> {
        let ends_code = |offset: usize, letter| letter == ':' || letter == '!' && !field[offset..].starts_with("!=");
        let (written, rest) = field.split_at(find_outside(field, ends_code).unwrap_or(field.len()));
        let (conversion, spec) = rest.split_once(':').unwrap_or((rest, ""));
        let echoed = written.trim_end().strip_suffix('=');
        let mut value = fields(self, echoed.unwrap_or(written).trim())?;
        let spec = self.fill_fields(spec, &|plain| Some(plain.into()), fields, at)?;
        if conversion == "!r" || echoed.is_some() && rest.is_empty() {
            value = Value::Str(self.repr(&value, at)?.into());
        } else if conversion == "!a" {
            return Err(Why::Unmodelled);
        } else if !conversion.is_empty() {
            value = Value::Str(self.text_of(&value, at)?.into());
        }
        Ok(format!("{}{}", echoed.map_or("", |_| written), self.format(&value, &spec, at)?))
    }

    pub(super) fn format_with_braces(&mut self, template: &str, args: &Args) -> Eval<Value> {
        let mut automatic = 0..;
        let mut field = |_: &mut Self, name: &str| {
            let position = if name.is_empty() { automatic.next() } else { name.parse().ok() };
            let found =
                position.map_or(args.keyword(name), |position| args.positional().get(position).map(|arg| &arg.value));
            found.cloned().ok_or(Why::Unmodelled)
        };
        self.fill_fields(template, &|plain| Some(plain.into()), &mut field, args.call)
            .map(|text| Value::Str(text.into()))
    }

    pub(super) fn format_with_percent(&mut self, template: &str, values: &Value, at: Place) -> Eval<Value> {
        let mut values =
            if let Value::Tuple(items) = values { &items[..] } else { std::slice::from_ref(values) }.iter();
        let mut text = String::new();
        let mut rest = template;
        while let Some((plain, field)) = rest.split_once('%') {
            let end = field.find(|letter: char| !letter.is_ascii_digit() && letter != '.').ok_or(Why::Unmodelled)?;
            let (sizes, kind) = (&field[..end], field.get(end..=end).ok_or(Why::Unmodelled)?);
            text += plain;
            rest = &field[end + 1..];
            if kind == "%" {
                text.push('%');
                continue;
            }
            let value = values.next().ok_or(Why::Unmodelled)?;
            text += &match kind {
                "s" if sizes.is_empty() => self.text_of(value, at)?,
                "r" if sizes.is_empty() => self.repr(value, at)?,
                "d" | "x" | "X" | "f" | "e" => self.format(value, &format!("{sizes}{kind}"), at)?,
                _ => return Err(Why::Unmodelled),
            };
        }
        self.spend(text.len())?;
        if values.next().is_some() { Err(Why::Unmodelled) } else { Ok(Value::Str((text + rest).into())) }
    }
}
