//! The values of the operators that sort, or whose shapes depend on their data. No loop program gives these.

use std::cmp::Ordering;

use super::kernel::UNCOVERED;
use super::{Site, Typed};
use crate::ir::{Class, DType};
use crate::tensor::{Scalar, Tensor};

/// A NaN is larger than any number.
fn order(dtype: DType, left: u64, right: u64) -> Ordering {
    let (a, b) = (f64::from_bits(left), f64::from_bits(right));
    match dtype.class {
        _ if dtype.is_float() => a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
        Class::UInt => left.cmp(&right),
        _ => (left as i64).cmp(&(right as i64)),
    }
}

/// The numbers of elements before an axis, along it, and after it.
fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

fn resized(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// The first `count` values along the call's axis after a stable sort, and their indices.
fn ranked(site: Site, operands: &[Tensor], is_descending: bool, count: usize) -> Typed<[Tensor; 2]> {
    let data = operands.first().ok_or(UNCOVERED)?;
    let axis = site.axis(site.int("axis")?, data.shape.len())?;
    let (before, size, after) = around(&data.shape, axis);
    let count = count.min(size);
    let (mut values, mut indices) = (vec![0; before * count * after], vec![0; before * count * after]);
    for (outer, inner) in (0..before).flat_map(|outer| (0..after).map(move |inner| (outer, inner))) {
        let word = |index: usize| data.element((outer * size + index) * after + inner).to_word();
        let mut line: Vec<usize> = (0..size).collect();
        line.sort_by(|&a, &b| {
            if is_descending { order(data.dtype, word(b), word(a)) } else { order(data.dtype, word(a), word(b)) }
        });
        for (place, index) in line.into_iter().take(count).enumerate() {
            let position = (outer * count + place) * after + inner;
            (values[position], indices[position]) = (word(index), index as i64);
        }
    }
    let (shape, dtype) = (resized(&data.shape, axis, count), site.dtype("dtype")?.unwrap_or(data.dtype));
    Ok([
        Tensor::from_words(data.dtype, shape.clone(), values),
        Tensor::new(dtype, shape, indices.into_iter().map(Scalar::Int)),
    ])
}

pub fn sort(site: Site, operands: &[Tensor]) -> Typed<Vec<Tensor>> {
    ranked(site, operands, site.flag("descending")?, usize::MAX).map(|[values, _]| vec![values])
}

pub fn argsort(site: Site, operands: &[Tensor]) -> Typed<Vec<Tensor>> {
    ranked(site, operands, site.flag("descending")?, usize::MAX).map(|[_, indices]| vec![indices])
}

pub fn topk(site: Site, operands: &[Tensor]) -> Typed<Vec<Tensor>> {
    let count = usize::try_from(site.int("k")?).ok().filter(|count| *count > 0).unwrap_or(usize::MAX);
    let [values, indices] = ranked(site, operands, site.flag("largest")?, count)?;
    Ok(match site.text("ret_type")? {
        "values" => vec![values],
        "indices" => vec![indices],
        _ => vec![values, indices],
    })
}

pub fn unique(site: Site, operands: &[Tensor]) -> Typed<Vec<Tensor>> {
    let data = operands.first().ok_or(UNCOVERED)?;
    let number = |index: usize| site.scalar(index)?.as_int().ok_or(UNCOVERED);
    let (shape, axis) = match site.0.args.len() {
        6.. => (data.shape.clone(), site.axis(number(5)?, data.shape.len())?),
        _ => (vec![data.count()], 0),
    };
    let (before, size, after) = around(&shape, axis);
    let words: Vec<u64> = data.elements().map(Scalar::to_word).collect();
    let row = |outer: usize, index: usize| &words[(outer * size + index) * after..][..after];
    let slice = |index: usize| (0..before).flat_map(move |outer| row(outer, index));
    let compare = |a: &usize, b: &usize| {
        slice(*a)
            .zip(slice(*b))
            .map(|(a, b)| order(data.dtype, *a, *b))
            .find(|found| found.is_ne())
            .unwrap_or(Ordering::Equal)
    };
    let mut sorted: Vec<usize> = (0..size).collect();
    sorted.sort_by(compare);
    let mut groups: Vec<&[usize]> = sorted.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if number(1)? == 0 {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; size];
    groups.iter().enumerate().for_each(|(place, group)| group.iter().for_each(|index| inverse[*index] = place));
    let distinct = (0..before).flat_map(|outer| groups.iter().flat_map(move |group| row(outer, group[0])));
    let mut results = vec![Tensor::from_words(data.dtype, resized(&shape, axis, groups.len()), distinct.copied())];
    let [firsts, counts]: [Vec<usize>; 2] =
        [groups.iter().map(|group| group[0]).collect(), groups.iter().map(|group| group.len()).collect()];
    for (index, extra) in (2..).zip([firsts, inverse, counts]) {
        // As in NumPy 2, the inverse of a flattened tensor has that tensor's shape.
        let shape = if index == 3 && site.0.args.len() < 6 { data.shape.clone() } else { vec![extra.len()] };
        results.extend((number(index)? != 0).then(|| Tensor { shape, ..Tensor::of_sizes(&extra) }));
    }
    Ok(results)
}

pub fn nonzero(_: Site, operands: &[Tensor]) -> Typed<Vec<Tensor>> {
    let data = operands.first().ok_or(UNCOVERED)?;
    let set = data.elements().enumerate().filter(|(_, element)| element.to(DType::BOOL).as_int() != 0);
    let found: Vec<Vec<usize>> = set.map(|(position, _)| data.indices(position)).collect();
    let rank = data.shape.len().max(1);
    let words = (0..rank).flat_map(|axis| found.iter().map(move |at| at.get(axis).map_or(0, |index| *index as u64)));
    Ok(vec![Tensor::from_words(DType::INT64, vec![rank, found.len()], words)])
}
