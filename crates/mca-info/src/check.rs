//! `check`: would these hosts agree, on what, and which is the odd one.

mod port;
mod profile;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;
use std::path::PathBuf;

use clap::Args;
use mca_core::Family;
use mca_core::job::Check;
use mca_core::machine::Machine;
use mca_core::select::Choice;
use mca_topo::Snapshot;
use serde::Serialize;
use serde_json::Value;

use crate::cli::Common;
use crate::failure::Failure;
use crate::output::{BAD, Cell, FAINT, GOOD, NOTABLE, Output, Table, warn};
use crate::select;
use crate::words::{self, count, grouped};
use port::Findings;
use profile::{Difference, Profile};

/// How many groups, problems or unreadable files the text lists. The JSON has them all.
const SHOWN: usize = 20;
/// How many files a message names before it counts the rest.
const NAMED: usize = 8;

#[derive(Debug, Args)]
pub(crate) struct CheckArgs {
    /// One file for each host, made there by `mca-info snapshot`
    #[arg(value_name = "SNAPSHOT", required = true)]
    files: Vec<PathBuf>,
}

/// Hosts that are alike.
struct Group<'a> {
    /// Their positions among the arguments.
    hosts: Vec<usize>,
    files: Vec<&'a str>,
    profile: Profile<'a>,
    /// How the first of them would reach its peers, and on which ports.
    uses: Option<(String, String)>,
    /// From the first group.
    differences: Vec<Difference>,
}

pub(crate) fn run(args: &CheckArgs, common: &Common, out: &mut Output) -> Result<(), Failure> {
    let hosts = read(&args.files, &common.name)?;
    // Replaying one of the hosts keeps the machine that runs the check out of it.
    let builder = common.builder().snapshot(hosts[0].clone());
    let context = builder.launch(Default::default()).build()?;
    let check = context.check(&hosts)?;
    let repeats = repeats(&args.files, &hosts);
    let groups = groups(&hosts, &check, &repeats);
    let mut problems = problems(&hosts, &check, &groups);
    let mut warnings = warnings(&hosts, &check);
    warnings.extend(once_for_all(repeats.iter().map(|(&again, &first)| {
        let first = &hosts[first].machine.name;
        (
            format!("the same host as {first}, so it counts once; give a snapshot of each host"),
            &hosts[again],
        )
    })));
    warnings.extend(leading_nowhere(&groups));
    if context.params().get("mca_strict")? {
        problems.extend(warnings);
    } else {
        warnings.iter().take(SHOWN).for_each(warn);
    }
    if out.wants_json() {
        out.json(&Report::new(&hosts, &check, &groups, &problems));
    } else {
        print(&check, &groups, &problems, out);
    }
    match problems.len() {
        0 => Ok(()),
        found => Err(Failure::unusable(format!(
            "the check found {}",
            count(found, "problem")
        ))),
    }
}

/// Each host takes its file's name, which is what every message then calls it.
fn read(files: &[PathBuf], command: &str) -> Result<Vec<Snapshot>, Failure> {
    let (mut hosts, mut errors) = (Vec::new(), Vec::new());
    for file in files {
        match Snapshot::read(file) {
            Ok(mut host) => {
                host.machine.name = file.display().to_string();
                hosts.push(host);
            }
            Err(error) => errors.push(error.naming(command).to_string()),
        }
    }
    match errors.as_slice() {
        [] => Ok(hosts),
        [only] => Err(Failure::usage(only)),
        _ => Err(Failure::usage(format!(
            "{} files cannot be used{}:\n  {}",
            errors.len(),
            words::shown((errors.len() > SHOWN).then_some(", among them")),
            errors[..errors.len().min(SHOWN)].join("\n  ")
        ))),
    }
}

/// Each file that repeats an earlier one, with that one. Hosts of one make have equal `lstopo` files,
/// so those are told apart by their paths.
fn repeats(files: &[PathBuf], hosts: &[Snapshot]) -> BTreeMap<usize, usize> {
    let (mut firsts, mut repeats) = (HashMap::new(), BTreeMap::new());
    for (index, (file, host)) in files.iter().zip(hosts).enumerate() {
        let Machine { host_id, nics, .. } = &host.machine;
        let path = host_id
            .is_empty()
            .then(|| file.canonicalize().unwrap_or(file.clone()));
        let addresses = Vec::from_iter(nics.iter().flat_map(|nic| &nic.addresses));
        let first = *firsts.entry((host_id, path, addresses)).or_insert(index);
        if first != index
            && (&hosts[first].machine.nics, &hosts[first].offers) == (nics, &host.offers)
        {
            repeats.insert(index, first);
        }
    }
    repeats
}

/// First comes the group that the others are measured against.
fn groups<'a>(
    hosts: &'a [Snapshot],
    check: &'a Check,
    repeats: &BTreeMap<usize, usize>,
) -> Vec<Group<'a>> {
    let choices = check
        .hosts
        .iter()
        .flatten()
        .chain(check.alone.iter().flatten());
    let used_anywhere = HashSet::from_iter(choices.flat_map(Choice::usable).map(|nic| &*nic.port));
    let found = |index: usize| {
        Some(Findings {
            alone: check.alone[index].as_ref()?,
            among_peers: check.hosts[index].as_ref().ok()?,
            stranded: &check.stranded[index],
        })
    };
    let profile = |index: usize| Profile::new(&hosts[index], found(index), &used_anywhere);
    let uses = |index: usize| {
        let choice = found(index)?.among_peers;
        let ports = words::in_order(choice.usable().iter().map(|nic| &*nic.port));
        Some((
            select::way(&hosts[index].machine, choice),
            words::folded(&ports),
        ))
    };
    let distinct = (0..hosts.len()).filter(|index| !repeats.contains_key(index));
    let mut groups = grouped(distinct.map(|index| (profile(index), index)));
    profile::rank(&mut groups);
    let usual = groups[0].0.clone();
    let group = |(profile, members): (Profile<'a>, Vec<usize>)| Group {
        differences: profile.differences(&usual),
        files: members
            .iter()
            .map(|&index| &*hosts[index].machine.name)
            .collect(),
        uses: uses(members[0]),
        hosts: members,
        profile,
    };
    groups.into_iter().map(group).collect()
}

/// What is wrong with each odd group, with hosts that have no choice, and with pairs.
fn problems(hosts: &[Snapshot], check: &Check, groups: &[Group<'_>]) -> Vec<String> {
    let mut problems = Vec::new();
    let mut explained: HashSet<usize> = HashSet::new();
    for group in groups {
        let faults = group
            .differences
            .iter()
            .filter(|difference| difference.is_fault);
        let faults: Vec<&str> = faults.map(|fault| &*fault.text).collect();
        if !faults.is_empty() {
            problems.push(format!(
                "{}: {}",
                words::some_of(&group.files, NAMED),
                faults.join("; ")
            ));
        }
        if !faults.is_empty() || group.profile.is_degraded() {
            explained.extend(&group.hosts);
        }
    }
    let failures = hosts.iter().zip(&check.hosts);
    problems.extend(once_for_all(failures.filter_map(|(host, choice)| {
        Some((choice.as_ref().err()?.to_string(), host))
    })));
    let apart = check
        .problems
        .iter()
        .filter(|problem| problem.hosts.len() > 1);
    // A pair is worth a line only if neither host is already known to be the cause.
    let slow = check
        .degraded
        .iter()
        .filter(|pair| !pair.hosts.iter().any(|host| explained.contains(host)));
    problems.extend(apart.map(|pair| pair.text.clone()));
    problems.extend(once_for_all(
        slow.flat_map(|pair| Some((&pair.text, &hosts[*pair.hosts.last()?]))),
    ));
    problems
}

/// What the hosts' own choices would warn of.
fn warnings(hosts: &[Snapshot], check: &Check) -> Vec<String> {
    let said = hosts.iter().zip(&check.hosts).flat_map(|(host, choice)| {
        choice
            .iter()
            .flat_map(Choice::warnings)
            .map(move |warning| (warning, host))
    });
    once_for_all(said)
}

/// The ports on which no host reaches another. None of the hosts is then the odd one.
fn leading_nowhere(groups: &[Group<'_>]) -> Option<String> {
    let is_shared = |&name: &&str| {
        groups
            .iter()
            .all(|group| group.profile.stranded().any(|own| own == name))
    };
    let ports = words::in_order(groups[0].profile.stranded().filter(is_shared));
    let has_pairs = groups.len() > 1 || groups[0].hosts.len() > 1;
    (has_pairs && !ports.is_empty()).then(|| {
        format!(
            "{} joins no two of these hosts; check its addresses and routes, or list it in transport_nic_exclude",
            words::folded(&ports)
        )
    })
}

/// Each distinct message, after the files that it concerns.
fn once_for_all<'a, M: Display + Eq + Hash + Clone>(
    messages: impl Iterator<Item = (M, &'a Snapshot)>,
) -> Vec<String> {
    let by_message = grouped(messages.map(|(message, host)| (message, &host.machine.name)));
    let line =
        |(message, files): (M, Vec<_>)| format!("{}: {message}", words::some_of(&files, NAMED));
    by_message.into_iter().map(line).collect()
}

fn print(check: &Check, groups: &[Group<'_>], problems: &[String], out: &mut Output) {
    let distinct = groups.iter().map(|group| group.hosts.len()).sum();
    let hosts = count(distinct, "host");
    let way = words::shown(groups[0].uses.as_ref().map(|(way, _)| way));
    let family = words::shown(check.family.map(|family| format!(", {family}")));
    let verb = if distinct == 1 { "uses" } else { "agree on" };
    let (style, verdict) = if !check.problems.is_empty() {
        (BAD, format!("A job on {hosts} would fail"))
    } else if !problems.is_empty() {
        (
            NOTABLE,
            format!("A job on {hosts} would run, but not at its best"),
        )
    } else if groups[0].profile.is_degraded() {
        (
            NOTABLE,
            format!("{hosts} {verb} {way}{family}, which is degraded"),
        )
    } else {
        (GOOD, format!("{hosts} {verb} {way}{family}"))
    };
    out.styled(style.bold(), verdict);

    for group in groups.iter().take(SHOWN) {
        out.heading(format!(
            "{}: {}",
            count(group.files.len(), "host"),
            words::some_of(&group.files, 4)
        ));
        let mut table = Table::default();
        let way = match &group.uses {
            Some((way, ports)) => format!("{way} on {ports}").into(),
            None => Cell::new(BAD, "nothing"),
        };
        table.row([Cell::new(FAINT, "uses"), way]);
        for Difference { text, is_fault } in &group.differences {
            table.row(match is_fault {
                true => [Cell::new(BAD, "fault"), Cell::new(BAD, text)],
                false => [Cell::new(FAINT, "differs"), text.into()],
            });
        }
        out.table(&table);
    }
    say_how_many_more(groups.len(), "group", out);

    if !problems.is_empty() {
        out.heading("Problems");
    }
    for line in problems
        .iter()
        .take(SHOWN)
        .flat_map(|problem| problem.lines())
    {
        out.line(format!("  {line}"));
    }
    say_how_many_more(problems.len(), "problem", out);
}

fn say_how_many_more(total: usize, noun: &str, out: &mut Output) {
    if total > SHOWN {
        let more = count(total - SHOWN, &format!("more {noun}"));
        out.styled(FAINT, format!("and {more}; --json lists all"));
    }
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    family: Option<Family>,
    problems: &'a [String],
    groups: Vec<GroupReport<'a>>,
    hosts: Vec<HostReport<'a>>,
}

#[derive(Serialize)]
struct GroupReport<'a> {
    files: &'a [&'a str],
    differences: Vec<&'a str>,
}

#[derive(Serialize)]
struct HostReport<'a> {
    file: &'a str,
    #[serde(flatten)]
    choice: Option<&'a Choice>,
    #[serde(flatten)]
    failure: Option<Value>,
}

impl<'a> Report<'a> {
    fn new(
        hosts: &'a [Snapshot],
        check: &'a Check,
        groups: &'a [Group<'_>],
        problems: &'a [String],
    ) -> Self {
        let groups = groups.iter().map(|group| GroupReport {
            files: &group.files,
            differences: group
                .differences
                .iter()
                .map(|difference| &*difference.text)
                .collect(),
        });
        let hosts = hosts
            .iter()
            .zip(&check.hosts)
            .map(|(host, choice)| HostReport {
                file: &host.machine.name,
                choice: choice.as_ref().ok(),
                failure: choice
                    .as_ref()
                    .err()
                    .map(|error| select::no_choice(error, error.rejected())),
            });
        Self {
            ok: problems.is_empty(),
            family: check.family,
            problems,
            groups: groups.collect(),
            hosts: hosts.collect(),
        }
    }
}
