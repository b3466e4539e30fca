//! What the providers offer: predicted at first, and asked for only when it matters.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use mca_core::machine::Machine;
use mca_core::select::PlannedPort;
use mca_core::{Member, Offers, Reason, Refusal, TransportFramework};

use super::{Context, Origin, locked};
use crate::guard::keeping_signals;

#[derive(Debug, Clone, Default)]
pub(super) struct Inventory {
    pub(super) offers: BTreeMap<String, Offers>,
    asked: BTreeSet<String>,
    /// A snapshot's answers. They are given only when asked for, so a replay takes the live path.
    recorded: BTreeMap<String, Offers>,
    /// The one port whose offers are kept, if there is such a limit.
    pub(super) only: Option<String>,
}

impl Inventory {
    /// A copy that has, and will learn of, only the offers of `port`.
    pub(super) fn confined_to(&self, port: &str) -> Self {
        let mut copy = Self {
            only: Some(port.to_owned()),
            ..self.clone()
        };
        copy.confine();
        copy
    }

    fn confine(&mut self) {
        let Some(port) = &self.only else { return };
        for answer in self.offers.values_mut() {
            answer.offers.retain(|offer| match &*offer.nic {
                "" => offer.device == *port,
                nic => nic == port,
            });
        }
    }

    /// Withdraws an offer that would not open.
    pub(super) fn withdraw(&mut self, planned: &PlannedPort, cause: &str) {
        if let Some(offers) = self.offers.get_mut(&planned.port.transport) {
            offers.offers.retain(|offer| *offer != planned.offer);
            offers.refusals.push(Refusal::new(
                Some(&planned.port.nic),
                Reason::CannotOpen,
                cause,
            ));
        }
    }
}

fn marked(mut offers: Offers, predicted: bool) -> Offers {
    offers
        .offers
        .iter_mut()
        .for_each(|offer| offer.predicted = predicted);
    offers
}

impl Context {
    /// A recorded answer, less what the provider's own parameters now rule out. `None` if none is set.
    fn under_settings(
        &self,
        provider: &Member<TransportFramework>,
        machine: &Machine,
        recorded: &Offers,
    ) -> Option<Offers> {
        let mut entries = self.params.iter();
        if !entries.any(|entry| entry.component() == Some(&provider.name) && entry.is_set()) {
            return None;
        }
        let now = provider.component.predict(machine, &self.params);
        let mut answer = recorded.clone();
        for refusal in now.refusals {
            let before = answer.offers.len();
            match refusal.reason {
                Reason::Misconfigured => return Some(Offers::none(refusal.reason, refusal.detail)),
                Reason::Excluded => answer.offers.retain(|offer| {
                    refusal
                        .device
                        .as_ref()
                        .is_some_and(|device| *device != offer.device)
                }),
                _ => {}
            }
            if answer.offers.len() < before {
                answer.refusals.push(refusal);
            }
        }
        let news = now.warnings.into_iter();
        let news = news.filter(|warning| !recorded.warnings.contains(warning));
        answer.warnings.extend(news);
        Some(answer)
    }

    /// `known` under the parameters in force, and a prediction for each provider that it lacks.
    pub(super) fn completed<'a>(
        &self,
        machine: &Machine,
        known: &'a BTreeMap<String, Offers>,
    ) -> Cow<'a, BTreeMap<String, Offers>> {
        let mut all = Cow::Borrowed(known);
        for provider in &self.providers {
            let offers = match known.get(&provider.name) {
                Some(recorded) => self.under_settings(provider, machine, recorded),
                None => Some(marked(
                    provider.component.predict(machine, &self.params),
                    true,
                )),
            };
            if let Some(offers) = offers {
                all.to_mut().insert(provider.name.clone(), offers);
            }
        }
        all
    }

    pub(super) fn predict(&self, mut recorded: BTreeMap<String, Offers>) -> Inventory {
        let is_foreign = |name: &String, _: &mut Offers| {
            self.providers.iter().all(|provider| provider.name != *name)
        };
        let foreign = recorded.extract_if(.., is_foreign).collect();
        Inventory {
            offers: self.completed(&self.machine, &foreign).into_owned(),
            asked: BTreeSet::new(),
            recorded,
            only: None,
        }
    }

    /// Replaces the predictions of these providers by their answers. False if there was none left.
    pub(super) fn ask(&self, inventory: &mut Inventory, names: &[String]) -> bool {
        let mut changed = false;
        for provider in &self.providers {
            let is_wanted =
                names.contains(&provider.name) || provider.component.asked_for(&self.params);
            if !is_wanted || !inventory.asked.insert(provider.name.clone()) {
                continue;
            }
            let answer = if self.origin == Origin::Replayed {
                inventory.recorded.remove(&provider.name).map(|recorded| {
                    let narrowed = self.under_settings(provider, &self.machine, &recorded);
                    narrowed.unwrap_or(recorded)
                })
            } else {
                let offer = || provider.component.offer(&self.machine, &self.params);
                Some(marked(keeping_signals(offer), false))
            };
            if let Some(offers) = answer {
                inventory.offers.insert(provider.name.clone(), offers);
                changed = true;
            }
        }
        inventory.confine();
        changed
    }

    pub(super) fn provider_names(&self) -> Vec<String> {
        Vec::from_iter(self.providers.iter().map(|it| it.name.clone()))
    }

    pub(super) fn ask_all(&self) -> BTreeMap<String, Offers> {
        let mut inventory = locked(&self.inventory);
        self.ask(&mut inventory, &self.provider_names());
        inventory.offers.clone()
    }
}
