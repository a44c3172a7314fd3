//! Reads NumPy's `.npy` files, and reads and writes its `.npz` archives.

use std::error::Error;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use npyz::{AutoSerialize, Endianness, NpyFile, Order, TypeChar, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::ir::{Class, DType};
use crate::tensor::{self, Tensor};

type Fallible<T> = Result<T, Box<dyn Error>>;

/// The arrays of an archive with their names, in its order. Reads at most `limit` elements in all.
pub fn read(path: &Path, limit: usize) -> Fallible<Vec<(String, Tensor)>> {
    read_archive(BufReader::new(std::fs::File::open(path)?), limit)
}

pub fn read_file(path: &Path, limit: usize) -> Fallible<Tensor> {
    read_array(std::fs::File::open(path)?, limit)
}

pub fn read_archive(file: impl Read + Seek, mut limit: usize) -> Fallible<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(file).map_err(|_| "this is not an archive that `numpy.savez` wrote")?;
    let count = archive.len();
    let read = |index: usize| {
        let entry = archive.by_index(index)?;
        let name = String::from_utf8_lossy(entry.name_raw()).trim_end_matches(".npy").to_string();
        let tensor = read_array(entry, limit).map_err(|error| format!("`{name}`: {error}"))?;
        limit -= tensor.count();
        Ok((name, tensor))
    };
    (0..count).map(read).collect()
}

/// The library allocates the length that a header claims, takes exponential time over nested brackets, and multiplies
/// sizes unchecked. `start` is the beginning of the file.
fn is_plain_header(start: &[u8]) -> Option<bool> {
    let (length, rest) = start.get(8..)?.split_at_checked(if start[6] == 1 { 2 } else { 4 })?;
    let header = rest.get(..length.iter().rev().fold(0, |length, byte| length << 8 | usize::from(*byte)))?;
    let numbers = str::from_utf8(header).ok()?.split_once("shape")?.1.split(|letter: char| !letter.is_ascii_digit());
    let mut sizes = numbers.filter(|digits| !digits.is_empty()).map(str::parse::<u64>);
    sizes.try_fold(1u64, |count, size| count.checked_mul(size.ok()?.max(1)))?;
    Some(header.iter().filter(|byte| b"{([".contains(byte)).count() <= 3)
}

pub fn read_array(mut entry: impl Read, limit: usize) -> Fallible<Tensor> {
    /// NumPy's own limit, with room for what comes before.
    const LONGEST_HEADER: u64 = 10_012;
    let mut start = Vec::new();
    entry.by_ref().take(LONGEST_HEADER).read_to_end(&mut start)?;
    if is_plain_header(&start) != Some(true) {
        return Err("it is damaged, or is no plain array of numbers".into());
    }
    let file = NpyFile::new(BufReader::new(start.chain(entry)))?;
    let unsupported = || format!("its dtype {} is not supported", file.dtype().descr());
    let npyz::DType::Plain(code) = file.dtype() else { return Err(unsupported().into()) };
    let class = match code.type_char() {
        TypeChar::Bool => Class::Bool,
        TypeChar::Int => Class::Int,
        TypeChar::Uint => Class::UInt,
        TypeChar::Float => Class::Float,
        _ => return Err(unsupported().into()),
    };
    let dtype = u8::try_from(code.size_field().saturating_mul(8)).ok().map(|bits| DType::new(class, bits));
    let dtype = dtype.filter(|dtype| tensor::is_supported(*dtype)).ok_or_else(unsupported)?;
    let shape: Vec<usize> = file.shape().iter().map(|size| *size as usize).collect();
    let count = tensor::element_count(&shape);
    if count > limit {
        return Err("it holds more elements than the budget allows".into());
    }
    let (strides, is_transposed) = (file.strides().to_vec(), file.order() == Order::Fortran);
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(count.saturating_mul(dtype.bytes())).map_err(|_| "it does not fit in memory")?;
    file.into_inner().take((count * dtype.bytes()) as u64).read_to_end(&mut bytes)?;
    if bytes.len() != count * dtype.bytes() {
        return Err("it is cut short".into());
    }
    if code.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    let tensor = Tensor { dtype, shape, bytes };
    if is_transposed {
        let stored = |position| {
            tensor.indices(position).iter().zip(&strides).map(|(index, stride)| index * *stride as usize).sum::<usize>()
        };
        return Ok(Tensor::new(
            dtype,
            tensor.shape.clone(),
            (0..count).map(|position| tensor.element(stored(position))),
        ));
    }
    Ok(tensor)
}

/// NumPy has no bfloat16.
pub fn written_as(dtype: DType) -> DType {
    if dtype.class == Class::BFloat { DType::FLOAT32 } else { dtype }
}

/// Replaces the file at once or not at all. The arrays are named `arr_0`, `arr_1` and so on.
pub fn write(path: &Path, tensors: &[Tensor]) -> Fallible<()> {
    let absolute = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let file = builder.tempfile_in(absolute.parent().unwrap_or(&absolute))?;
    let mut archive = ZipWriter::new(BufWriter::new(file.as_file()));
    for (index, tensor) in tensors.iter().enumerate() {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        archive.start_file(format!("arr_{index}.npy"), options)?;
        let widened = (written_as(tensor.dtype) != tensor.dtype).then(|| tensor.cast(written_as(tensor.dtype)));
        let tensor = widened.as_ref().unwrap_or(tensor);
        let out = &mut archive;
        match (tensor.dtype.class, tensor.dtype.bits) {
            (Class::Bool, _) => write_array(out, tensor, |[byte]| byte != 0),
            (Class::Float, 16) => write_array(out, tensor, half::f16::from_le_bytes),
            (Class::Float, 32) => write_array(out, tensor, f32::from_le_bytes),
            (Class::Float, _) => write_array(out, tensor, f64::from_le_bytes),
            (Class::UInt, 8) => write_array(out, tensor, u8::from_le_bytes),
            (Class::UInt, 16) => write_array(out, tensor, u16::from_le_bytes),
            (Class::UInt, 32) => write_array(out, tensor, u32::from_le_bytes),
            (Class::UInt, _) => write_array(out, tensor, u64::from_le_bytes),
            (_, 8) => write_array(out, tensor, i8::from_le_bytes),
            (_, 16) => write_array(out, tensor, i16::from_le_bytes),
            (_, 32) => write_array(out, tensor, i32::from_le_bytes),
            _ => write_array(out, tensor, i64::from_le_bytes),
        }?;
    }
    archive.finish()?.flush()?;
    file.persist(absolute)?;
    Ok(())
}

fn write_array<const SIZE: usize, T: AutoSerialize>(
    out: impl Write,
    tensor: &Tensor,
    element: impl Fn([u8; SIZE]) -> T,
) -> std::io::Result<()> {
    let shape: Vec<u64> = tensor.shape.iter().map(|size| *size as u64).collect();
    let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(BufWriter::new(out)).begin_nd()?;
    writer.extend(tensor.bytes.as_chunks().0.iter().copied().map(element))?;
    writer.finish()
}
