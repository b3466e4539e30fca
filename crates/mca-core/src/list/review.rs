//! Holds the lists against everything a host has, so that a term without effect is never passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use mca_param::Layer;

use super::filter::{Filter, List, ListError};
use super::term::{Subject, Term, spellings};

/// What a user should hear about lists that do allow something.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Review {
    /// Terms that do not have the effect their author wanted. `mca_strict` should make these errors.
    pub warnings: Vec<String>,
    /// Where an include list let in something that a lower source had excluded.
    pub notes: Vec<String>,
}

impl Filter {
    /// The include terms that match none of `subjects`.
    pub fn unmatched(&self, subjects: &[Subject]) -> Vec<&str> {
        self.include
            .iter()
            .flat_map(|list| unmatched(list, subjects))
            .map(Term::text)
            .collect()
    }

    /// Checks the lists against all the `subjects` there are.
    ///
    /// # Errors
    /// If there is an include list and it allows none of them.
    pub fn review(&self, subjects: &[Subject]) -> Result<Review, ListError> {
        self.review_wording(subjects, |term, list| matches_nothing(term, list, subjects))
    }

    /// The same, where `stranger` words the warning for an included name that matches nothing, given the list.
    pub(crate) fn review_wording(
        &self,
        subjects: &[Subject],
        stranger: impl Fn(&str, &str) -> String,
    ) -> Result<Review, ListError> {
        let mut review = Review::default();
        if let Some(include) = &self.include {
            let wanted: Vec<&Subject> = subjects
                .iter()
                .filter(|subject| include.find(subject).is_some())
                .collect();
            if wanted.is_empty() {
                return Err(ListError::Unmatched(format!(
                    "{include} matches nothing; {}",
                    present(subjects)
                )));
            }
            for term in unmatched(include, subjects) {
                let (text, list) = (term.text(), include.to_string());
                review.warnings.push(match term.is_name() {
                    true => stranger(text, &list),
                    false => matches_nothing(text, &list, subjects),
                });
            }
            let caught_by = |list: &List| -> Vec<&Subject> {
                wanted
                    .iter()
                    .copied()
                    .filter(|subject| list.find(subject).is_some())
                    .collect()
            };
            let mut clashes = Vec::new();
            for exclude in &self.excludes {
                let caught = caught_by(exclude);
                if !caught.is_empty() {
                    let clash = format!("{}, which {exclude} rules out", names(&caught));
                    clashes.push((exclude.source().layer() == Layer::Override, clash));
                }
            }
            if wanted
                .iter()
                .all(|subject| !self.judge(subject).is_allowed())
            {
                let remedy = match clashes.iter().all(|(locked, _)| *locked) {
                    true => "the site's override always holds, so include something else",
                    false => "change one of them",
                };
                let clashes = Vec::from_iter(clashes.into_iter().map(|(_, clash)| clash));
                return Err(ListError::Unmatched(format!(
                    "{include} asks for {}; {remedy}",
                    clashes.join(", and ")
                )));
            }
            for (locked, clash) in clashes {
                if locked && include.source().layer() > Layer::System {
                    review.warnings.push(format!("{include} asks for {clash}"));
                }
            }
            for replaced in self
                .replaced
                .iter()
                .filter(|list| list.source().layer() != Layer::Default)
            {
                let caught = caught_by(replaced);
                if !caught.is_empty() {
                    review.notes.push(format!(
                        "{include} replaces {replaced}, and so allows {}",
                        names(&caught)
                    ));
                }
            }
        }
        // One exclude list serves many hosts, so a term may well match nothing here. A near miss is another matter.
        for exclude in &self.excludes {
            for term in unmatched(exclude, subjects).map(Term::text) {
                if let Some(meant) = subjects
                    .iter()
                    .flat_map(spellings)
                    .find(|name| name.eq_ignore_ascii_case(term))
                {
                    review.warnings.push(format!(
                        "`{term}` in {exclude} matches nothing; did you mean {meant}?"
                    ));
                }
            }
        }
        Ok(review)
    }

    /// The plain names in the include list, each with the words that cite the list.
    pub(crate) fn included_names(&self) -> impl Iterator<Item = (&str, String)> {
        plain_names(self.include.as_slice())
    }

    /// The plain names in the exclude list, each with the words that cite the list.
    pub(crate) fn excluded_names(&self) -> impl Iterator<Item = (&str, String)> {
        plain_names(&self.excludes)
    }
}

fn matches_nothing(term: &str, list: &str, subjects: &[Subject]) -> String {
    format!("`{term}` in {list} matches nothing; {}", present(subjects))
}

fn plain_names(lists: &[List]) -> impl Iterator<Item = (&str, String)> {
    lists.iter().flat_map(|list| {
        list.terms
            .iter()
            .filter(|term| term.is_name())
            .map(move |term| (term.text(), list.to_string()))
    })
}

fn unmatched<'a>(list: &'a List, subjects: &[Subject]) -> impl Iterator<Item = &'a Term> {
    list.terms
        .iter()
        .filter(|term| !subjects.iter().any(|subject| term.matches(subject)))
}

fn names(subjects: &[&Subject]) -> String {
    let names: BTreeSet<&str> = subjects
        .iter()
        .filter_map(|subject| subject.names.first())
        .map(String::as_str)
        .collect();
    Vec::from_iter(names).join(", ")
}

/// What could have been named, in an order that does not depend on the order of `subjects`.
fn present(subjects: &[Subject]) -> String {
    let mut all: BTreeMap<&str, BTreeSet<IpAddr>> = BTreeMap::new();
    for subject in subjects {
        if let Some(name) = subject.names.first() {
            all.entry(name).or_default().extend(&subject.addresses);
        }
    }
    let described = all
        .iter()
        .map(|(name, addresses)| match addresses.is_empty() {
            true => (*name).to_owned(),
            false => format!(
                "{name} ({})",
                addresses
                    .iter()
                    .map(IpAddr::to_string)
                    .collect::<Vec<_>>()
                    .join(" ")
            ),
        });
    match all.is_empty() {
        true => "there is nothing to choose from".to_owned(),
        false => format!("choose from {}", described.collect::<Vec<_>>().join(", ")),
    }
}
