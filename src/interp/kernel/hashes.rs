//! Two functions that no user's program can name, by which a kernel is run on hashes of expressions.

use super::operation::Operation;
use crate::ir::DType;

/// Takes a salt and two hashes.
pub const ORDERED_HASH: &str = "ordered hash";
/// Likewise, but for each salt it commutes and associates.
pub const COMMUTATIVE_HASH: &str = "commutative hash";

/// An odd number, and its inverse modulo 2^64.
const MULTIPLIER: u64 = 0xd6e8_feb8_6659_fd93;
const INVERSE: u64 = 0xcfee_444d_8b59_a89b;

const LARGEST_PRIME: u128 = (1 << 64) - 59;

/// Multiplying by the inverse undoes it, since folding the high half onto the low undoes itself.
fn scramble(word: u64, multiplier: u64) -> u64 {
    let fold = |word: u64| word ^ word >> 32;
    fold(fold(fold(word).wrapping_mul(multiplier)).wrapping_mul(multiplier))
}

pub fn operation(name: &str) -> Option<Operation> {
    let mix = |word| scramble(word, MULTIPLIER);
    match name {
        ORDERED_HASH => Some(Operation::total(DType::INT64, move |salt, x, y| mix(mix(mix(salt) ^ x).wrapping_add(y)))),
        // An addition, seen through a permutation that the salt chooses. Modulo 2^64, each `x + x` would lose a bit.
        COMMUTATIVE_HASH => Some(Operation::total(DType::INT64, move |salt, x, y| {
            let sum = (u128::from(mix(x ^ salt)) + u128::from(mix(y ^ salt))) % LARGEST_PRIME;
            scramble(sum as u64, INVERSE) ^ salt
        })),
        _ => None,
    }
}
