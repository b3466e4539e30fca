//! A checked value: its one canonical text, and its form for serde.

use std::fmt;

use figment::value::{Dict, Empty};

use crate::quantity::{self, RATE_UNITS, SIZE_UNITS, TIME_UNITS};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Auto,
    Bool(bool),
    Int(i64),
    Float(f64),
    Size(u64),
    Nanoseconds(u64),
    BitsPerSecond(u64),
    Text(String),
    List(Vec<String>),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Bool(on) => on.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Size(bytes) => f.write_str(&quantity::display(*bytes, &SIZE_UNITS)),
            Self::Nanoseconds(time) => f.write_str(&quantity::display(*time, &TIME_UNITS)),
            Self::BitsPerSecond(rate) => f.write_str(&quantity::display(*rate, &RATE_UNITS)),
            Self::Text(text) => f.write_str(text),
            Self::List(items) => f.write_str(&items.join(",")),
        }
    }
}

impl From<&Value> for figment::value::Value {
    fn from(value: &Value) -> Self {
        match value {
            Value::Auto => Empty::None.into(),
            Value::Bool(on) => (*on).into(),
            Value::Int(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Size(amount) | Value::BitsPerSecond(amount) => (*amount).into(),
            // The fields that serde reads a `Duration` from.
            Value::Nanoseconds(time) => Dict::from([
                ("secs".to_owned(), (time / 1_000_000_000).into()),
                ("nanos".to_owned(), (time % 1_000_000_000).into()),
            ])
            .into(),
            Value::Text(text) => text.clone().into(),
            Value::List(items) => items.clone().into(),
        }
    }
}
