//! Combining items, with the widest vectors that this CPU has.
//!
//! Each operation gives the same bits in either order of its operands, on any CPU. So two ranks that swap
//! partial results end alike.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::collective::{Element, Reduction};

/// Combines the second into the first, which is as long. Neither need be aligned.
pub(crate) type Kernel = fn(&mut [u8], &[u8]);

/// How many 16-bit floats are widened at a time.
const BATCH: usize = 512;

#[inline(always)]
#[allow(unsafe_code)]
fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512(work: impl FnOnce()) {
            work();
        }
        #[target_feature(enable = "avx2")]
        fn avx2(work: impl FnOnce()) {
            work();
        }
        use std::is_x86_feature_detected as has;
        if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
            // SAFETY: the CPU has these.
            return unsafe { avx512(work) };
        } else if has!("avx2") {
            // SAFETY: the CPU has it.
            return unsafe { avx2(work) };
        }
    }
    work();
}

/// A type as it is kept in memory, and the one that it is computed in.
trait Stored {
    type Wide: Copy;
    fn combine(into: &mut [u8], from: &[u8], op: impl Fn(Self::Wide, Self::Wide) -> Self::Wide);
    fn change(items: &mut [u8], op: impl Fn(Self::Wide) -> Self::Wide);
}

macro_rules! stored {
    ($type:ty, $wide:ty, $widen:expr, $narrow:expr) => {
        impl Stored for $type {
            type Wide = $wide;

            #[inline(always)]
            fn combine(into: &mut [u8], from: &[u8], op: impl Fn($wide, $wide) -> $wide) {
                let read = |bytes| $widen(Self::from_ne_bytes(bytes));
                vectorised(
                    #[inline(always)]
                    || {
                        for (own, other) in into.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
                            *own = Self::to_ne_bytes($narrow(op(read(*own), read(*other))));
                        }
                    },
                );
            }

            #[inline(always)]
            fn change(items: &mut [u8], op: impl Fn($wide) -> $wide) {
                vectorised(
                    #[inline(always)]
                    || {
                        for own in items.as_chunks_mut().0 {
                            *own = Self::to_ne_bytes($narrow(op($widen(Self::from_ne_bytes(*own)))));
                        }
                    },
                );
            }
        }
    };
    ($($type:ty),+) => {$(
        stored!($type, $type, std::convert::identity, std::convert::identity);
    )+};
}
stored!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);
stored!(bf16, f32, bf16::to_f32, bf16::from_f32);

/// The CPU converts these only a slice at a time.
impl Stored for f16 {
    type Wide = f32;

    #[inline(always)]
    fn combine(into: &mut [u8], from: &[u8], op: impl Fn(f32, f32) -> f32) {
        for (own, other) in into.chunks_mut(2 * BATCH).zip(from.chunks(2 * BATCH)) {
            let (mut wide, other) = (widen(own), widen(other));
            f32::combine(
                bytemuck::cast_slice_mut(&mut wide),
                bytemuck::cast_slice(&other),
                &op,
            );
            narrow(&wide, own);
        }
    }

    #[inline(always)]
    fn change(items: &mut [u8], op: impl Fn(f32) -> f32) {
        for own in items.chunks_mut(2 * BATCH) {
            narrow(&widen(own).map(&op), own);
        }
    }
}

fn widen(bytes: &[u8]) -> [f32; BATCH] {
    let (mut halves, mut wide) = ([f16::ZERO; BATCH], [0.0; BATCH]);
    bytemuck::cast_slice_mut(&mut halves)[..bytes.len()].copy_from_slice(bytes);
    halves.convert_to_f32_slice(&mut wide);
    wide
}

fn narrow(wide: &[f32; BATCH], bytes: &mut [u8]) {
    let mut halves = [f16::ZERO; BATCH];
    halves.convert_from_f32_slice(wide);
    bytes.copy_from_slice(&bytemuck::cast_slice(&halves)[..bytes.len()]);
}

macro_rules! by {
    ($type:ty, $op:expr) => {
        Some(|into, from| <$type>::combine(into, from, $op))
    };
}

macro_rules! on_integers {
    ($type:ty, $reduction:expr) => {
        match $reduction {
            Reduction::Sum => by!($type, <$type>::wrapping_add),
            // Its sum could wrap where the average fits.
            Reduction::Average => None,
            Reduction::Product => by!($type, <$type>::wrapping_mul),
            Reduction::Min => by!($type, <$type>::min),
            Reduction::Max => by!($type, <$type>::max),
            Reduction::And => by!(u8, |a, b| a & b),
            Reduction::Or => by!(u8, |a, b| a | b),
            Reduction::Xor => by!(u8, |a, b| a ^ b),
        }
    };
}

macro_rules! on_floats {
    ($type:ty, $wide:ty, $reduction:expr) => {{
        // Which of two NaNs a CPU keeps depends on their order.
        #[inline(always)]
        fn plain(value: $wide) -> $wide {
            if value.is_nan() { <$wide>::NAN } else { value }
        }
        // Equal numbers differ at most in the sign of zero.
        #[inline(always)]
        fn least(a: $wide, b: $wide) -> $wide {
            let (first, second) = (if a < b { a } else { b }, if b < a { b } else { a });
            plain(<$wide>::from_bits(first.to_bits() | second.to_bits()))
        }
        match $reduction {
            Reduction::Sum | Reduction::Average => by!($type, |a, b| plain(a + b)),
            Reduction::Product => by!($type, |a, b| plain(a * b)),
            Reduction::Min => by!($type, least),
            Reduction::Max => by!($type, |a, b| plain(-least(-a, -b))),
            Reduction::And | Reduction::Or | Reduction::Xor => None,
        }
    }};
}

/// `None` if the type has no such reduction.
pub(crate) fn kernel(element: Element, reduction: Reduction) -> Option<Kernel> {
    match element {
        Element::U8 => on_integers!(u8, reduction),
        Element::I8 => on_integers!(i8, reduction),
        Element::U16 => on_integers!(u16, reduction),
        Element::I16 => on_integers!(i16, reduction),
        Element::U32 => on_integers!(u32, reduction),
        Element::I32 => on_integers!(i32, reduction),
        Element::U64 => on_integers!(u64, reduction),
        Element::I64 => on_integers!(i64, reduction),
        Element::F16 => on_floats!(f16, f32, reduction),
        Element::Bf16 => on_floats!(bf16, f32, reduction),
        Element::F32 => on_floats!(f32, f32, reduction),
        Element::F64 => on_floats!(f64, f64, reduction),
        Element::Bool => match reduction {
            Reduction::Sum | Reduction::Max | Reduction::Or => kernel(Element::U8, Reduction::Or),
            Reduction::Product | Reduction::Min | Reduction::And => {
                kernel(Element::U8, Reduction::And)
            }
            Reduction::Xor => kernel(Element::U8, reduction),
            Reduction::Average => None,
        },
    }
}

/// Turns sums of floats into averages.
pub(crate) fn divide(element: Element, items: &mut [u8], by: u32) {
    macro_rules! through {
        ($type:ty, $wide:ty) => {
            <$type>::change(items, |sum| (sum as $wide / by as $wide) as _)
        };
    }
    match element {
        Element::F16 => through!(f16, f32),
        Element::Bf16 => through!(bf16, f32),
        Element::F32 => through!(f32, f32),
        Element::F64 => through!(f64, f64),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every pair of these, over several vectors and a tail, at an odd address.
    fn check<T: crate::Item>(values: &[T], reduction: Reduction, expected: impl Fn(T, T) -> T) {
        let pairs = values
            .iter()
            .flat_map(|&a| values.iter().map(move |&b| (a, b)));
        let pairs = Vec::from_iter(pairs.cycle().take(2 * BATCH + 37));
        let bytes = |pick: &dyn Fn(T, T) -> T| {
            let items = Vec::from_iter(pairs.iter().map(|&(a, b)| pick(a, b)));
            [&[0], bytemuck::cast_slice::<T, u8>(&items)].concat()
        };
        let (mut into, from) = (bytes(&|a, _| a), bytes(&|_, b| b));
        kernel(T::ELEMENT, reduction).unwrap()(&mut into[1..], &from[1..]);
        assert!(
            into == bytes(&expected),
            "{reduction:?} of {:?}",
            T::ELEMENT
        );
    }

    fn check_floats<T: crate::Item>(widen: fn(T) -> f64, narrow: fn(f64) -> T, odd_nan: T) {
        let mut values = [
            0.0,
            -0.0,
            1.5,
            -3.25,
            1e-7,
            6e4,
            f64::INFINITY,
            f64::NEG_INFINITY,
        ]
        .map(narrow)
        .to_vec();
        values.extend([narrow(f64::NAN), odd_nan]);
        let by = |reduction, op: fn(f64, f64) -> f64| {
            check(&values, reduction, |a, b| {
                let (a, b) = (widen(a), widen(b));
                let is_nan = a.is_nan() || b.is_nan() || op(a, b).is_nan();
                narrow(if is_nan { f64::NAN } else { op(a, b) })
            });
        };
        by(Reduction::Sum, |a, b| a + b);
        by(Reduction::Product, |a, b| a * b);
        by(Reduction::Min, |a, b| {
            std::cmp::min_by(a, b, f64::total_cmp)
        });
        by(Reduction::Max, |a, b| {
            std::cmp::max_by(a, b, f64::total_cmp)
        });
    }

    #[test]
    fn zeros_infinities_and_nans_give_the_same_bits_in_either_order() {
        check_floats(f16::to_f64, f16::from_f64, f16::from_bits(0xfe01));
        check_floats(bf16::to_f64, bf16::from_f64, bf16::from_bits(0xffc1));
        check_floats(f64::from, |it| it as f32, f32::from_bits(0xffc0_0123));
        check_floats(|it| it, |it| it, f64::from_bits(0xfff8_0000_0000_0123));
    }

    #[test]
    fn integers_wrap_and_keep_their_sign() {
        let values = [i16::MIN, -7, 0, 300, i16::MAX];
        check(&values, Reduction::Sum, i16::wrapping_add);
        check(&values, Reduction::Product, i16::wrapping_mul);
        check(&values, Reduction::Min, i16::min);
        check(&values.map(|it| it as u16), Reduction::Max, u16::max);
        assert!(kernel(Element::U8, Reduction::Average).is_none());
    }
}
