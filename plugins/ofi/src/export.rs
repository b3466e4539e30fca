//! What libfabric could use in a program that loads it by itself.

use mca_core::Export;
use mca_core::machine::Machine;

use crate::predict::predict;

/// Under the user's lists of providers, and their own `FI_PROVIDER`.
pub(crate) fn libfabric(
    machine: &Machine,
    [include, exclude]: [Vec<String>; 2],
    filter: Option<String>,
) -> Export {
    let mut export = Export::default();
    if include.is_empty() && exclude.is_empty() && filter.is_none() {
        return export;
    }
    let mut all = predict(machine, true);
    if let Some(filter) = filter {
        all.offers.retain(|offer| allows(&filter, &offer.driver));
    }
    export.offers = Some(all);
    let list = match include.is_empty() {
        true => format!("^{}", exclude.join(",")),
        false => include.join(","),
    };
    // libfabric knows no globs.
    if list != "^" && !list.contains(['*', '?']) {
        export.settings.insert("FI_PROVIDER".into(), Some(list));
    }
    export
}

/// `FI_PROVIDER` is `a,b` or `^a,b`. One that names only layers, such as `ofi_rxm`, leaves every core provider.
fn allows(filter: &str, driver: &str) -> bool {
    let negated = filter.strip_prefix('^');
    let names = negated.unwrap_or(filter).split([',', ';']).map(str::trim);
    let is_named = |part: &str| names.clone().any(|name| name.eq_ignore_ascii_case(part));
    let mut parts = driver.split(';');
    match negated {
        Some(_) => !parts.any(is_named),
        None if names.clone().all(|name| name.starts_with("ofi_")) => true,
        None => parts.next().is_some_and(is_named),
    }
}
