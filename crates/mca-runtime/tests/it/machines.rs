//! The real plugins' predictions on real machines, from `lstopo` files that others published.

use std::collections::{BTreeMap, BTreeSet};

use mca_runtime::{Choice, Context, MapBy, Nearness, Sources};

fn replay(name: &str, settings: &[(&str, &str)]) -> Option<Context> {
    let file = mca_testkit::topologies()?.join(name).with_extension("xml");
    let builder = Context::builder()
        .sources(Sources::none())
        .machine_file(file);
    let builder = settings
        .iter()
        .fold(builder, |builder, (name, value)| builder.set(name, value));
    Some(builder.build().unwrap())
}

fn nearest(choice: &Choice) -> String {
    assert!(!choice.is_degraded() && choice.is_predicted());
    assert!(choice.nearest().contains(choice.nic()));
    let names = choice
        .nearest()
        .iter()
        .map(|nic| nic.name.trim_end_matches(":1"));
    Vec::from_iter(BTreeSet::from_iter(names)).join(" ")
}

fn by_cpu(context: &Context, cpu: &str) -> String {
    let process = context.process_on(cpu.parse().ok(), None, 0).unwrap();
    nearest(&context.plan(&[process]).unwrap()[0])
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
    let answers: [(&str, &[(&str, &str)]); 6] = [
        ("summit", &[("0", "mlx5_0 mlx5_1"), ("88", "mlx5_2 mlx5_3")]),
        (
            "tioga",
            &[
                ("0", "hsi2"),
                ("16", "hsi1"),
                ("32", "hsi3"),
                ("48", "hsi0"),
                ("8", "hsi2"),
            ],
        ),
        (
            "turin-h200",
            &[
                ("96", "mlx5_4"),
                ("112", "mlx5_5"),
                ("0", "mlx5_4 mlx5_5"),
                ("64", "mlx5_4 mlx5_5"),
            ],
        ),
        ("corona", &[("0", "mlx5_0"), ("47", "mlx5_0")]),
        ("azure-hbv4", &[("0", "mlx5_ib0"), ("100", "mlx5_ib0")]),
        ("daos-omnipath", &[("0", "hfi1_0"), ("24", "hfi1_1")]),
    ];
    for (name, answers) in answers {
        let Some(context) = replay(name, &[]) else {
            return;
        };
        for (cpu, nics) in answers {
            assert_eq!(by_cpu(&context, cpu), *nics, "{name}, CPU {cpu}");
        }
    }
    assert_eq!(
        by_cpu(&replay("aws-p4d", &[]).unwrap(), "0"),
        "rdmap16s27 rdmap32s27"
    );
    assert_eq!(
        by_cpu(&replay("aws-p5", &[]).unwrap(), "0")
            .split(' ')
            .count(),
        16
    );
}

#[test]
fn gpus_get_the_nics_beside_them() {
    let answers: [(&str, &[(&str, &str)]); 3] = [
        (
            "tioga",
            &[
                ("d1 d6", "hsi2"),
                ("c9 ce", "hsi1"),
                ("d9 de", "hsi3"),
                ("c1 c6", "hsi0"),
            ],
        ),
        (
            "turin-h200",
            &[("96", "mlx5_4"), ("e6", "mlx5_5"), ("", "mlx5_4 mlx5_5")],
        ),
        ("corona", &[("", "mlx5_0")]),
    ];
    for (name, answers) in answers {
        let Some(context) = replay(name, &[]) else {
            return;
        };
        for (gpu, choice) in gpu_plan(&context) {
            let (_, nics) = answers
                .iter()
                .find(|(buses, _)| buses.is_empty() || buses.contains(&gpu[5..7]))
                .unwrap();
            assert_eq!(nearest(&choice), *nics, "{name}, GPU {gpu}");
        }
    }
    for (name, groups, gpus, nics) in [
        ("summit", 2, 3, 2),
        ("aws-p4d", 4, 2, 1),
        ("aws-p5", 8, 1, 4),
    ] {
        let mut sharing: BTreeMap<_, usize> = BTreeMap::new();
        for choice in gpu_plan(&replay(name, &[]).unwrap()).values() {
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
    for name in ["aws-p4d", "aws-p5"] {
        let Some(context) = replay(name, &required) else {
            return;
        };
        assert!(
            gpu_plan(&context)
                .values()
                .all(|choice| choice.nearness() == Nearness::Switch)
        );
    }
    let context = replay("corona", &required).unwrap();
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
    let names = [
        "summit",
        "tioga",
        "turin-h200",
        "corona",
        "aws-p4d",
        "aws-p5",
        "azure-hbv4",
        "daos-omnipath",
    ];
    for name in names {
        let Some(context) = replay(name, &[]) else {
            return;
        };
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
