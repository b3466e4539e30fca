//! Tells a mistyped name from a parameter of a plugin that is not there, and words the warning.

use strsim::damerau_levenshtein as distance;

use crate::error::{Problem, quoted};
use crate::open_mpi;
use crate::reading::Raw;
use crate::registry::{Declared, Registry, Spellings};

/// Longer than any real name; comparing such text would only cost time.
const LONGEST_NAME: usize = 200;

/// Whether `name` belongs to a component that is known to exist and is not here.
pub(crate) fn is_of_absent_component(name: &str, registry: &Registry) -> bool {
    let mut owners = registry
        .expected
        .iter()
        .filter(|prefix| name.starts_with(*prefix));
    owners.any(|prefix| registry.prefixes().all(|present| present != *prefix))
}

/// Whether `name`, which nothing here declares, could be a secret of its component.
pub(crate) fn may_be_secret(name: &str, registry: &Registry) -> bool {
    !is_of_absent_component(name, registry)
        || registry
            .unread
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// Whether `name` reads as `framework_component_parameter` of a known framework, and is like no name that exists.
pub(crate) fn may_be_of_a_plugin(name: &str, registry: &Registry) -> bool {
    let [framework, component, own] = name.splitn(3, '_').collect::<Vec<_>>()[..] else {
        return false;
    };
    if framework == "mca" || component.is_empty() || own.is_empty() || name.len() > LONGEST_NAME {
        return false;
    }
    let rest = &name[framework.len() + 1..];
    // Short names such as `tcp` and `ucx` are only two slips apart, so they are allowed just one.
    let slips = if component.len() < 6 { 1 } else { 2 };
    let mut siblings = registry
        .declared
        .iter()
        .filter(|(_, declared)| declared.framework == framework)
        .peekable();
    siblings.peek().is_some()
        && !siblings.any(|(full_name, declared)| {
            let known = full_name.get(framework.len() + 1..).unwrap_or_default();
            let (head, tail) = known.split_once('_').unwrap_or((known, ""));
            let mistyped = distance(component, head) <= slips || distance(rest, known) <= 1;
            let component_left_out = distance(rest, declared.param.name()) <= 2;
            let misremembered = declared.component.is_none() && head != "base" && tail == own;
            mistyped || component_left_out || misremembered
        })
}

/// Whether a variable that may be the application's own was surely meant for a parameter.
///
/// It is much stricter than [`nearest`], which knows that some parameter was meant.
pub(crate) fn is_near_miss(name: &str, registry: &Registry, spellings: &Spellings<'_>) -> bool {
    let mut prefixes = registry.prefixes().chain(registry.expected.iter().cloned());
    let slips = match name.len() {
        ..5 => 0,
        5..16 => 1,
        _ => 2,
    };
    let is_close = |known: &&str| {
        distance(name, known) <= slips || name.split('_').count() > 2 && lacks_one_word(name, known)
    };
    prefixes.any(|prefix| name.starts_with(&prefix))
        || name.len() <= LONGEST_NAME && spellings.keys().any(is_close)
}

/// Whether a name among Open MPI's was meant for one of our frameworks, or for a built-in parameter.
pub(crate) fn looks_like_ours(name: &str, registry: &Registry) -> bool {
    let first = name.split('_').next().unwrap_or_default();
    let is_meant = |(full_name, declared): (&String, &Declared)| match &*declared.framework {
        "mca" => distance(name, full_name) <= 1 || distance(name, declared.param.name()) <= 1,
        framework => distance(first, framework) <= framework.len() / 4,
    };
    name.len() <= LONGEST_NAME && registry.declared.iter().any(is_meant)
}

/// What to say of a name that nothing declares, with its likeliest remedy.
pub(crate) fn no_parameter(
    raw: &Raw,
    name: &str,
    spellings: &Spellings<'_>,
    command: &str,
) -> Problem {
    let remedy = match nearest(name, spellings) {
        _ if open_mpi::LISTS.contains(&name) => {
            "it is Open MPI's list, which mca_compat=ompi translates".to_owned()
        }
        _ if open_mpi::is_of_its_coll(name, &raw.text) => {
            "it is Open MPI's, and means nothing here".to_owned()
        }
        // A name that only resembles one of Open MPI's seldom means the same.
        nearest if open_mpi::owns(name) && !nearest.is_some_and(|it| is_slip(name, it)) => {
            "it is Open MPI's, and means nothing here".to_owned()
        }
        Some(nearest) => format!("did you mean {nearest}?"),
        None => format!("`{command} --all` lists those that exist"),
    };
    Problem::at(
        &raw.source,
        format!("unknown parameter {}; {remedy}", quoted(&raw.name)),
    )
}

/// The same, for one that [`may_be_of_a_plugin`].
pub(crate) fn no_component(raw: &Raw, name: &str, spellings: &Spellings<'_>) -> Problem {
    let owner = Vec::from_iter(name.split('_').take(2)).join(" component ");
    let remedy = match nearest(name, spellings) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None => "correct the name, or add the plugin's folder to mca_component_path".to_owned(),
    };
    let message = format!(
        "unknown parameter {} cannot take effect, as there is no {}; {remedy}",
        quoted(&raw.name),
        owner.escape_debug()
    );
    Problem::at(&raw.source, message)
}

/// Whether `name` is `known` mistyped, in any word but the first.
fn is_slip(name: &str, known: &str) -> bool {
    name.split('_').next() == known.split('_').next()
        && (distance(name, known) <= 2 || lacks_one_word(name, known))
}

/// The known name that was most likely meant, if any is close.
fn nearest<'a>(name: &str, spellings: &Spellings<'a>) -> Option<&'a str> {
    if name.len() > LONGEST_NAME {
        return None;
    }
    // A variable's prefix copied into a file, or onto the command line.
    let bare = ["mca_", "ompi_mca_"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name);
    let (head, tail) = bare.split_once('_').unwrap_or((bare, bare));
    let (ending, in_base) = (format!("_{tail}"), format!("{head}_base_{tail}"));
    let scored = spellings.iter().map(|(&spelling, target)| {
        let slips = distance(name, spelling).min(distance(bare, spelling));
        // A word left out or exchanged is many slips, but one mistake.
        let score = match slips {
            0 | 1 => slips,
            _ if spelling == in_base => 2,
            _ if lacks_one_word(bare, spelling) => 3,
            2 => 4,
            _ if spelling.ends_with(&ending)
                && (tail.contains('_') || spelling.starts_with(head)) =>
            {
                5
            }
            _ => slips + 3,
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
        .filter(|(score, ..)| *score <= 3 + name.len() / 3)
        .map(|(.., spelling)| spelling)
}

fn lacks_one_word(name: &str, known: &str) -> bool {
    let words: Vec<&str> = known.split('_').collect();
    (0..words.len()).any(|gap| {
        name.split('_')
            .eq(words[..gap].iter().chain(&words[gap + 1..]).copied())
    })
}
