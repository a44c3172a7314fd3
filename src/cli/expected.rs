//! `tvmscript run --expect`

use super::inputs::{Key, read_one};
use super::{Failure, Outcome, numpy, output};
use crate::interp::{self, Tolerance, Version};
use crate::ir::Definition;
use crate::tensor::Tensor;

/// Compares those of the results that a file has arrays for.
pub fn compare(file: &str, results: Vec<Tensor>, version: Version, tolerance: Tolerance, limit: usize) -> Outcome {
    let arrays = read_one(file, 0, limit)?;
    let positions = positions(&arrays, results.len(), version.function).map_err(Failure::Unable)?;
    let names = version.result_names();
    for ((_, mut expected), position) in arrays.into_iter().zip(positions) {
        let result = std::slice::from_ref(&results[position]);
        if expected.dtype == numpy::written_as(result[0].dtype) {
            expected = expected.cast(result[0].dtype);
        }
        let name = names.get(position).cloned().unwrap_or_else(|| format!("result {position}"));
        if let Some(found) = interp::difference(result, &[expected], tolerance) {
            return Err(Failure::No(found.describe(["this run", "the file"], &[name])));
        }
        if result[0].count() > 0 && result[0].elements().all(|element| element.as_float().is_nan()) {
            return Err(Failure::Unable(format!("cannot tell whether the results are equal: all of {name} is NaN")));
        }
    }
    output("equal results\n")
}

/// Which result each array is for.
fn positions(arrays: &[(Key, Tensor)], results: usize, function: &Definition) -> Result<Vec<usize>, String> {
    let position = |(number, (key, _)): (usize, &(Key, Tensor))| match (key, function) {
        (Key::Name(name), Definition::Prim(kernel)) => {
            let found = kernel.buffers().position(|buffer| buffer.name == name);
            found.ok_or_else(|| format!("`{}` has no buffer `{name}`", kernel.name))
        }
        // A kernel's output comes last.
        (_, Definition::Prim(_)) if arrays.len() == 1 && results > 0 => Ok(results - 1),
        _ if arrays.len() != results => {
            Err(format!("there are {results} results, but the file holds {}", arrays.len()))
        }
        (Key::Position(position), _) if *position < results => Ok(*position),
        (Key::Position(position), _) => Err(format!("there is no result {position}")),
        (Key::Name(_), _) => Ok(number),
    };
    match arrays {
        [] => Err("the file holds no array".into()),
        _ => arrays.iter().enumerate().map(position).collect(),
    }
}
