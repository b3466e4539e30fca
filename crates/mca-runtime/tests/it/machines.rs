//! The real plugins' predictions from the `lstopo` files of made-up machines.

use std::collections::{BTreeMap, BTreeSet};

use mca_runtime::{Choice, Context, MapBy, Nearness, Sources};
use mca_testkit::machines;

fn replay(name: &str, settings: &[(&str, &str)]) -> Context {
    let file = machines::file(name);
    let builder = Context::builder()
        .sources(Sources::none())
        .machine_file(&*file);
    let builder = settings
        .iter()
        .fold(builder, |builder, (name, value)| builder.set(name, value));
    builder.build().unwrap()
}

fn nearest(choice: &Choice) -> String {
    assert!(choice.is_predicted());
    assert!(choice.nearest().contains(choice.nic()));
    let names = choice
        .nearest()
        .iter()
        .map(|nic| nic.name.trim_end_matches(":1"));
    Vec::from_iter(BTreeSet::from_iter(names)).join(" ")
}

fn by_cpu(context: &Context, cpu: &str) -> String {
    let process = context.process_on(cpu.parse().ok(), None, 0).unwrap();
    let choice = context.plan(&[process]).unwrap().remove(0);
    assert!(!choice.is_degraded());
    nearest(&choice)
}

/// One rank on each GPU, by the GPU's PCI address.
fn gpu_plan(context: &Context) -> BTreeMap<String, Choice> {
    let ranks = context
        .bindings(MapBy::Gpu, context.machine().gpus.len() as u32)
        .unwrap();
    let gpus = ranks.iter().map(|rank| rank.gpu.unwrap().to_string());
    gpus.zip(context.plan(&ranks).unwrap()).collect()
}

#[test]
fn cpus_get_the_nics_beside_them() {
    let either = "mlx5_2 mlx5_3";
    let answers: [(&str, &[(&str, &str)]); _] = [
        (
            "two-socket-six-gpus",
            &[("0", "mlx5_0 mlx5_1"), ("8", "mlx5_2 mlx5_3")],
        ),
        (
            "nics-on-caches",
            &[
                ("0", "hsn1"),
                ("4", "hsn3"),
                ("8", "hsn0"),
                ("12", "hsn2"),
                ("2", "hsn1"),
            ],
        ),
        (
            "most-ports-down",
            &[
                ("16", "mlx5_2"),
                ("20", "mlx5_3"),
                ("0", either),
                ("12", either),
            ],
        ),
        ("one-socket-bare", &[("0", "mlx5_0"), ("11", "mlx5_0")]),
        ("flat-pci-no-cores", &[("0", "efa0 efa1")]),
        ("paravirtual-nic", &[("0", "mlx5_1"), ("9", "mlx5_1")]),
        ("two-fabrics-format-1", &[("0", "hfi1_0"), ("6", "hfi1_1")]),
    ];
    for (name, answers) in answers {
        let context = replay(name, &[]);
        for (cpu, nics) in answers {
            assert_eq!(by_cpu(&context, cpu), *nics, "{name}, CPU {cpu}");
        }
    }
    let nics = by_cpu(&replay("sixty-four-nics", &[]), "0");
    assert_eq!(nics.split(' ').count(), 16);
}

#[test]
fn gpus_get_the_nics_beside_them() {
    let answers: [(&str, &[(&str, &str)]); 3] = [
        (
            "nics-on-caches",
            &[
                ("11 19", "hsn1"),
                ("21 29", "hsn3"),
                ("31 39", "hsn0"),
                ("41 49", "hsn2"),
            ],
        ),
        (
            "most-ports-down",
            &[("34", "mlx5_2"), ("44", "mlx5_3"), ("", "mlx5_2 mlx5_3")],
        ),
        ("one-socket-bare", &[("", "mlx5_0")]),
    ];
    for (name, answers) in answers {
        let context = replay(name, &[]);
        for (gpu, choice) in gpu_plan(&context) {
            let (buses, nics) = answers
                .iter()
                .find(|(buses, _)| buses.is_empty() || buses.contains(&gpu[5..7]))
                .unwrap();
            assert_eq!(nearest(&choice), *nics, "{name}, GPU {gpu}");
            let has_lost_its_rail = name == "most-ports-down" && buses.is_empty();
            assert_eq!(choice.is_degraded(), has_lost_its_rail, "{name}, GPU {gpu}");
        }
    }
    for (name, groups, gpus, nics) in [
        ("two-socket-six-gpus", 2, 3, 2),
        ("flat-pci-no-cores", 4, 2, 1),
        ("sixty-four-nics", 8, 1, 4),
    ] {
        let mut sharing: BTreeMap<_, usize> = BTreeMap::new();
        for choice in gpu_plan(&replay(name, &[])).values() {
            assert_eq!(choice.nearest().len(), nics, "{name}");
            *sharing.entry(nearest(choice)).or_default() += 1;
        }
        assert_eq!(
            Vec::from_iter(sharing.into_values()),
            vec![gpus; groups],
            "{name}"
        );
    }
}

#[test]
fn gpu_direct_is_judged_from_the_path() {
    let required = [("transport_require", "gpu_direct")];
    for name in ["flat-pci-no-cores", "sixty-four-nics"] {
        let context = replay(name, &required);
        let nearness = Vec::from_iter(gpu_plan(&context).values().map(Choice::nearness));
        assert_eq!(nearness, [Nearness::Switch; 8], "{name}");
    }
    let context = replay("one-socket-bare", &required);
    assert!(
        context
            .plan(&context.bindings(MapBy::Gpu, 1).unwrap())
            .is_err()
    );
}

/// By Hall's theorem, the busiest NIC must carry the most that any set of NICs is forced to share.
fn least_possible_load(plan: &[Choice]) -> usize {
    let names =
        |choice: &Choice| BTreeSet::from_iter(choice.nearest().iter().map(|nic| nic.name.clone()));
    let wants: Vec<_> = plan.iter().map(names).collect();
    let distinct = Vec::from_iter(BTreeSet::from_iter(&wants));
    let forced = |subset: usize| {
        let chosen = distinct
            .iter()
            .enumerate()
            .filter(|(i, _)| subset >> i & 1 == 1);
        let nics: BTreeSet<_> = chosen.flat_map(|(_, nics)| nics.iter().cloned()).collect();
        wants
            .iter()
            .filter(|want| want.is_subset(&nics))
            .count()
            .div_ceil(nics.len())
    };
    (1..1 << distinct.len()).map(forced).max().unwrap()
}

#[test]
fn every_mapping_gives_nearest_nics_and_the_least_possible_load() {
    for (name, _) in machines::ALL {
        let context = replay(name, &[]);
        let (gpus, cores) = (
            context.machine().gpus.len() as u32,
            context.machine().cores.len().max(48) as u32,
        );
        let mappings = [MapBy::Core, MapBy::Numa, MapBy::Package, MapBy::None].into_iter();
        let layouts = mappings.flat_map(|map_by| [2, 7, 16, cores].map(|ranks| (map_by, ranks)));
        for (map_by, ranks) in layouts
            .chain([(MapBy::Gpu, gpus)])
            .filter(|&(_, ranks)| ranks > 0)
        {
            let plan = context
                .plan(&context.bindings(map_by, ranks).unwrap())
                .unwrap();
            let mut loads: BTreeMap<_, usize> = BTreeMap::new();
            for choice in &plan {
                assert!(choice.nearest().contains(choice.nic()));
                *loads.entry(&choice.nic().name).or_default() += 1;
            }
            assert_eq!(
                loads.into_values().max(),
                Some(least_possible_load(&plan)),
                "{name}, {ranks} by {map_by}"
            );
        }
    }
}
