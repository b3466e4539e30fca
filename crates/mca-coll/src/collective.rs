//! What a group is asked to do.

use std::fmt;

use bytemuck::Pod;
use half::{bf16, f16};

/// Declares an enum whose variants have names, and numbers in a tag.
macro_rules! named {
    ($(#[$doc:meta])* $enum:ident { $($(#[$says:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $enum {
            $(#[doc = concat!("`", $name, "`.")] $(#[$says])* $variant,)+
        }

        impl $enum {
            /// Each of them, at the place of its number.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// What messages and other languages call it.
            pub fn name(self) -> &'static str {
                [$($name),+][self as usize]
            }
        }
    };
}

named! {
    /// Which collective. A block is one rank's part of the memory.
    Kind {
        /// It ends when every rank has begun it.
        Barrier = "barrier",
        /// The root's output is copied to every other's.
        Broadcast = "broadcast",
        /// All outputs are combined into the root's. The others stay as they were.
        Reduce = "reduce",
        /// All outputs are combined, into each.
        Allreduce = "allreduce",
        /// Each input goes to its block of the root's output.
        Gather = "gather",
        /// The same, with blocks of any length.
        Gatherv = "gatherv",
        /// Each input goes to its block of every output. Blocks may have any length.
        Allgather = "allgather",
        /// Each block of the root's input goes to that rank's output.
        Scatter = "scatter",
        /// The same, with blocks of any length.
        Scatterv = "scatterv",
        /// All inputs are combined, and each block goes to that rank's output. Blocks may have any length.
        ReduceScatter = "reduce_scatter",
        /// Block `j` of rank `i`'s input goes to block `i` of rank `j`'s output.
        Alltoall = "alltoall",
        /// The same, with blocks of any length.
        Alltoallv = "alltoallv",
    }
}

named! {
    /// The type of an item.
    Element {
        U8 = "u8", I8 = "i8", U16 = "u16", I16 = "i16", U32 = "u32", I32 = "i32", U64 = "u64", I64 = "i64",
        F16 = "f16", Bf16 = "bf16", F32 = "f32", F64 = "f64",
        /// A byte that is 0 or 1. Sum and maximum are "or"; product and minimum are "and".
        Bool = "bool",
    }
}

named! {
    /// How items are combined, in their own type. Integers wrap, and any NaN gives a NaN.
    Reduction {
        Sum = "sum", Product = "product", Min = "min", Max = "max",
        /// The sum, divided by the number of ranks. For integers that rounds toward zero.
        Average = "average",
        /// Bitwise, as are the next two.
        And = "and",
        Or = "or", Xor = "xor",
    }
}

impl Kind {
    /// Whether it has a root.
    pub fn is_rooted(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Broadcast | Reduce | Gather | Gatherv | Scatter | Scatterv
        )
    }

    /// Whether it has a [`Reduction`].
    pub fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }
}

impl Element {
    /// Its length in bytes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// A Rust type that is an [`Element`]. Other plain data travels as bytes.
pub trait Item: Pod {
    /// Which.
    const ELEMENT: Element;
}

macro_rules! items {
    ($($type:ty = $element:ident),+) => {$(
        impl Item for $type {
            const ELEMENT: Element = Element::$element;
        }
    )+};
}
items!(
    u8 = U8,
    i8 = I8,
    u16 = U16,
    i16 = I16,
    u32 = U32,
    i32 = I32,
    u64 = U64,
    i64 = I64
);
items!(f16 = F16, bf16 = Bf16, f32 = F32, f64 = F64);

/// A collective, apart from its memory. Every rank of the group gives the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Collective {
    pub(crate) kind: Kind,
    pub(crate) element: Element,
    pub(crate) reduction: Reduction,
    pub(crate) root: u32,
}

impl Collective {
    /// One on bytes. Its root is rank 0 and it sums, if it does either.
    #[inline]
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            element: Element::U8,
            reduction: Reduction::Sum,
            root: 0,
        }
    }

    /// The commonest one.
    #[inline]
    pub fn allreduce(reduction: Reduction) -> Self {
        Self::new(Kind::Allreduce).reduction(reduction)
    }

    /// With items of this type.
    #[inline]
    #[must_use]
    pub fn of<T: Item>(self) -> Self {
        self.element(T::ELEMENT)
    }

    /// The same, for a type that is known only at run time.
    #[inline]
    #[must_use]
    pub fn element(self, element: Element) -> Self {
        Self { element, ..self }
    }

    /// With this root, if its kind has one.
    #[inline]
    #[must_use]
    pub fn root(self, root: u32) -> Self {
        let root = if self.kind.is_rooted() { root } else { 0 };
        Self { root, ..self }
    }

    /// With this reduction, if its kind has one.
    #[inline]
    #[must_use]
    pub fn reduction(self, reduction: Reduction) -> Self {
        match self.kind.reduces() {
            true => Self { reduction, ..self },
            false => self,
        }
    }
}

/// Such as "allreduce (sum) of f32". It leaves out the root.
impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        if self.kind.reduces() {
            write!(f, " ({})", self.reduction.name())?;
        }
        match self.kind {
            Kind::Barrier => Ok(()),
            _ => write!(f, " of {}", self.element.name()),
        }
    }
}
