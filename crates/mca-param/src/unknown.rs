//! Tells a mistyped name from a parameter of a plugin that is not there.

use strsim::damerau_levenshtein as distance;

use crate::Registry;
use crate::registry::Spellings;

/// Longer than any real name; comparing such text would only cost time.
const LONGEST_NAME: usize = 200;

/// Whether `name` reads as `framework_component_parameter` of a known framework and an absent component.
pub(crate) fn is_inactive(name: &str, registry: &Registry) -> bool {
    let own_part = |framework: &str| name.strip_prefix(framework)?.strip_prefix('_');
    let frameworks = registry
        .components
        .iter()
        .map(|(framework, _)| framework)
        .chain(registry.declared.values().map(|d| &d.framework));
    let Some((framework, rest)) = frameworks
        .filter(|f| *f != "mca")
        .find_map(|f| Some((f, own_part(f)?)))
    else {
        return false;
    };
    let Some((component, _)) = rest.split_once('_').filter(|_| name.len() <= LONGEST_NAME) else {
        return false;
    };
    let siblings = || {
        registry
            .declared
            .iter()
            .filter(|(_, declared)| declared.framework == *framework)
    };
    // Short names such as `tcp` and `ucx` are only two slips apart, so they are allowed just one.
    let slips = if component.len() < 6 { 1 } else { 2 };
    let mistyped = registry
        .components
        .iter()
        .filter(|(owner, _)| owner == framework)
        .map(|(_, component)| component.as_str())
        .chain(siblings().filter_map(|(known, _)| known.get(framework.len() + 1..)))
        .any(|known| {
            distance(component, known.split('_').next().unwrap_or(known)) <= slips
                || distance(rest, known) <= 1
        });
    let component_left_out =
        siblings().any(|(_, declared)| distance(rest, declared.param.name()) <= 2);
    !mistyped && !component_left_out
}

/// The known name that was most likely meant, if any is close.
pub(crate) fn nearest<'a>(name: &str, spellings: &Spellings<'a>) -> Option<&'a str> {
    if name.len() > LONGEST_NAME {
        return None;
    }
    // A variable's prefix copied into a file, or onto the command line.
    let bare = ["mca_", "ompi_mca_"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name);
    let suffix = format!("_{}", bare.split_once('_').map_or(bare, |(_, rest)| rest));
    let scored = spellings.iter().map(|(&spelling, target)| {
        let slips = distance(name, spelling).min(distance(bare, spelling));
        let score = if slips <= 2 {
            slips
        } else if spelling.ends_with(&format!("_{bare}")) {
            3
        } else if spelling.ends_with(&suffix) && suffix[1..].contains('_') {
            4
        } else {
            slips + 2
        };
        let retired = target
            .synonym
            .is_some_and(|synonym| synonym.is_deprecated());
        (
            score,
            target.synonym.is_some(),
            slips,
            if retired { target.name } else { spelling },
        )
    });
    scored
        .min()
        .filter(|(score, ..)| *score <= 2 + name.len() / 3)
        .map(|(.., spelling)| spelling)
}
