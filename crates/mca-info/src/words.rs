//! Short ways to say amounts and long lists.

use std::fmt::Display;

use mca_core::CpuSet;
use mca_core::machine::{Nic, PortState};
use mca_core::words::natural;
pub(crate) use mca_core::words::{grouped, rate};

/// `1 rank`, `3 ranks`.
pub(crate) fn count(amount: usize, noun: &str) -> String {
    let ending = if amount == 1 { "" } else { "s" };
    format!("{amount} {noun}{ending}")
}

/// `200 Gb/s`, `2.5 Gb/s`, `100 Mb/s`; empty when unknown.
pub(crate) fn speed(bits_per_second: Option<u64>) -> String {
    bits_per_second.map(rate).unwrap_or_default()
}

/// Why a port carries nothing, in a word or two.
pub(crate) fn trouble(nic: &Nic) -> Option<&'static str> {
    let unopenable = nic
        .rdma
        .as_ref()
        .is_some_and(|port| port.unopenable.is_some());
    match nic.state {
        PortState::Down => Some("down"),
        PortState::Initializing => Some("not active"),
        _ => unopenable.then_some("unopenable"),
    }
}

/// Rising numbers with runs and strides folded: `0-3,8` or `0,4,..,28`.
pub(crate) fn numbers(mut rest: &[usize]) -> String {
    let mut terms = Vec::new();
    while let [first, following @ ..] = rest {
        let stride = following.first().map_or(0, |second| second - first);
        let run = 1 + rest
            .windows(2)
            .take_while(|pair| pair[1] - pair[0] == stride)
            .count();
        let last = rest[run - 1];
        let (term, used) = match (stride, run) {
            (1, _) => (format!("{first}-{last}"), run),
            (_, 5..) => (format!("{first},{},..,{last}", first + stride), run),
            _ => (first.to_string(), 1),
        };
        terms.push(term);
        rest = &rest[used..];
    }
    terms.join(",")
}

/// `0-3,8`, or `any` for a process that is not bound.
pub(crate) fn cpus(cpus: &CpuSet) -> String {
    match cpus
        .iter()
        .map(|cpu| cpu as usize)
        .collect::<Vec<_>>()
        .as_slice()
    {
        [] => "any".to_owned(),
        list => numbers(list),
    }
}

/// `CPU 3`, `CPUs 0-3` or `unbound`.
pub(crate) fn binding(set: &CpuSet) -> String {
    match set.len() {
        0 => "unbound".to_owned(),
        1 => format!("CPU {set}"),
        _ => format!("CPUs {}", cpus(set)),
    }
}

/// The value, or nothing.
pub(crate) fn shown(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The parts that are not empty, between commas.
pub(crate) fn joined(parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<String> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(", ")
}

/// The distinct names, `mlx5_2` before `mlx5_10`.
pub(crate) fn in_order<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut names: Vec<&str> = names.into_iter().collect();
    names.sort_by(|a, b| natural(a, b));
    names.dedup();
    names
}

/// Names in order, those that differ in one number folded as host lists are: `eno1, mlx5_[0-3]:1`.
pub(crate) fn folded(names: &[&str]) -> String {
    let mut terms = Vec::new();
    let mut rest = names;
    while let [first, following @ ..] = rest {
        let frame = following.first().and_then(|second| frame(first, second));
        let number = |name: &&str| number_in(name, frame?);
        let mut run: Vec<usize> = rest.iter().map_while(number).collect();
        run.sort_unstable();
        let Some((before, after)) = frame.filter(|_| run.len() > 2) else {
            terms.push((*first).to_owned());
            rest = following;
            continue;
        };
        terms.push(match numbers(&run) {
            list if list.len() > 16 => format!("{} of {before}*{after}", run.len()),
            list => format!("{before}[{list}]{after}"),
        });
        rest = &rest[run.len()..];
    }
    some_of(&terms, 4)
}

/// What is before and after the one number in which two names differ.
fn frame<'a>(first: &'a str, second: &str) -> Option<(&'a str, &'a str)> {
    let is_digit = |c: char| c.is_ascii_digit();
    let ((at, _), _) = first
        .char_indices()
        .zip(second.chars())
        .find(|((_, a), b)| a != b)?;
    Some((
        first[..at].trim_end_matches(is_digit),
        first[at..].trim_start_matches(is_digit),
    ))
}

fn number_in(name: &str, (before, after): (&str, &str)) -> Option<usize> {
    let digits = name.strip_prefix(before)?.strip_suffix(after)?;
    digits
        .parse()
        .ok()
        .filter(|number: &usize| number.to_string() == digits)
}

/// Up to `limit` names, and how many more there are.
pub(crate) fn some_of(names: &[impl AsRef<str>], limit: usize) -> String {
    // "and 1 more" is as long as the name it hides.
    let shown = if names.len() > limit + 1 {
        limit
    } else {
        names.len()
    };
    let list: Vec<&str> = names[..shown].iter().map(AsRef::as_ref).collect();
    match names.len() - shown {
        0 => list.join(", "),
        more => format!("{} and {more} more", list.join(", ")),
    }
}

/// At most `limit` characters of `text`.
pub(crate) fn shortened(text: &str, limit: usize) -> String {
    if text.chars().count() <= limit {
        return text.to_owned();
    }
    text.chars()
        .take(limit.saturating_sub(1))
        .chain(['…'])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_fold_runs_and_strides() {
        assert_eq!(numbers(&[]), "");
        assert_eq!(numbers(&[0, 1, 2, 3, 8]), "0-3,8");
        assert_eq!(numbers(&[0, 4, 8, 12, 16, 17]), "0,4,..,16,17");
        assert_eq!(numbers(&[0, 2, 3, 4]), "0,2-4");
    }

    #[test]
    fn names_fold_like_host_lists() {
        let fold = |names: &str| folded(&in_order(names.split(' ')));
        assert_eq!(fold("lo ib2 ib0 eno1 ib1"), "eno1, ib[0-2], lo");
        assert_eq!(fold("mlx5_10:1 mlx5_9:1 mlx5_2:1"), "mlx5_[2,9-10]:1");
        assert_eq!(fold("ib0 ib1"), "ib0, ib1");
        assert_eq!(fold("n01 n02 n03"), "n01, n02, n03");
    }

    #[test]
    fn speeds_keep_one_decimal() {
        assert_eq!(speed(Some(2_500_000_000)), "2.5 Gb/s");
        assert_eq!(speed(Some(200_000_000_000)), "200 Gb/s");
        assert_eq!(speed(Some(100_000_000)), "100 Mb/s");
    }
}
