//! A framework that a runtime declares for itself.

use std::sync::{Arc, Mutex};

use mca_core::param::{Kind, Param, Params, Sources};
use mca_core::{
    Catalog, Component, Description, Framework, ListError, Log, Loss, Origin, Selected, Selection,
};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::world::assert_says;

trait Store: Component {
    fn mounted(&self) -> Result<(), String>;
}

/// Takes one component.
enum Checkpoint {}

impl Framework for Checkpoint {
    const NAME: &'static str = "checkpoint";
    const SELECTION: Selection = Selection::Single;
    type Component = dyn Store;

    fn params() -> Vec<Param> {
        vec![Param::new(
            "interval",
            Kind::Duration,
            "10min",
            "Time between checkpoints",
        )]
    }
}

/// Takes every component.
enum Mirror {}

impl Framework for Mirror {
    const NAME: &'static str = "mirror";
    const SELECTION: Selection = Selection::Multiple;
    type Component = dyn Store;
}

#[derive(Clone, Copy)]
struct Disk(&'static str, i32);

impl Component for Disk {
    fn describe(&self) -> Description {
        Description::new(self.0, "1.0", self.1, "A place for checkpoints")
            .param(Param::new(
                "block",
                Kind::size(1..=1 << 30),
                "1m",
                "Bytes written at a time",
            ))
            .alias(&format!("old{}", self.0))
            .verbose_synonym(&format!("crs_{}_verbose", self.0))
    }
}

impl Store for Disk {
    fn mounted(&self) -> Result<(), String> {
        if self.0 == "nvme" {
            Err("/nvme is not mounted".into())
        } else {
            Ok(())
        }
    }
}

const DISKS: [Disk; 4] = [
    Disk("nvme", 90),
    Disk("lustre", 50),
    Disk("nfs", 10),
    Disk("tape", 10),
];

mca_core::register!(Checkpoint, DISKS[3]);
mca_core::register!(Checkpoint, DISKS[1]);
mca_core::register!(Checkpoint, DISKS[0]);
mca_core::register!(Checkpoint, DISKS[2]);

fn params(catalog: &Catalog, settings: &[(&str, &str)]) -> Params {
    let sources = settings
        .iter()
        .fold(Sources::none(), |sources, (name, value)| {
            sources.set(name, value)
        });
    let params = sources.resolve(&catalog.registry()).unwrap();
    assert_eq!(params.warnings(), []);
    params
}

fn select<F: Framework<Component = dyn Store>>(
    catalog: &Catalog,
    settings: &[(&str, &str)],
) -> Result<Selected<F>, ListError> {
    catalog.select::<F>(&params(catalog, settings), |member| {
        member.component.mounted()
    })
}

fn outcome<F: Framework>(selected: &Selected<F>) -> (Vec<&str>, Vec<(&str, Loss)>) {
    let chosen = selected.chosen.iter().map(|member| member.name.as_str());
    (
        chosen.collect(),
        selected
            .losers
            .iter()
            .map(|loser| (loser.name.as_str(), loser.cause))
            .collect(),
    )
}

#[test]
fn registering_gives_parameters_and_a_listing() {
    let catalog = Catalog::linked();
    let listed = catalog
        .listings()
        .filter(|listing| listing.framework == "checkpoint");
    assert_eq!(
        Vec::from_iter(listed.map(|listing| &listing.description.name)),
        ["lustre", "nfs", "nvme", "tape"]
    );
    let params = params(&catalog, &[("checkpoint_nfs_block", "4k")]);
    assert_eq!(params.get("checkpoint_nfs_block"), Ok(4096));
    assert_eq!(params.get("checkpoint_lustre_priority"), Ok(50));
    assert_eq!(params.text("checkpoint_interval"), Some("600s"));
}

#[test]
fn single_select_takes_the_best_available_and_asks_no_further() {
    let catalog = Catalog::linked();
    let mut asked = Vec::new();
    let selected =
        catalog.select::<Checkpoint>(&params(&catalog, &[("checkpoint", "^tape")]), |member| {
            asked.push(member.name.clone());
            member.component.mounted()
        });
    let selected = selected.unwrap();
    assert_eq!(asked, ["nvme", "lustre"]);
    let losers = vec![
        ("nfs", Loss::Outranked),
        ("nvme", Loss::Unavailable),
        ("tape", Loss::Excluded),
    ];
    assert_eq!(outcome(&selected), (vec!["lustre"], losers));
    assert_eq!(
        Vec::from_iter(selected.losers.iter().map(|loser| &loser.detail)),
        [
            "priority 10 is below lustre's 50",
            "/nvme is not mounted",
            "excluded by checkpoint=^tape from API call"
        ]
    );
    let raised = select::<Checkpoint>(&catalog, &[("checkpoint_tape_priority", "51")]).unwrap();
    assert_eq!(raised.chosen[0].name, "tape");
}

#[test]
fn multi_select_takes_all_available_whatever_the_order_of_adding() {
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [3, 0, 2, 1]] {
        let mut catalog = Catalog::new();
        for index in order {
            catalog
                .add::<Mirror>(Arc::new(DISKS[index]), Origin::Linked)
                .unwrap();
        }
        let selected = select::<Mirror>(&catalog, &[]).unwrap();
        assert_eq!(
            outcome(&selected),
            (
                vec!["lustre", "nfs", "tape"],
                vec![("nvme", Loss::Unavailable)]
            )
        );
    }
}

#[test]
fn a_list_that_names_no_component_says_what_exists() {
    let mut catalog = Catalog::linked();
    let error = select::<Checkpoint>(&catalog, &[("checkpoint", "lustr")])
        .unwrap_err()
        .to_string();
    let partly = select::<Checkpoint>(&catalog, &[("checkpoint", "nfs,lustr")]).unwrap();
    assert_eq!(
        partly.review.warnings,
        [error.replace("=lustr", "=nfs,lustr")]
    );
    assert!(
        error.ends_with("`lustr` (did you mean lustre?); choose from lustre, nfs, nvme, tape"),
        "{error}"
    );

    let warnings = select::<Checkpoint>(&catalog, &[("checkpoint", "^tpae,ceph")])
        .unwrap()
        .review
        .warnings;
    assert!(
        matches!(&warnings[..], [only] if only.ends_with("did you mean tape?")),
        "{warnings:?}"
    );

    catalog.add_unloaded(
        "checkpoint",
        "ceph",
        Origin::File("/plugins/ceph.so".into()),
        "it is stale",
    );
    let error = select::<Checkpoint>(&catalog, &[("checkpoint", "nfs,ceph")])
        .unwrap_err()
        .to_string();
    assert!(error.ends_with("/plugins/ceph.so: it is stale"), "{error}");
    assert!(
        outcome(&select::<Checkpoint>(&catalog, &[]).unwrap())
            .1
            .contains(&("ceph", Loss::Unavailable))
    );
}

#[test]
fn a_faulty_component_is_refused_and_spoils_nothing() {
    let mut catalog = Catalog::linked();
    for (added, cause) in [
        (
            catalog.add::<Checkpoint>(Arc::new(Disk("Bad name", 1)), Origin::Linked),
            "cannot name a component",
        ),
        (
            catalog.add::<Mirror>(Arc::new(DISKS[2]), Origin::Linked),
            "crs_nfs_verbose",
        ),
    ] {
        assert!(added.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert_eq!(
        select::<Checkpoint>(&catalog, &[]).unwrap().chosen[0].name,
        "lustre"
    );
}

#[derive(Clone, Default)]
struct Levels(Arc<Mutex<Vec<Level>>>);

impl<S: Subscriber> Layer<S> for Levels {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        self.0.lock().unwrap().push(*event.metadata().level());
    }
}

#[test]
fn verbosity_decides_which_events_a_component_emits() {
    let catalog = Catalog::linked();
    let all = [Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    for (settings, count) in [
        (&[][..], 1),
        (&[("checkpoint_nfs_verbose", "none")], 0),
        (&[("checkpoint_nfs_verbose", "1")], 2),
        (&[("crs_nfs_verbose", "max")], 4),
        (&[("checkpoint_tape_verbose", "max")], 1),
        (&[("checkpoint_base_verbose", "40")], 3),
        (
            &[
                ("checkpoint_base_verbose", "40"),
                ("checkpoint_nfs_verbose", "0"),
            ],
            1,
        ),
    ] {
        let log = Log::component(&params(&catalog, settings), "checkpoint", "nfs");
        let seen = Levels::default();
        tracing::subscriber::with_default(
            tracing_subscriber::registry().with(seen.clone()),
            || {
                mca_core::log!(log, WARN, "nearly full");
                mca_core::log!(log, INFO, "mounted");
                mca_core::log!(log, DEBUG, "wrote {count} files");
                mca_core::log!(log, TRACE, "wrote a block");
            },
        );
        assert_eq!(*seen.0.lock().unwrap(), all[..count], "{settings:?}");
    }
}

#[test]
fn strict_makes_a_warning_about_the_list_an_error() {
    let settings = [("checkpoint", "ceph,nfs"), ("mca_strict", "1")];
    let error = select::<Checkpoint>(&Catalog::linked(), &settings).unwrap_err();
    assert_says(error, &["`ceph`", "mca_strict"]);
}

#[test]
fn one_gives_the_winner_or_every_reason() {
    let one = |list| select::<Checkpoint>(&Catalog::linked(), &[("checkpoint", list)])?.one();
    assert_eq!(one("").unwrap().name, "lustre");
    let reasons = [
        "no checkpoint component",
        "nvme: /nvme is not mounted",
        "nfs: not in checkpoint=nvme",
    ];
    assert_says(one("nvme").unwrap_err(), &reasons);
}

#[test]
fn an_alias_names_a_component_in_lists_and_parameters() {
    let mut catalog = Catalog::linked();
    let winner = |list| {
        let selected = select::<Checkpoint>(&catalog, &[("checkpoint", list), ("mca_strict", "1")]);
        selected.unwrap().one().unwrap().name
    };
    assert_eq!(
        [winner("OldTape"), winner("^oldlustre"), winner("^old*")],
        ["tape", "nfs", "lustre"]
    );
    let params = params(&catalog, &[("checkpoint_oldnfs_block", "4k")]);
    assert_eq!(params.get("checkpoint_nfs_block"), Ok(4096));
    let error = catalog.add::<Checkpoint>(Arc::new(Disk("oldnfs", 1)), Origin::Linked);
    assert_says(
        error.unwrap_err(),
        &["already a checkpoint component oldnfs"],
    );
}

#[test]
fn a_runtimes_list_of_components_gives_way_to_the_users() {
    let catalog = Catalog::linked();
    for (default, user, expected) in [
        ("nfs", "^nfs", "lustre"),
        ("nfs,tape", "^nfs", "tape"),
        ("^lustre", "^nfs", "tape"),
        ("^lustre", "lustre", "lustre"),
    ] {
        let sources = Sources::none().default_value("checkpoint", default);
        let params = sources
            .set("checkpoint", user)
            .resolve(&catalog.registry())
            .unwrap();
        let selected = catalog.select::<Checkpoint>(&params, |member| member.component.mounted());
        assert_eq!(
            selected.unwrap().one().unwrap().name,
            expected,
            "{default} {user}"
        );
    }
}

#[test]
fn a_component_that_registered_itself_may_be_added_too() {
    let mut catalog = Catalog::linked();
    let mut add = || catalog.add::<Checkpoint>(Arc::new(DISKS[1]), Origin::Linked);
    assert_eq!(add(), Ok(()));
    assert_says(add().unwrap_err(), &["already"]);
}

#[test]
fn a_frameworks_name_is_its_own_and_well_formed() {
    struct Named<const N: usize>;
    impl<const N: usize> Framework for Named<N> {
        const NAME: &'static str = ["transport", "bootstrap", "checkpoint", "mca", "kv_cache"][N];
        const SELECTION: Selection = Selection::Single;
        type Component = dyn Store;
    }
    fn refused<F: Framework<Component = dyn Store>>(cause: &str) {
        let mut catalog = Catalog::linked();
        let said = [F::NAME, cause, "Named<"];
        let added = catalog.add::<F>(Arc::new(DISKS[0]), Origin::Linked);
        assert_says(added.unwrap_err(), &said);
        assert_says(select::<F>(&catalog, &[]).unwrap_err(), &said);
        // As `register!` does.
        mca_core::__private::link::<F>(&mut catalog, Arc::new(DISKS[0]));
        assert_says(
            Sources::none().resolve(&catalog.registry()).unwrap_err(),
            &said,
        );
    }
    refused::<Named<0>>("TransportFramework");
    refused::<Named<1>>("both named");
    refused::<Named<2>>("Checkpoint");
    refused::<Named<3>>("cannot name");
    refused::<Named<4>>("cannot name");
}
