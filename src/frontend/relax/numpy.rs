//! The simple NumPy constructors that constants are made with.
//!
//! An array is held as a dotted path that spells out its contents. The rest of the evaluator takes a path for an
//! unknown Python object, which is right, and a method call on it comes back here.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::constant::converted;
use crate::frontend::args::{Arg, Args, given};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::value::{Eval, Value};
use crate::ir::{DType, Why};
use crate::tensor::{Scalar, Tensor, element_count};

const ARRAY: &str = "numpy.ndarray.of ";

/// Host code runs again on each keystroke, so larger arrays stay unknown.
const MAX_ELEMENTS: usize = 1 << 14;

fn encode(array: &Tensor) -> Value {
    let words = array.shape.iter().map(|size| *size as u64).chain(array.elements().map(Scalar::to_word));
    let payload = BASE64_STANDARD.encode(words.flat_map(u64::to_le_bytes).collect::<Vec<_>>());
    Value::Path(format!("{ARRAY}{} {} {payload}", array.dtype, array.shape.len()).into())
}

pub fn decode(path: &str) -> Option<Tensor> {
    let mut parts = path.strip_prefix(ARRAY)?.split(' ');
    let (dtype, rank) = (DType::parse(parts.next()?)?, parts.next()?.parse().ok()?);
    let bytes = BASE64_STANDARD.decode(parts.next()?).ok()?;
    let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let (shape, words) = words.split_at_checked(rank)?;
    Some(Tensor::from_words(dtype, shape.iter().map(|size| *size as usize).collect(), words.iter().copied()))
}

fn generate(dtype: DType, shape: Vec<usize>, element: impl Fn(usize) -> Scalar) -> Eval<Tensor> {
    let count = Some(element_count(&shape)).filter(|count| *count <= MAX_ELEMENTS).ok_or(Why::Budget)?;
    Ok(Tensor::new(dtype, shape, (0..count).map(element)))
}

fn sizes(args: &[Arg]) -> Eval<Vec<usize>> {
    let size = |size: Arg| size.value.as_int().and_then(|size| usize::try_from(size).ok()).ok_or(Why::Host);
    args.iter().flat_map(Arg::spread).map(size).collect()
}

impl Lowerer<'_> {
    /// A call to `numpy.name`, or to a method of an array. NumPy's mistakes are not ours to report.
    pub(super) fn numpy_call(&mut self, path: &str, args: &Args) -> Eval<Value> {
        // An array that host code gives a name may be changed in place later, so it is followed only into a constant.
        let is_in_constant = || (0..args.call.span.first).any(|token| args.call.source.token(token) == "const");
        if self.mode == Mode::Tir || self.mode == Mode::Host && !is_in_constant() {
            return Err(Why::Host);
        }
        let array = self.maybe(true, |lowerer| {
            let (array, dtype) = lowerer.construct(path, args)?;
            let dtype = given(dtype).map_or(Ok(array.dtype), |dtype| lowerer.element_type(dtype))?;
            converted(array, dtype)
        })?;
        self.spend(array.count())?;
        if array.count() > MAX_ELEMENTS { Err(Why::Budget) } else { Ok(encode(&array)) }
    }

    /// The array, and the dtype that it is to be converted to.
    fn construct<'a, 's>(&mut self, path: &str, args: &'a Args<'s>) -> Eval<(Tensor, Option<&'a Arg<'s>>)> {
        let (owner, name) = path.rsplit_once('.').ok_or(Why::Host)?;
        match (owner, name) {
            ("numpy", "array" | "asarray") => {
                let ([object], [dtype]) = self.bind_args(args, ["object"], ["dtype"])?;
                Ok((self.array(&object.value)?, dtype))
            }
            ("numpy", "zeros" | "ones") => {
                let ([shape], [dtype]) = self.bind_args(args, ["shape"], ["dtype"])?;
                Ok((
                    generate(DType::FLOAT64, sizes(std::slice::from_ref(shape))?, |_| {
                        Scalar::Int((name == "ones").into())
                    })?,
                    dtype,
                ))
            }
            ("numpy", "full") => {
                let ([shape, value], [dtype]) = self.bind_args(args, ["shape", "fill_value"], ["dtype"])?;
                let value = self.array(&value.value)?;
                let element = value.elements().next().filter(|_| value.shape.is_empty()).ok_or(Why::Host)?;
                Ok((generate(value.dtype, sizes(std::slice::from_ref(shape))?, |_| element)?, dtype))
            }
            ("numpy", "arange") => {
                let ([first], [stop, None, dtype]) = self.bind_args(args, ["start"], ["stop", "step", "dtype"])? else {
                    return Err(Why::Host);
                };
                let (start, stop) = match given(stop) {
                    Some(stop) => (self.int(first)?, self.int(stop)?),
                    None => (0, self.int(first)?),
                };
                let count = usize::try_from(stop.saturating_sub(start)).unwrap_or(0);
                Ok((generate(DType::INT64, vec![count], |index| Scalar::Int(start + index as i64))?, dtype))
            }
            (_, "astype") => Ok((decode(owner).ok_or(Why::Host)?, Some(self.one(args, "dtype")?))),
            (_, "reshape") => {
                let (array, shape) = (decode(owner).ok_or(Why::Host)?, sizes(self.variadic(args, "*shape")?)?);
                (element_count(&shape) == array.count()).then_some((Tensor { shape, ..array }, None)).ok_or(Why::Host)
            }
            _ => Err(Why::Host),
        }
    }
}
