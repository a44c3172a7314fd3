//! Pairs the arrays in the user's files with the inputs of a function.

use std::path::Path;

use super::{Failure, files, numpy};
use crate::interp::InputType;
use crate::ir::{Class, DType};
use crate::tensor::Tensor;
use crate::text::counted;

pub enum Key {
    Position(usize),
    Name(String),
}

/// One entry for each input. Only where some array is given by name may an entry be missing.
pub fn read(
    arguments: &[String],
    function: &str,
    inputs: &[InputType],
    mut limit: usize,
) -> Result<Vec<Option<Tensor>>, Failure> {
    let mut arrays = Vec::new();
    for argument in arguments {
        let positions = arrays.iter().filter(|(key, _)| matches!(key, Key::Position(_))).count();
        let found = read_one(argument, positions, limit)?;
        limit -= found.iter().map(|(_, tensor)| tensor.count()).sum::<usize>();
        arrays.extend(found);
    }
    pair(arrays, function, inputs).map_err(Failure::Unable)
}

/// `IN.npz`, `IN.npy` or `NAME=IN.npy`. So many positions are taken by the files before it.
pub fn read_one(argument: &str, taken: usize, limit: usize) -> Result<Vec<(Key, Tensor)>, Failure> {
    let named = argument.split_once('=').filter(|_| !Path::new(argument).exists());
    let path = Path::new(named.map_or(argument, |(_, path)| path));
    let unable = |error| files::unable(path, error);
    if named.is_some() || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        let key = named.map_or(Key::Position(taken), |(name, _)| Key::Name(name.into()));
        return Ok(vec![(key, numpy::read_file(path, limit).map_err(unable)?)]);
    }
    let key = |name: String| match name.strip_prefix("arr_").and_then(|number| number.parse::<usize>().ok()) {
        Some(position) => Key::Position(position.saturating_add(taken)),
        None => Key::Name(name),
    };
    Ok(numpy::read(path, limit).map_err(unable)?.into_iter().map(|(name, tensor)| (key(name), tensor)).collect())
}

fn pair(arrays: Vec<(Key, Tensor)>, function: &str, inputs: &[InputType]) -> Result<Vec<Option<Tensor>>, String> {
    let has_names = arrays.iter().any(|(key, _)| matches!(key, Key::Name(_)));
    if !has_names && arrays.len() != inputs.len() {
        return Err(format!(
            "`{function}` takes {}, but is given {}",
            counted(inputs.len(), "input", "inputs"),
            arrays.len()
        ));
    }
    let mut paired: Vec<Option<Tensor>> = vec![None; inputs.len()];
    let mut unknown = None;
    for (key, tensor) in arrays {
        let position = match key {
            Key::Position(position) if position < inputs.len() => position,
            Key::Position(position) => return Err(format!("`{function}` has no input at position {position}")),
            Key::Name(name) => match inputs.iter().position(|input| input.name == name) {
                Some(position) => position,
                None => {
                    unknown.get_or_insert(name);
                    continue;
                }
            },
        };
        if paired[position].replace(as_declared(tensor, &inputs[position])).is_some() {
            return Err(format!("`{}` is given twice", inputs[position].name));
        }
    }
    // A file may hold more than the function takes, but a spare array beside a missing one is a misspelling.
    match (unknown, missing(&paired, inputs)) {
        (Some(name), Some(missing)) => Err(format!("no input is called `{name}`, and nothing is given for {missing}")),
        _ => Ok(paired),
    }
}

/// The names of the inputs that are not given, if there are any.
pub fn missing(given: &[Option<Tensor>], inputs: &[InputType]) -> Option<String> {
    let absent = inputs.iter().zip(given).filter(|(_, given)| given.is_none());
    let names: Vec<String> = absent.map(|(input, _)| format!("`{}`", input.name)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// NumPy has no bfloat16, so float32 stands in for it.
fn as_declared(tensor: Tensor, input: &InputType) -> Tensor {
    match input.ty.as_tensor().and_then(|declared| declared.dtype) {
        Some(dtype) if dtype.class == Class::BFloat && tensor.dtype == DType::FLOAT32 => tensor.cast(dtype),
        _ => tensor,
    }
}
