//! The things that names stand for: variables and buffers, which compare by identity.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Attr, DType, Dims, Origin, PrimExpr, Type};

/// How a variable got its name, which decides whether a printer may change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    /// The author wrote it.
    Written,
    /// The author declared it outside the body, as a `TypeVar` or type parameter.
    Generic,
    /// A transformation or a macro made it; the name is a hint.
    Generated,
    /// It holds a nested Relax expression, and has no name in the text.
    Temporary,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VarData {
    pub name: SmolStr,
    pub ty: Type,
    pub naming: Naming,
}

/// A scalar, a handle or a Relax value.
#[derive(Clone, Debug)]
pub struct Var(Arc<VarData>);

impl Var {
    pub fn new(name: impl Into<SmolStr>, ty: Type, naming: Naming) -> Var {
        Var(Arc::new(VarData { name: name.into(), ty, naming }))
    }

    pub fn generated(name: impl Into<SmolStr>, dtype: DType) -> Var {
        Var::new(name, Type::Prim(dtype), Naming::Generated)
    }

    /// Another variable of the same name.
    pub fn retyped(&self, ty: Type) -> Var {
        Var::new(self.name.clone(), ty, self.naming)
    }

    pub fn dtype(&self) -> DType {
        match self.ty {
            Type::Prim(dtype) => dtype,
            Type::Pointer(_) => DType::HANDLE,
            _ => DType::UNKNOWN,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BufferData {
    pub name: SmolStr,
    pub naming: Naming,
    pub dtype: DType,
    /// Absent if it comes from Python code that the analyzer cannot follow.
    pub shape: Option<Dims>,
    pub strides: Vec<PrimExpr>,
    /// Absent for zero, or, beside an `offset_factor`, for whatever offset the buffer is bound with.
    pub elem_offset: Option<PrimExpr>,
    /// The memory that it views, unless it has its own.
    pub data: Option<PrimExpr>,
    pub scope: SmolStr,
    pub align: Option<i64>,
    pub offset_factor: Option<i64>,
    /// Keyword arguments that are carried along unread, such as a layout. Also the text of a `shape`, `dtype`,
    /// `scope` or whole `annotation` whose value is unknown.
    pub extras: Vec<(SmolStr, Attr)>,
    /// A mutable local variable, written `x` and not `x[0]`.
    pub is_scalar: bool,
    #[serde(skip)]
    pub origin: Origin,
}

impl BufferData {
    pub fn new(name: impl Into<SmolStr>, shape: Option<Dims>, dtype: DType) -> BufferData {
        BufferData {
            name: name.into(),
            naming: Naming::Generated,
            dtype,
            shape,
            strides: Vec::new(),
            elem_offset: None,
            data: None,
            scope: SmolStr::new_static("global"),
            align: None,
            offset_factor: None,
            extras: Vec::new(),
            is_scalar: false,
            origin: Origin::none(),
        }
    }

    /// Its shape, or no dimensions if that is unknown.
    pub fn dims(&self) -> &[PrimExpr] {
        self.shape.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Buffer(Arc<BufferData>);

impl From<BufferData> for Buffer {
    fn from(data: BufferData) -> Buffer {
        Buffer(Arc::new(data))
    }
}

macro_rules! by_identity {
    ($($handle:ident $data:ident)*) => {$(
        impl Deref for $handle {
            type Target = $data;
            fn deref(&self) -> &$data {
                &self.0
            }
        }

        impl PartialEq for $handle {
            fn eq(&self, other: &$handle) -> bool {
                Arc::ptr_eq(&self.0, &other.0)
            }
        }

        impl Eq for $handle {}

        impl Hash for $handle {
            fn hash<H: Hasher>(&self, state: &mut H) {
                Arc::as_ptr(&self.0).hash(state);
            }
        }
    )*};
}

by_identity!(Var VarData Buffer BufferData);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symbol {
    Var(Var),
    Buffer(Buffer),
    /// A function of the module.
    Global(SmolStr),
}

impl Symbol {
    pub fn name(&self) -> &SmolStr {
        match self {
            Symbol::Var(var) => &var.name,
            Symbol::Buffer(buffer) => &buffer.name,
            Symbol::Global(name) => name,
        }
    }
}

/// Python that the analyzer cannot follow. It may do anything with what it mentions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opaque {
    pub text: SmolStr,
    pub uses: Vec<Symbol>,
}
