//! Pieces of messages, and the order in which people expect names.

use std::cmp::Ordering;
use std::fmt::Display;
use std::hash::Hash;

use crate::machine::Fabric;

/// How many items a message lists before it counts the rest.
const SHOWN: usize = 8;

/// Keeps a message from swelling a card.
pub(crate) fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(4096)].to_owned()
}

/// `a, b, c`, cut short if it is long.
pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string());
    let shown = shown.collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

/// Bits per second, as `2.5 Gb/s`.
pub fn rate(bits: u64) -> String {
    match bits {
        1_000_000_000.. => format!("{} Gb/s", (bits / 100_000_000) as f64 / 10.0),
        _ => format!("{} Mb/s", (bits / 100_000) as f64 / 10.0),
    }
}

/// The same, for a speed that may not be known.
pub(crate) fn speed(bits: Option<u64>) -> String {
    bits.map_or("an unknown speed".to_owned(), rate)
}

/// Compares runs of digits as numbers, so that `mlx5_2` comes before `mlx5_10`.
pub fn natural(a: &str, b: &str) -> Ordering {
    fn runs(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let runs = name
            .as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        runs.map(|run| {
            (
                if run[0].is_ascii_digit() {
                    run.len()
                } else {
                    usize::MAX
                },
                run,
            )
        })
    }
    runs(a).cmp(runs(b))
}

/// The distinct names, in natural order.
pub(crate) fn sorted<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_by(|a, b| natural(a, b));
    names.dedup();
    names
}

/// A transport and what it runs over. Sockets may run over any port, so no fabric is named for them.
pub(crate) fn way(transport: &str, fabric: Fabric) -> String {
    match fabric.is_rdma() {
        true => format!("{transport} over {fabric}"),
        false => format!("{transport} without RDMA"),
    }
}

/// The items under each key, keys in order of first appearance.
pub fn grouped<K: Eq + Hash + Clone, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let mut positions = foldhash::HashMap::default();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for (key, item) in items {
        let position = *positions.entry(key).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(item);
    }
    groups
}
