//! The balancing of ranks over their nearest NICs, against brute force.

use proptest::prelude::*;

#[path = "../../src/select/balance.rs"]
mod algorithm;
use algorithm::balance;

const NICS: usize = 5;

fn loads(assignment: &[usize]) -> [usize; NICS] {
    let mut loads = [0; NICS];
    assignment.iter().for_each(|&nic| loads[nic] += 1);
    loads.sort_by(|a, b| b.cmp(a));
    loads
}

fn brute_force(nearest: &[Vec<usize>], so_far: &mut Vec<usize>) -> [usize; NICS] {
    let Some(options) = nearest.get(so_far.len()) else {
        return loads(so_far);
    };
    let attempt = |&nic| {
        so_far.push(nic);
        let best = brute_force(nearest, so_far);
        so_far.pop();
        best
    };
    options.iter().map(attempt).min().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn loads_are_as_even_as_brute_force_finds(
        nearest in prop::collection::vec(prop::sample::subsequence(Vec::from_iter(0..NICS), 1..4), 0..9),
    ) {
        let assignment = balance(&nearest, NICS);
        prop_assert!(assignment.iter().zip(&nearest).all(|(nic, nearest)| nearest.contains(nic)));
        prop_assert_eq!(loads(&assignment), brute_force(&nearest, &mut Vec::new()));
    }
}
