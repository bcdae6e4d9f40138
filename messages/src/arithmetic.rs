//! What atomic operations and reductions compute. Numbers are little-endian.

use serde::{Deserialize, Serialize};

/// The kind of number in a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::FromRepr)]
#[expect(missing_docs, reason = "these are libfabric's, in its order")]
pub enum Datatype {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

/// What is done with a number at the target and its operand.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, strum::FromRepr,
)]
#[expect(missing_docs, reason = "these are libfabric's, in its order")]
pub enum Operator {
    Min,
    Max,
    Sum,
    Product,
    LogicalOr,
    LogicalAnd,
    Or,
    And,
    LogicalXor,
    Xor,
    Read,
    Write,
    SwapIfEqual,
    SwapIfUnequal,
    SwapIfAtMost,
    SwapIfLess,
    SwapIfAtLeast,
    SwapIfGreater,
    SwapMasked,
}

impl Operator {
    /// Whether it takes a second operand.
    pub fn compares(self) -> bool {
        self >= Self::SwapIfEqual
    }

    /// Whether it can reduce many vectors to one.
    pub fn reduces(self) -> bool {
        self <= Self::Xor
    }
}

impl Datatype {
    /// The bytes of one number.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// An operator on vectors of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Arithmetic {
    /// What it does to each number.
    pub operator: Operator,
    /// What those are.
    pub datatype: Datatype,
}

impl Arithmetic {
    /// Floats have no bitwise operators.
    pub fn is_defined(self) -> bool {
        use Operator::{And, Or, SwapMasked, Xor};
        !(matches!(self.datatype, Datatype::F32 | Datatype::F64)
            && matches!(self.operator, Or | And | Xor | SwapMasked))
    }

    /// Changes each number of `target` by the one at its place in `operand`, and perhaps in `compare`.
    pub(crate) fn apply(self, target: &mut [u8], operand: &[u8], compare: &[u8]) {
        use Operator::*;
        macro_rules! apply {
            ($number:ty, $sum:path, $product:path) => {{
                let (targets, operands) = (target.as_chunks_mut().0, operand.as_chunks().0);
                for (index, (target, operand)) in targets.iter_mut().zip(operands).enumerate() {
                    let compare = compare.as_chunks().0.get(index).unwrap_or(operand);
                    let [old, new, other] =
                        [*target, *operand, *compare].map(<$number>::from_le_bytes);
                    let bitwise = |mix: fn(u8, u8, u8) -> u8| {
                        <$number>::from_le_bytes(std::array::from_fn(|at| {
                            mix(target[at], operand[at], compare[at])
                        }))
                    };
                    let swap_if = |holds: bool| if holds { new } else { old };
                    let ([is_old, is_new], truth) =
                        ([old, new].map(|it| it != <$number>::default()), |holds| {
                            u8::from(holds) as $number
                        });
                    let result = match self.operator {
                        Min => swap_if(new < old),
                        Max => swap_if(new > old),
                        Sum => $sum(old, new),
                        Product => $product(old, new),
                        LogicalOr => truth(is_old || is_new),
                        LogicalAnd => truth(is_old && is_new),
                        LogicalXor => truth(is_old != is_new),
                        Or => bitwise(|old, new, _| old | new),
                        And => bitwise(|old, new, _| old & new),
                        Xor => bitwise(|old, new, _| old ^ new),
                        Read => old,
                        Write => new,
                        SwapIfEqual => swap_if(other == old),
                        SwapIfUnequal => swap_if(other != old),
                        SwapIfAtMost => swap_if(other <= old),
                        SwapIfLess => swap_if(other < old),
                        SwapIfAtLeast => swap_if(other >= old),
                        SwapIfGreater => swap_if(other > old),
                        SwapMasked => bitwise(|old, new, mask| new & mask | old & !mask),
                    };
                    *target = result.to_le_bytes();
                }
            }};
            ($integer:ident) => {
                apply!($integer, $integer::wrapping_add, $integer::wrapping_mul)
            };
        }
        match self.datatype {
            Datatype::I8 => apply!(i8),
            Datatype::U8 => apply!(u8),
            Datatype::I16 => apply!(i16),
            Datatype::U16 => apply!(u16),
            Datatype::I32 => apply!(i32),
            Datatype::U32 => apply!(u32),
            Datatype::I64 => apply!(i64),
            Datatype::U64 => apply!(u64),
            Datatype::F32 => apply!(f32, std::ops::Add::add, std::ops::Mul::mul),
            Datatype::F64 => apply!(f64, std::ops::Add::add, std::ops::Mul::mul),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_does_what_libfabric_says() {
        let results = [-6, 3, -3, -18, 1, 1, -5, 2, 0, -7, -6, 3, -6, 3, -6, -6, 3, 3, -5];
        for (number, expected) in results.into_iter().enumerate() {
            let (operator, mut target) =
                (Operator::from_repr(number).unwrap(), (-6_i32).to_le_bytes());
            Arithmetic { operator, datatype: Datatype::I32 }.apply(
                &mut target,
                &3_i32.to_le_bytes(),
                &1_i32.to_le_bytes(),
            );
            assert_eq!(i32::from_le_bytes(target), expected, "{operator:?}");
        }
    }
}
