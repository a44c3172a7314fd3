//! Bytes that several cores read and write at once. This is the engine's only unsafe code.

use std::cell::Cell;
use std::ops::Range;

pub struct Cells {
    /// It owns the allocation, and is not touched while `start` is in use.
    bytes: Vec<u8>,
    start: *mut u8,
}

// SAFETY: cores share cells only while they run different iterations of a loop whose iterations have been proved not to
// touch an element that another writes. See `kernel::compile::independence`.
unsafe impl Sync for Cells {}
// SAFETY: the pointer is into the vector, which moves with it.
unsafe impl Send for Cells {}

impl Cells {
    pub fn new(mut bytes: Vec<u8>) -> Cells {
        let start = bytes.as_mut_ptr();
        Cells { bytes, start }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The whole elements of `SIZE` bytes in a range of bytes.
    #[inline]
    pub fn elements<const SIZE: usize>(&self, bytes: Range<usize>) -> &[Cell<[u8; SIZE]>] {
        assert!(bytes.start <= bytes.end && bytes.end <= self.size());
        // SAFETY: the range lies in the allocation, any bytes are a valid array of bytes, and its alignment is 1. All
        // access is through `Cell`s, which may overlap.
        unsafe { std::slice::from_raw_parts(self.start.add(bytes.start).cast(), (bytes.end - bytes.start) / SIZE) }
    }
}
