//! A call of a pass or a schedule primitive, with its arguments evaluated.

use smol_str::SmolStr;

use super::Attr;

/// A value that passes between a script and its driver.
#[derive(Clone, Debug)]
pub enum Datum {
    Attr(Attr),
    /// Something that the driver handed out.
    Handle(usize),
    List(Vec<Datum>),
}

impl Datum {
    pub const NONE: Datum = Datum::Attr(Attr::None);

    /// Its items if it is a list, or else itself.
    pub fn items(&self) -> &[Datum] {
        if let Datum::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    pub fn as_list(&self) -> Option<&[Datum]> {
        if let Datum::List(items) = self { Some(items) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Datum::Attr(value) = self { value.as_int() } else { None }
    }

    pub fn as_text(&self) -> Option<&SmolStr> {
        if let Datum::Attr(Attr::Str(text)) = self { Some(text) } else { None }
    }

    /// The same value as an attribute, unless it holds a handle.
    pub fn to_attr(&self) -> Option<Attr> {
        match self {
            Datum::Attr(value) => Some(value.clone()),
            Datum::Handle(_) => None,
            Datum::List(items) => items.iter().map(Datum::to_attr).collect::<Option<_>>().map(Attr::List),
        }
    }

    pub fn map_handles(&self, change: &mut impl FnMut(usize) -> Datum) -> Datum {
        match self {
            Datum::Attr(_) => self.clone(),
            Datum::Handle(handle) => change(*handle),
            Datum::List(items) => Datum::List(items.iter().map(|item| item.map_handles(change)).collect()),
        }
    }
}

impl From<i64> for Datum {
    fn from(value: i64) -> Datum {
        Datum::Attr(Attr::Int(value))
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Datum {
        Datum::Attr(Attr::Str(text.into()))
    }
}

/// A call with its arguments evaluated.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub name: SmolStr,
    pub positional: Vec<Datum>,
    pub keywords: Vec<(SmolStr, Datum)>,
}

impl Invocation {
    /// Matches the arguments to parameters; one that is left out or `None` is absent.
    pub fn bind<const N: usize>(&self, names: [&str; N]) -> Result<[Option<&Datum>; N], String> {
        if self.positional.len() > N {
            return Err(format!("`{}` takes at most {}", self.name, crate::text::counted(N, "argument", "arguments")));
        }
        let mut slots: [Option<&Datum>; N] = std::array::from_fn(|index| self.positional.get(index));
        for (keyword, value) in &self.keywords {
            let index = names
                .iter()
                .position(|name| name == keyword)
                .ok_or_else(|| format!("`{}` has no parameter `{keyword}`", self.name))?;
            if slots[index].replace(value).is_some() {
                return Err(format!("`{}` is given `{keyword}` twice", self.name));
            }
        }
        Ok(slots.map(|slot| slot.filter(|value| !matches!(value, Datum::Attr(Attr::None)))))
    }
}
