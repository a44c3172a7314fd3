//! Element types.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Int,
    UInt,
    Float,
    BFloat,
    /// An 8, 6 or 4 bit float, by its position in [`NARROW_FLOATS`].
    Narrow(u8),
    Bool,
    Handle,
    Void,
    /// A Python integer held symbolic. Like a literal, it takes the width of what it meets.
    HostInt,
    /// The analyzer cannot tell. Unlike a dynamic type, it never takes part in an error.
    Unknown,
}

const NARROW_FLOATS: [&str; 14] = [
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
    "e4m3_float8",
    "e5m2_float8",
    "float8",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DType {
    pub class: Class,
    pub bits: u8,
    /// Negative for a multiple of the hardware's vector scale.
    pub lanes: i16,
}

impl DType {
    pub const BOOL: DType = DType::new(Class::Bool, 8);
    pub const INT32: DType = DType::new(Class::Int, 32);
    pub const INT64: DType = DType::new(Class::Int, 64);
    pub const FLOAT16: DType = DType::new(Class::Float, 16);
    pub const FLOAT32: DType = DType::new(Class::Float, 32);
    pub const FLOAT64: DType = DType::new(Class::Float, 64);
    pub const HANDLE: DType = DType::new(Class::Handle, 64);
    pub const VOID: DType = DType::new(Class::Void, 0);
    pub const HOST_INT: DType = DType::new(Class::HostInt, 32);
    pub const UNKNOWN: DType = DType::new(Class::Unknown, 0);

    pub const fn new(class: Class, bits: u8) -> DType {
        DType { class, bits, lanes: 1 }
    }

    /// Reads a name such as `float16`, `int8x4` or `float32xvscalex4`.
    pub fn parse(name: &str) -> Option<DType> {
        match name {
            "float32" => return Some(DType::FLOAT32),
            "float16" => return Some(DType::FLOAT16),
            "int64" => return Some(DType::INT64),
            "int32" => return Some(DType::INT32),
            _ => {}
        }
        let (element, lanes) = match name.split_once('x') {
            None => (name, 1),
            Some((element, lanes)) => match lanes.strip_prefix("vscalex") {
                Some(factor) => (element, factor.parse::<i16>().ok()?.checked_neg()?),
                None => (element, lanes.parse().ok()?),
            },
        };
        Some(DType::parse_element(element)?.with_lanes(lanes))
    }

    fn parse_element(name: &str) -> Option<DType> {
        if let Some(index) = NARROW_FLOATS.iter().position(|known| *known == name) {
            let bits = if name.starts_with('f') { name.as_bytes()[5] - b'0' } else { 8 };
            return Some(DType::new(Class::Narrow(index as u8), bits));
        }
        let (word, bits) = name.split_at(name.find(|letter: char| letter.is_ascii_digit()).unwrap_or(name.len()));
        let (class, usual_bits) = match word {
            "int" => (Class::Int, 32),
            "uint" => (Class::UInt, 32),
            "float" => (Class::Float, 32),
            "bfloat" => (Class::BFloat, 16),
            "bool" => (Class::Bool, 8),
            "handle" => (Class::Handle, 64),
            "void" | "" if bits.is_empty() => (Class::Void, 0),
            _ => return None,
        };
        Some(DType::new(class, if bits.is_empty() { usual_bits } else { bits.parse().ok().filter(|bits| *bits > 0)? }))
    }

    pub fn with_lanes(self, lanes: i16) -> DType {
        if self.is_unknown() { self } else { DType { lanes, ..self } }
    }

    pub fn element(self) -> DType {
        self.with_lanes(1)
    }

    pub fn is_scalar(self) -> bool {
        self.lanes == 1
    }

    pub fn is_unknown(self) -> bool {
        self.class == Class::Unknown
    }

    pub fn is_bool(self) -> bool {
        self.class == Class::Bool
    }

    /// Signed or unsigned, but not `bool`.
    pub fn is_integer(self) -> bool {
        matches!(self.class, Class::Int | Class::UInt | Class::HostInt)
    }

    /// Any floating-point format.
    pub fn is_float(self) -> bool {
        matches!(self.class, Class::Float | Class::BFloat | Class::Narrow(_))
    }

    /// The type that a Python value of this type has once it is IR.
    pub fn settled(self) -> DType {
        if self.class == Class::HostInt { DType::INT32 } else { self }
    }

    /// The type of a variable that counts up to a value of this type.
    pub fn as_counter(self) -> DType {
        if self.is_unknown() { DType::INT32 } else { self.settled() }
    }

    /// Whether the two could be the same type.
    pub fn may_equal(self, other: DType) -> bool {
        self.settled() == other.settled() || self.is_unknown() || other.is_unknown()
    }

    /// Bytes that one element takes in memory.
    pub fn bytes(self) -> usize {
        (usize::from(self.bits) * usize::from(self.lanes.unsigned_abs())).div_ceil(8)
    }

    /// Reduces an integer to this type's range, as hardware does. `uint64` keeps its bit pattern.
    pub fn wrap(self, value: i64) -> i64 {
        let unused = 64u32.saturating_sub(self.bits.into()).min(63);
        match self.class {
            Class::Bool => i64::from(value != 0),
            Class::Int => (value << unused) >> unused,
            Class::UInt => (((value as u64) << unused) >> unused) as i64,
            _ => value,
        }
    }

    /// The distance from 1 to the next value of a float type of 16 bits or more.
    pub fn epsilon(self) -> f64 {
        match (self.class, self.bits) {
            (Class::BFloat, _) => half::bf16::EPSILON.into(),
            (_, 16) => half::f16::EPSILON.into(),
            (_, 32) => f32::EPSILON.into(),
            _ => f64::EPSILON,
        }
    }

    /// Rounds to the nearest value of this float type. The narrow formats are left as they are.
    pub fn round(self, value: f64) -> f64 {
        match (self.class, self.bits) {
            (Class::Float, 32) => f64::from(value as f32),
            (Class::Float, 16) => half::f16::from_f64(value).to_f64(),
            (Class::BFloat, _) => half::bf16::from_f64(value).to_f64(),
            _ => value,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.class {
            Class::Int | Class::HostInt => write!(out, "int{}", self.bits),
            Class::UInt => write!(out, "uint{}", self.bits),
            Class::Float => write!(out, "float{}", self.bits),
            Class::BFloat => write!(out, "bfloat{}", self.bits),
            Class::Narrow(index) => out.write_str(NARROW_FLOATS[usize::from(index)]),
            Class::Bool => out.write_str("bool"),
            Class::Handle => out.write_str("handle"),
            Class::Void => out.write_str("void"),
            Class::Unknown => out.write_str("?"),
        }?;
        match self.lanes {
            1 => Ok(()),
            lanes if lanes < 0 => write!(out, "xvscalex{}", lanes.unsigned_abs()),
            lanes => write!(out, "x{lanes}"),
        }
    }
}
