//! Numbers with units. Arithmetic is exact: what is not a whole number of the base unit is refused.

pub(crate) const SIZE_UNITS: [(&str, u64); 5] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("", 1),
];
pub(crate) const TIME_UNITS: [(&str, u64); 4] = [
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];
pub(crate) const RATE_UNITS: [(&str, u64); 4] = [
    ("Gb/s", 1_000_000_000),
    ("Mb/s", 1_000_000),
    ("kb/s", 1_000),
    ("b/s", 1),
];

/// `amount` in the largest of `units` that divides it.
pub(crate) fn display(amount: u64, units: &[(&str, u64)]) -> String {
    match units
        .iter()
        .find(|(_, scale)| amount != 0 && amount.is_multiple_of(*scale))
    {
        Some((unit, scale)) => format!("{}{unit}", amount / scale),
        None => amount.to_string(),
    }
}

pub(crate) fn integer(text: &str) -> Option<i64> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let magnitude = count(digits, |unit| {
        (unit.len() <= 1).then(|| multiplier(unit, 1024))?
    })?;
    i64::try_from(sign * i128::from(magnitude)).ok()
}

pub(crate) fn size(text: &str) -> Option<u64> {
    count(text, |unit| {
        let unit = unit.to_ascii_lowercase();
        let prefix = unit.strip_suffix('b').unwrap_or(&unit);
        multiplier(
            prefix
                .strip_suffix('i')
                .filter(|rest| !rest.is_empty())
                .unwrap_or(prefix),
            1024,
        )
    })
}

pub(crate) fn nanoseconds(text: &str) -> Option<u64> {
    measure(text, |unit| match &*unit.to_lowercase() {
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" | "sec" => Some(1_000_000_000),
        "m" | "min" => Some(60_000_000_000),
        "h" => Some(3_600_000_000_000),
        _ => None,
    })
}

pub(crate) fn bits_per_second(text: &str) -> Option<u64> {
    measure(text, |unit| {
        // Only `b` against `B` tells bits from bytes, so `GBPS`, typed all in capitals, is refused.
        let amount = unit
            .strip_suffix("/s")
            .or(unit.strip_suffix("ps"))
            .unwrap_or(unit);
        let (prefix, bits) = match amount.strip_suffix('B') {
            Some(prefix) => (prefix, 8),
            None => (
                amount
                    .strip_suffix("bit")
                    .or(amount.strip_suffix('b'))
                    .unwrap_or(amount),
                1,
            ),
        };
        let scale = match prefix.strip_suffix('i').filter(|rest| !rest.is_empty()) {
            Some(binary) => multiplier(binary, 1024)?,
            None => multiplier(prefix, 1000)?,
        };
        (!amount.is_empty()).then_some(scale * bits)
    })
}

/// Whether C, and so Open MPI, would read `text` as octal and get another number than a person does.
pub(crate) fn looks_octal(text: &str) -> bool {
    let (number, _) = split(text.trim_start_matches(['-', '+']));
    number.starts_with('0') && number.parse::<u64>().is_ok_and(|n| n > 7)
}

fn multiplier(prefix: &str, base: u64) -> Option<u64> {
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| known.eq_ignore_ascii_case(prefix))?;
    Some(base.pow(power as u32))
}

/// A number whose unit is optional, and which may be hexadecimal.
fn count(text: &str, scale_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    if let Some(hex) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return u64::from_str_radix(hex, 16)
            .ok()
            .filter(|_| !hex.starts_with('+'));
    }
    let (number, unit) = split(text);
    // `1.000` is one to some people and a thousand to others.
    if looks_octal(text) || (unit.is_empty() && number.contains('.')) {
        return None;
    }
    scaled(number, scale_of(unit)?)
}

/// A number that needs its unit, unless it is zero.
fn measure(text: &str, scale_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    match split(text) {
        ("0", "") => Some(0),
        (number, unit) => scaled(number, scale_of(unit)?),
    }
}

fn split(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    (number, unit.trim_start())
}

fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    let product = format!("{whole}{fraction}")
        .parse::<u128>()
        .ok()?
        .checked_mul(scale.into())?;
    product
        .is_multiple_of(divisor)
        .then(|| u64::try_from(product / divisor).ok())?
}
