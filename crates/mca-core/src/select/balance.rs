//! Gives each rank one of its nearest NICs, with loads as even as can be.
//!
//! Ranks are added one at a time. Each goes to the least loaded NIC that it can reach, if need be by
//! moving earlier ranks along a path of NICs that are equally near to them. That yields an optimal
//! semi-matching (Harvey, Ladner, Lovász and Tamir, 2003): the greatest load is the least possible,
//! then the second greatest, and so on.

use std::collections::VecDeque;

use foldhash::HashMap;

/// Ranks with the same nearest NICs, which are interchangeable.
struct Group<'a> {
    nics: &'a [usize],
    /// How many of them each of those NICs carries.
    carried: Vec<usize>,
}

/// A group, and a position in its NICs.
type Link = (usize, usize);

/// For each rank, one of its `nearest`, which are never empty and index `nic_count` NICs.
pub(super) fn balance(nearest: &[Vec<usize>], nic_count: usize) -> Vec<usize> {
    let mut groups: Vec<Group> = Vec::new();
    let mut links: Vec<Vec<Link>> = vec![Vec::new(); nic_count];
    let mut known = HashMap::default();
    let mut load = vec![0; nic_count];
    let mut group_of = Vec::new();
    for nics in nearest {
        let group = *known.entry(nics).or_insert_with(|| {
            for (position, &nic) in nics.iter().enumerate() {
                links[nic].push((groups.len(), position));
            }
            groups.push(Group {
                nics,
                carried: vec![0; nics.len()],
            });
            groups.len() - 1
        });
        add_rank(group, &mut groups, &links, &mut load);
        group_of.push(group);
    }

    // Each group's share is dealt out in turn, so that neighbouring ranks differ.
    let mut turn = vec![0; groups.len()];
    let deal = |group: usize| {
        let Group { nics, carried } = &mut groups[group];
        while carried[turn[group] % nics.len()] == 0 {
            turn[group] += 1;
        }
        let position = turn[group] % nics.len();
        turn[group] += 1;
        carried[position] -= 1;
        nics[position]
    };
    group_of.into_iter().map(deal).collect()
}

fn add_rank(start: usize, groups: &mut [Group], links: &[Vec<Link>], load: &mut [usize]) {
    // The link by which a rank would come to each NIC, and by which one would leave each group's.
    let mut arrival: Vec<Option<Link>> = vec![None; load.len()];
    let mut departure: Vec<Option<usize>> = vec![None; groups.len()];
    let mut queue = VecDeque::from([start]);
    let mut best = groups[start].nics[0];
    while let Some(group) = queue.pop_front() {
        for (position, &nic) in groups[group].nics.iter().enumerate() {
            if arrival[nic].is_some() {
                continue;
            }
            arrival[nic] = Some((group, position));
            if load[nic] < load[best] {
                best = nic;
            }
            for &(other, at) in &links[nic] {
                if other != start && departure[other].is_none() && groups[other].carried[at] > 0 {
                    departure[other] = Some(at);
                    queue.push_back(other);
                }
            }
        }
    }
    load[best] += 1;
    let mut step = arrival[best];
    while let Some((group, position)) = step {
        groups[group].carried[position] += 1;
        step = departure[group].and_then(|left| {
            groups[group].carried[left] -= 1;
            arrival[groups[group].nics[left]]
        });
    }
}
