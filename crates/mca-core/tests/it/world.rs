//! Made-up hosts and providers.

use std::collections::BTreeMap;
use std::sync::Arc;

use mca_core::job::{AgreeError, Card, Lineup, Route, agree, route};
use mca_core::link::{Identity, Link, LinkError};
use mca_core::machine::{self, Domain, Fabric, Gpu, Machine, Nic, PortState, Process};
use mca_core::param::{Kind, Param, Params, Sources};
use mca_core::select::{Choice, Host, Peers, Plan, SelectError, Selector};
use mca_core::{
    Catalog, Component, Description, Family, ListRule, ListSubject, Offer, Offers, Opening, Origin,
    Provider, Reason, TransportFramework,
};

const GIGABIT: u64 = 1_000_000_000;

/// A provider that offers what a real one of its kind would.
#[derive(Debug, Clone, Default)]
pub(crate) struct Mock {
    pub(crate) name: &'static str,
    pub(crate) priority: i32,
    pub(crate) memory: bool,
    /// Its drivers for interfaces and for RDMA ports, the preferred first.
    pub(crate) sockets: Vec<&'static str>,
    pub(crate) rdma: Vec<&'static str>,
    pub(crate) absent: bool,
    pub(crate) asked_for: bool,
    pub(crate) gpu_memory: bool,
    pub(crate) unregistered: bool,
    pub(crate) unbound: bool,
}

impl Mock {
    pub(crate) fn named(name: &'static str) -> Self {
        let (priority, sockets, rdma) = match name {
            "shm" => (100, vec![], vec![]),
            "ucx" => (60, vec!["tcp"], vec!["ib"]),
            "ofi" => (50, vec!["tcp;ofi_rxm"], vec!["verbs;ofi_rxm"]),
            "tcp" => (30, vec![""], vec![]),
            _ => (40, vec![], vec![""]),
        };
        Self {
            name,
            priority,
            sockets,
            rdma,
            memory: name == "shm",
            ..Self::default()
        }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

pub(crate) fn mocks(names: &'static str) -> Vec<Mock> {
    names.split(' ').map(Mock::named).collect()
}

impl Component for Mock {
    fn describe(&self) -> Description {
        let lists = [
            "if_include",
            "if_exclude",
            "provider_include",
            "provider_exclude",
        ];
        let lists = lists.map(|name| Param::new(name, Kind::List, "", "A list"));
        lists.into_iter().fold(
            Description::new(self.name, "1", self.priority, "A mock"),
            Description::param,
        )
    }
}

impl Provider for Mock {
    fn predict(&self, machine: &Machine, _: &Params) -> Offers {
        if self.absent {
            return Offers::none(
                Reason::Library,
                format!("lib{}.so is not installed", self.name),
            );
        }
        let mut all = Offers::default();
        if self.memory {
            let mut offer = Offer::new(&Nic::default(), "memory", Fabric::Memory);
            (offer.remote_memory, offer.gpu_memory) = (true, self.gpu_memory);
            all.offers.push(offer);
        }
        for nic in &machine.nics {
            let sockets = nic.interface.iter().flat_map(|name| {
                self.sockets
                    .iter()
                    .map(move |d| (name, d, Fabric::Ethernet))
            });
            let rdma = nic
                .rdma
                .iter()
                .flat_map(|_| self.rdma.iter().map(|d| (&nic.name, d, nic.fabric)));
            for (preference, (device, driver, fabric)) in (0..).zip(sockets.chain(rdma)) {
                let mut offer = Offer::new(nic, device, fabric);
                offer.driver = (*driver).to_owned();
                offer.preference = preference;
                offer.remote_memory = self.name != "tcp";
                offer.needs_registration = fabric.is_rdma() && !self.unregistered;
                offer.gpu_memory = self.gpu_memory;
                offer.binds_device = !self.unbound;
                if !matches!(fabric, Fabric::Ethernet | Fabric::Roce) || !machine.addresses_known {
                    all.offers.push(offer);
                    continue;
                }
                for &address in &nic.addresses {
                    offer.address = Some(address);
                    all.offers.push(offer.clone());
                }
            }
        }
        all
    }

    fn lists(&self) -> Vec<ListRule> {
        vec![
            ListRule::new("if", ListSubject::Port),
            ListRule::new("provider", ListSubject::Driver),
        ]
    }

    fn asked_for(&self, _: &Params) -> bool {
        self.asked_for
    }

    fn open(&self, _: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        Err(LinkError::new("a mock has no links"))
    }
}

pub(crate) fn eth(name: &str, addresses: &str) -> Nic {
    Nic::interface(name).at(addresses)
}

pub(crate) fn ib(device: &str) -> Nic {
    Nic::rdma(device, 1, Fabric::InfiniBand)
}

pub(crate) fn roce(device: &str, addresses: &str) -> Nic {
    Nic::rdma(device, 1, Fabric::Roce).at(addresses)
}

/// Describes a NIC a word at a time.
pub(crate) trait Described: Sized {
    fn with(self, change: impl FnOnce(&mut Nic)) -> Nic;

    fn at(self, addresses: &str) -> Nic {
        self.with(|nic| {
            nic.addresses = addresses
                .split_whitespace()
                .map(|at| at.parse().unwrap())
                .collect()
        })
    }
    fn beside(self, cpus: &str) -> Nic {
        self.with(|nic| nic.location.cpus = cpus.parse().unwrap())
    }
    fn under(self, bridges: &str) -> Nic {
        self.with(|nic| nic.location.bridges = bridges.split('/').map(str::to_owned).collect())
    }
    fn gigabits(self, rate: u64) -> Nic {
        self.with(|nic| nic.bandwidth = Some(rate * GIGABIT))
    }
    fn in_slot(self, pci: &str, gigabits: u64) -> Nic {
        self.with(|nic| {
            (nic.location.pci, nic.location.slot_bandwidth) =
                (pci.parse().ok(), Some(gigabits * GIGABIT))
        })
    }
    fn routed(self, destination: &str) -> Nic {
        self.with(|nic| {
            nic.routes
                .push(machine::Route::new(destination.parse().unwrap(), true))
        })
    }
    fn with_interface(self, name: &str, addresses: &str) -> Nic {
        self.with(|nic| nic.interface = Some(name.to_owned()))
            .at(addresses)
    }
    fn down(self) -> Nic {
        self.with(|nic| nic.state = PortState::Down)
    }
}

impl Described for Nic {
    fn with(mut self, change: impl FnOnce(&mut Nic)) -> Nic {
        change(&mut self);
        self
    }
}

/// Two packages, of CPUs 0-15 and 16-31, with loopback and these NICs.
pub(crate) fn machine(name: &str, nics: impl IntoIterator<Item = Nic>) -> Machine {
    let mut machine = Machine::default();
    [machine.name, machine.host_id, machine.memory_id] = [name; 3].map(str::to_owned);
    machine.addresses_known = true;
    machine.cpus = (0..32).collect();
    machine.packages = vec![
        Domain::new(0, (0..16).collect()),
        Domain::new(1, (16..32).collect()),
    ];
    machine.numa_nodes.clone_from(&machine.packages);
    let loopback = eth("lo", "127.0.0.1/8 ::1/128")
        .with(|nic| (nic.fabric, nic.is_virtual) = (Fabric::Loopback, true));
    machine.nics = nics.into_iter().chain([loopback]).collect();
    machine
}

pub(crate) fn gpu(pci: &str, bridges: &str, cpus: &str) -> Gpu {
    let mut gpu = Gpu::default();
    gpu.location = Nic::default().under(bridges).beside(cpus).location;
    gpu.location.pci = pci.parse().ok();
    gpu
}

pub(crate) fn on_cpus(cpus: &str, local_rank: u32) -> Process {
    let mut process = Process::default();
    (process.cpus, process.local_rank) = (cpus.parse().unwrap(), local_rank);
    process
}

pub(crate) fn on_gpu(pci: &str) -> Process {
    let mut process = Process::default();
    process.gpu = pci.parse().ok();
    process
}

/// `name=value` pairs, each name without its `transport_`.
pub(crate) fn settings(pairs: &str) -> Sources {
    let pairs = pairs
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    pairs.fold(Sources::none(), |sources, (name, value)| match name {
        "transport" => sources.set(name, value),
        _ => sources.set(format!("transport_{name}"), value),
    })
}

/// A machine with its providers' offers and its parameters.
#[derive(Debug, Clone)]
pub(crate) struct Site {
    pub(crate) selector: Selector,
    pub(crate) machine: Machine,
    pub(crate) offers: BTreeMap<String, Offers>,
}

impl Site {
    /// With shm, tcp and verbs.
    pub(crate) fn new(machine: Machine, pairs: &str) -> Self {
        Self::with(machine, &mocks("shm tcp verbs"), &settings(pairs))
    }

    pub(crate) fn with(machine: Machine, providers: &[Mock], sources: &Sources) -> Self {
        let mut catalog = Catalog::new();
        for provider in providers {
            catalog
                .add::<TransportFramework>(Arc::new(provider.clone()), Origin::Linked)
                .unwrap();
        }
        let params = sources.resolve(&catalog.registry()).unwrap();
        let offers = providers
            .iter()
            .map(|mock| (mock.name.to_owned(), mock.predict(&machine, &params)));
        Self {
            selector: Selector::new(&catalog, &params).unwrap(),
            offers: offers.collect(),
            machine,
        }
    }

    /// The same parameters on another machine, without resolving them again.
    pub(crate) fn on(&self, machine: Machine, providers: &[Mock], params: &Params) -> Self {
        let offers = providers
            .iter()
            .map(|mock| (mock.name.to_owned(), mock.predict(&machine, params)));
        Self {
            selector: self.selector.clone(),
            offers: offers.collect(),
            machine,
        }
    }

    pub(crate) fn host(&self) -> Result<Host<'_>, SelectError> {
        self.selector.host(&self.machine, &self.offers)
    }

    pub(crate) fn choose_for(&self, process: &Process) -> Result<Choice, SelectError> {
        self.host()?.choose(process, Peers::OtherHosts)
    }

    pub(crate) fn choose(&self) -> Result<Choice, SelectError> {
        self.choose_for(&Process::default())
    }

    pub(crate) fn choices(&self, ranks: &[Process]) -> Result<Vec<Choice>, SelectError> {
        let host = self.host()?;
        let plan = Plan::new(&host, ranks, Peers::OtherHosts)?;
        (0..ranks.len()).map(|rank| plan.choice(rank)).collect()
    }

    pub(crate) fn plan(&self, ranks: &[Process]) -> Vec<String> {
        let plan = self.choices(ranks).unwrap();
        plan.iter()
            .map(|choice| choice.nic().name.clone())
            .collect()
    }

    /// The card of a process that opens before it knows its peers.
    pub(crate) fn card(&self, id: u64) -> Card {
        let lineup = Lineup::alone(&self.host().unwrap(), &Process::default(), Peers::AnyHost);
        lineup.unwrap().card(Identity::new(id, [0xa5; 16]))
    }

    pub(crate) fn introduction(&self, id: u64, process: &Process) -> Card {
        match Lineup::of_all(&self.host().unwrap(), process, Peers::AnyHost) {
            Ok(all) => all.card(Identity::new(id, [0; 16])),
            Err(error) => Card::of_failure(&self.machine.name, &error.to_string()),
        }
    }
}

/// The cards of a job after both rounds.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) family: Option<Family>,
    pub(crate) cards: Vec<Card>,
    pub(crate) choices: Vec<Choice>,
}

impl Job {
    pub(crate) fn of(sites: &[&Site]) -> Result<Self, AgreeError> {
        Self::of_ranks(&Vec::from_iter(
            sites.iter().map(|&site| (site, Process::default())),
        ))
    }

    pub(crate) fn of_ranks(ranks: &[(&Site, Process)]) -> Result<Self, AgreeError> {
        let introductions = introductions(ranks);
        let family = agree(&introductions)?.family;
        let open = |(rank, (site, _)): (usize, &(&Site, Process))| {
            let lineup =
                Lineup::among(&site.host().unwrap(), &introductions, rank, family).unwrap();
            // Ids are drawn afresh, so they may order two cards the other way.
            let id = (rank as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (lineup.card(Identity::new(id, [0xa5; 16])), lineup.choice)
        };
        let (cards, choices): (Vec<_>, _) = ranks.iter().enumerate().map(open).unzip();
        let family = agree(&cards)
            .expect("what was opened should join every pair")
            .family;
        Ok(Self {
            family,
            cards,
            choices,
        })
    }

    pub(crate) fn route(&self, from: usize, to: usize) -> Route {
        route(&self.cards[from], &self.cards[to], self.family).unwrap()
    }

    /// Each lane as `transport local-remote`.
    pub(crate) fn lanes(&self, from: usize, to: usize) -> Vec<String> {
        described(&self.cards[from], &self.cards[to], &self.route(from, to))
    }
}

pub(crate) fn introductions(ranks: &[(&Site, Process)]) -> Vec<Card> {
    let introduce =
        |(id, (site, process)): (u64, &(&Site, Process))| site.introduction(id, process);
    (0..).zip(ranks).map(introduce).collect()
}

pub(crate) fn described(mine: &Card, theirs: &Card, route: &Route) -> Vec<String> {
    let ends = route
        .lanes
        .iter()
        .map(|lane| (&mine.ports()[lane.local], &theirs.ports()[lane.remote]));
    ends.map(|(own, other)| format!("{} {}-{}", own.transport, own.nic, other.nic))
        .collect()
}

/// As `transport nic`.
pub(crate) fn chosen(choice: &Choice) -> String {
    format!("{} {}", choice.transport(), choice.nic().name)
}

/// Why the first such candidate lost.
pub(crate) fn lost<'a>(choice: &'a Choice, transport: &str, nic: &str) -> (Reason, &'a str) {
    let mut all = choice.rejected().filter(|lost| lost.transport == transport);
    let lost = all.find(|lost| lost.nic.as_deref().unwrap_or_default() == nic);
    lost.map(|lost| (lost.reason, &*lost.detail))
        .unwrap_or_else(|| panic!("{transport} {nic} did not lose: {choice:#?}"))
}

#[track_caller]
pub(crate) fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    assert!(
        words.iter().all(|word| text.contains(word)),
        "{words:?} are not all in: {text}"
    );
}
