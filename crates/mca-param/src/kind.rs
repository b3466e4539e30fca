//! The types a parameter can have, and how text becomes a value of each.

use std::fmt;
use std::ops::RangeInclusive;

use crate::quantity;
use crate::value::Value;

/// The type of a parameter. Each variant names the Rust type that [`Params::get`](crate::Params::get) gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// `true`, `yes`, `on`, `1` and their opposites, in any letter case: `bool`.
    Bool,
    /// A bool, or `auto` for no preference: `Option<bool>`.
    TriState,
    /// A whole number: any integer type.
    Int {
        /// The least value allowed.
        min: i64,
        /// The greatest value allowed.
        max: i64,
    },
    /// A finite number, as `0.75` or `1e-3`: `f64` or `f32`.
    Float {
        /// The least value allowed.
        min: f64,
        /// The greatest value allowed.
        max: f64,
    },
    /// Bytes, as `4096`, `64k` or `4MiB`, always in powers of 1024: `u64` or `usize`.
    Size {
        /// The least value allowed.
        min: u64,
        /// The greatest value allowed.
        max: u64,
    },
    /// A time with its unit, as `250ms` or `1.5s`: [`std::time::Duration`].
    Duration,
    /// A rate with its unit, as `100Gb/s` or `12.5GB/s`: `u64` bits per second.
    Bandwidth,
    /// One of these words: `String`, or an enum that derives `Deserialize`.
    OneOf(Vec<String>),
    /// Any of these words, separated by commas: `Vec<String>`, in the order declared.
    AnyOf(Vec<String>),
    /// Items separated by commas: `Vec<String>`.
    List,
    /// Any text: `String`.
    Text,
    /// Open MPI's verbosity scale, -1 to 100 or one of its words: `i32`.
    Verbosity,
}

// A bound that is NaN allows no value, not even the default, so no such parameter ever resolves.
impl Eq for Kind {}

const VERBOSITY: [(&str, i64); 8] = [
    ("none", -1),
    ("error", 0),
    ("component", 10),
    ("warn", 20),
    ("info", 40),
    ("trace", 60),
    ("debug", 80),
    ("max", 100),
];

impl Kind {
    /// A whole number within `range`.
    pub fn int(range: RangeInclusive<i64>) -> Self {
        Self::Int {
            min: *range.start(),
            max: *range.end(),
        }
    }

    /// A finite number within `range`.
    pub fn float(range: RangeInclusive<f64>) -> Self {
        Self::Float {
            min: *range.start(),
            max: *range.end(),
        }
    }

    /// A number of bytes within `range`.
    pub fn size(range: RangeInclusive<u64>) -> Self {
        Self::Size {
            min: *range.start(),
            max: *range.end(),
        }
    }

    /// One of `words`.
    pub fn one_of(words: &[&str]) -> Self {
        Self::OneOf(words.iter().map(|&word| word.to_owned()).collect())
    }

    /// Any number of `words`.
    pub fn any_of(words: &[&str]) -> Self {
        Self::AnyOf(words.iter().map(|&word| word.to_owned()).collect())
    }

    /// `None` unless the whole of `text` is a value of this kind.
    pub(crate) fn parse(&self, text: &str) -> Option<Value> {
        let text = text.trim();
        if text.contains(|c: char| c.is_control() && c != '\t') {
            return None;
        }
        Some(match self {
            Self::Bool => Value::Bool(boolean(text)?),
            Self::TriState
                if matches!(
                    &*text.to_ascii_lowercase(),
                    "" | "auto" | "unset" | "none" | "-1"
                ) =>
            {
                Value::Auto
            }
            Self::TriState => Value::Bool(boolean(text)?),
            Self::Int { min, max } => {
                Value::Int(quantity::integer(text).filter(|n| (min..=max).contains(&n))?)
            }
            Self::Float { min, max } => {
                let allowed = |n: &f64| n.is_finite() && (min..=max).contains(&n);
                // Adding zero gives -0 the text of 0.
                Value::Float(text.parse().ok().filter(allowed)? + 0.0)
            }
            Self::Size { min, max } => {
                Value::Size(quantity::size(text).filter(|n| (min..=max).contains(&n))?)
            }
            Self::Duration => Value::Nanoseconds(quantity::nanoseconds(text)?),
            Self::Bandwidth => Value::BitsPerSecond(quantity::bits_per_second(text)?),
            Self::OneOf(words) => Value::Text(words[position(words, text)?].clone()),
            Self::AnyOf(words) => {
                let mut chosen = items(text)
                    .map(|item| position(words, item))
                    .collect::<Option<Vec<_>>>()?;
                chosen.sort_unstable();
                chosen.dedup();
                Value::List(chosen.into_iter().map(|at| words[at].clone()).collect())
            }
            Self::List => Value::List(items(text).map(str::to_owned).collect()),
            Self::Text => Value::Text(text.to_owned()),
            Self::Verbosity => match VERBOSITY
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(text))
            {
                Some(&(_, level)) => Value::Int(level),
                // Open MPI clamps, and its users write 1000 for "everything".
                None => Value::Int(
                    quantity::integer(text)
                        .filter(|&level| level >= -1)?
                        .min(100),
                ),
            },
        })
    }
}

/// Says what is allowed, to follow "expected".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("true or false (also yes/no, on/off, 1/0)"),
            Self::TriState => f.write_str("true, false or auto"),
            Self::Int {
                min: i64::MIN,
                max: i64::MAX,
            } => f.write_str("a whole number"),
            Self::Int { min, max: i64::MAX } => write!(f, "a whole number, {min} or more"),
            Self::Int { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Float { min, max } => {
                f.write_str("a number such as 0.5")?;
                match (*min > f64::MIN, *max < f64::MAX) {
                    (true, true) => write!(f, ", from {min} to {max}"),
                    (true, false) => write!(f, ", {min} or more"),
                    (false, true) => write!(f, ", {max} or less"),
                    (false, false) => Ok(()),
                }
            }
            Self::Size {
                min: 0,
                max: u64::MAX,
            } => f.write_str("a size such as 64k or 4MiB"),
            Self::Size { min, max: u64::MAX } => write!(
                f,
                "a size such as 64k or 4MiB, {} or more",
                Value::Size(*min)
            ),
            Self::Size { min, max } => write!(
                f,
                "a size from {} to {}",
                Value::Size(*min),
                Value::Size(*max)
            ),
            Self::Duration => {
                f.write_str("a time with its unit (ns, us, ms, s, min, h), such as 30s")
            }
            Self::Bandwidth => {
                f.write_str("a rate with its unit, such as 100Gb/s (bits) or 12.5GB/s (bytes)")
            }
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::AnyOf(words) => write!(f, "any of {}, separated by commas", words.join(", ")),
            Self::List => f.write_str("a list separated by commas"),
            Self::Text => f.write_str("a line of text"),
            Self::Verbosity => write!(
                f,
                "-1 to 100, or one of {}",
                VERBOSITY.map(|(word, _)| word).join(", ")
            ),
        }
    }
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "1" | "t" | "true" | "y" | "yes" | "on" | "enabled" => Some(true),
        "0" | "f" | "false" | "n" | "no" | "off" | "disabled" => Some(false),
        _ => None,
    }
}

fn position(words: &[String], text: &str) -> Option<usize> {
    let wanted = crate::name::normalize(text);
    words
        .iter()
        .position(|word| crate::name::normalize(word) == wanted)
}

pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}
