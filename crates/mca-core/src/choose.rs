//! Selection among the components of any framework, by list and priority.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use mca_param::Params;

use crate::catalog::{Catalog, Listing, Origin, Unloaded};
use crate::framework::{Framework, Selection};
use crate::list::{Filter, ListError, Review, Subject};
use crate::log::Log;
use crate::offer::Reason;
use crate::provider::TransportFramework;

/// A component that its framework's list allows.
#[non_exhaustive]
pub struct Member<F: Framework> {
    /// Its name.
    pub name: String,
    /// Its priority, as the parameters have it.
    pub priority: i32,
    /// Whether an include list asks for it.
    pub included: bool,
    /// Where it came from.
    pub origin: Origin,
    /// The component.
    pub component: Arc<F::Component>,
}

/// A component that is not used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loser {
    /// Its name.
    pub name: String,
    /// The kind of reason.
    pub cause: Loss,
    /// The reason in words.
    pub detail: String,
}

/// Why a component is not used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The framework's list does not allow it.
    Excluded,
    /// It is not loaded, or it declined.
    Unavailable,
    /// The framework takes one component, and one of higher priority is available.
    Outranked,
}

impl From<Loss> for Reason {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::Excluded => Self::Excluded,
            _ => Self::Library,
        }
    }
}

/// The outcome of a selection. Each component of the framework is either chosen or a loser.
#[non_exhaustive]
pub struct Selected<F: Framework> {
    /// Highest priority first; among equals, by name.
    pub chosen: Vec<Member<F>>,
    /// By name.
    pub losers: Vec<Loser>,
    /// What to tell the user about the list.
    pub review: Review,
}

impl<F: Framework> Selected<F> {
    /// The best component, for a caller that cannot do without one.
    ///
    /// # Errors
    /// If none was chosen, with the reason for each.
    pub fn one(self) -> Result<Member<F>, ListError> {
        self.chosen.into_iter().next().ok_or_else(|| {
            let mut message = format!("no {} component can be used", F::NAME);
            for Loser { name, detail, .. } in &self.losers {
                message += &format!("\n  {name}: {detail}");
            }
            if self.losers.is_empty() {
                message += ": there are none";
            }
            ListError::Unmatched(message)
        })
    }
}

impl Catalog {
    /// A framework's list as it applies to its components, and to those in plugin files of these names.
    ///
    /// Unstable.
    pub fn filter(
        &self,
        framework: &str,
        params: &Params,
        files: &[&str],
    ) -> Result<Filter, ListError> {
        let mut filter = Filter::from_list(params, framework)?;
        for listing in self.listings_of(framework) {
            for alias in &listing.description.aliases {
                filter.alias(alias, &listing.description.name);
            }
        }
        let names = self
            .names(framework)
            .into_iter()
            .chain(files.iter().copied());
        let subjects: Vec<_> = names.map(|name| Subject::new([name])).collect();
        Ok(filter.yielding(&[&filter], subjects.iter()))
    }

    /// Every component of `F` that its list allows, best first. None of them is asked anything.
    ///
    /// # Errors
    /// If the list is malformed, asks for a plugin that failed to load, or is an include list that allows none.
    pub fn candidates<F: Framework>(&self, params: &Params) -> Result<Selected<F>, ListError> {
        let named = self.check_framework::<F>();
        named.map_err(|error| ListError::Invalid(error.to_string()))?;
        let filter = self.filter(F::NAME, params, &[])?;
        // A site's `transport` list also reaches runtimes that have only sockets of their own.
        let is_moot = F::NAME == TransportFramework::NAME && self.names(F::NAME).is_empty();
        let mut selected = Selected {
            chosen: Vec::new(),
            losers: Vec::new(),
            review: match is_moot {
                true => Review::default(),
                false => self.review(F::NAME, &filter)?,
            },
        };
        for listing in self.listings() {
            let Some(component) = listing.component::<F>() else {
                continue;
            };
            let name = listing.description.name.clone();
            let verdict = filter.judge(&Subject::new([&name]));
            if verdict.is_allowed() {
                let priority = params.get(&format!("{}_{name}_priority", F::NAME));
                let priority = priority.map_err(|error| ListError::Invalid(error.to_string()))?;
                selected.chosen.push(Member {
                    name,
                    priority,
                    included: verdict.is_included(),
                    origin: listing.origin.clone(),
                    component,
                });
            } else {
                selected.losers.push(Loser {
                    name,
                    cause: Loss::Excluded,
                    detail: verdict.to_string(),
                });
            }
        }
        for plugin in self.unloaded().filter(|plugin| plugin.framework == F::NAME) {
            let verdict = filter.judge(&Subject::new([&plugin.name]));
            let (cause, detail) = match verdict.is_allowed() {
                true => (
                    Loss::Unavailable,
                    format!("{}: {}", plugin.origin, plugin.reason),
                ),
                false => (Loss::Excluded, verdict.to_string()),
            };
            selected.losers.push(Loser {
                name: plugin.name.clone(),
                cause,
                detail,
            });
        }
        selected
            .chosen
            .sort_by_key(|member| Reverse(member.priority));
        selected.losers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(selected)
    }

    /// Asks the [`candidates`](Self::candidates), best first, whether they are available; an `Err` from `ask` says
    /// why one is not. A single-select framework stops at the first that is, and never asks the rest.
    ///
    /// # Errors
    /// As `candidates`, and under `mca_strict` on a warning about the list. That none is available is not an
    /// error until [`Selected::one`].
    pub fn select<F: Framework>(
        &self,
        params: &Params,
        mut ask: impl FnMut(&Member<F>) -> Result<(), String>,
    ) -> Result<Selected<F>, ListError> {
        let mut selected = self.candidates::<F>(params)?;
        if !selected.review.warnings.is_empty() && params.get("mca_strict") == Ok(true) {
            return Err(ListError::Invalid(format!(
                "{} (mca_strict makes this warning an error)",
                selected.review.warnings.join("; ")
            )));
        }
        for member in std::mem::take(&mut selected.chosen) {
            let answer = match selected
                .chosen
                .first()
                .filter(|_| F::SELECTION == Selection::Single)
            {
                Some(best) if best.priority == member.priority => Err((
                    Loss::Outranked,
                    format!(
                        "{} also has priority {}, and comes first by name",
                        best.name, best.priority
                    ),
                )),
                Some(best) => Err((
                    Loss::Outranked,
                    format!(
                        "priority {} is below {}'s {}",
                        member.priority, best.name, best.priority
                    ),
                )),
                None => ask(&member).map_err(|detail| (Loss::Unavailable, detail)),
            };
            match answer {
                Ok(()) => selected.chosen.push(member),
                Err((cause, detail)) => selected.losers.push(Loser {
                    name: member.name,
                    cause,
                    detail,
                }),
            }
        }
        selected.losers.sort_by(|a, b| a.name.cmp(&b.name));
        let log = Log::framework(params, F::NAME);
        for Member { name, priority, .. } in &selected.chosen {
            crate::log!(log, INFO, "using {name} (priority {priority})");
        }
        for Loser { name, detail, .. } in &selected.losers {
            crate::log!(log, INFO, "not using {name}: {detail}");
        }
        Ok(selected)
    }

    /// The warnings about each list, so that a slip shows before its framework is used. A choice carries those
    /// of `transport`.
    ///
    /// Unstable.
    pub fn review_lists(&self, params: &Params) -> Result<Vec<String>, ListError> {
        let mut warnings = Vec::new();
        for framework in self.frameworks() {
            let has_components = self.listings_of(framework).next().is_some();
            if has_components && framework != TransportFramework::NAME {
                let filter = self.filter(framework, params, &[])?;
                warnings.extend(self.review(framework, &filter)?.warnings);
            }
        }
        Ok(warnings)
    }

    fn listings_of(&self, framework: &str) -> impl Iterator<Item = &Listing> {
        self.listings().filter(move |it| it.framework == framework)
    }

    /// The names of a framework's components, and of its plugin files that are not loaded.
    fn names(&self, framework: &str) -> BTreeSet<&str> {
        let loaded = self.listings_of(framework);
        let loaded = loaded.map(|own| &*own.description.name);
        let unloaded = self.unloaded().filter(|own| own.framework == framework);
        loaded.chain(unloaded.map(|own| &*own.name)).collect()
    }

    fn review(&self, framework: &str, filter: &Filter) -> Result<Review, ListError> {
        let names: Vec<&str> = self
            .listings_of(framework)
            .map(|listing| listing.description.name.as_str())
            .collect();
        // A list with a slip in it leaves the file that was meant unopened.
        let all = Vec::from_iter(self.names(framework));
        let meant = |term: &str| {
            all.iter()
                .find(|name| strsim::damerau_levenshtein(term, name) == 1)
        };
        let known = match all.is_empty() {
            true => "there are none".to_owned(),
            false => format!("choose from {}", all.join(", ")),
        };
        for (term, list) in filter
            .included_names()
            .filter(|(term, _)| !names.contains(term))
        {
            let is_it = |plugin: &&Unloaded| plugin.framework == framework && plugin.name == term;
            if let Some(Unloaded { origin, reason, .. }) = self.unloaded().find(is_it) {
                return Err(ListError::Unmatched(format!(
                    "{list} asks for {term}, which is not loaded: {origin}: {reason}"
                )));
            }
        }
        let stranger = |term: &str, list: &str| {
            let guess = meant(term).map(|name| format!(" (did you mean {name}?)"));
            let guess = guess.unwrap_or_default();
            format!("{list}: there is no {framework} component `{term}`{guess}; {known}")
        };
        let subjects: Vec<_> = names.iter().map(|&name| Subject::new([name])).collect();
        if let Some((term, list)) = filter.included_names().next()
            && filter.unmatched(&subjects).len() == filter.unmatched(&[]).len()
        {
            return Err(ListError::Invalid(stranger(term, &list)));
        }
        let mut review = filter.review_wording(&subjects, stranger)?;
        for (term, list) in filter
            .excluded_names()
            .filter(|(term, _)| !all.contains(term))
        {
            review.warnings.extend(
                meant(term).map(|name| {
                    format!("`{term}` in {list} matches nothing; did you mean {name}?")
                }),
            );
        }
        Ok(review)
    }
}

// Derived implementations would ask these traits of `F` and of its components.
impl<F: Framework> Clone for Member<F> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            origin: self.origin.clone(),
            component: Arc::clone(&self.component),
            ..*self
        }
    }
}

impl<F: Framework> fmt::Debug for Member<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("name", &self.name)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}

impl<F: Framework> fmt::Debug for Selected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selected")
            .field("chosen", &self.chosen)
            .field("losers", &self.losers)
            .field("review", &self.review)
            .finish()
    }
}
