//! Runs one case: a thread for each rank, under a watchdog.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use mca_runtime::Context;

use crate::cases::Case;
use crate::contract::{self, Bench};
use crate::rank::{Rank, Stage};
use crate::{Failure, Suite};

pub(crate) type Settings = Vec<(&'static str, &'static str)>;

fn settings(suite: &Suite, case: &Case) -> Settings {
    let timeout = match (case.loses_a_peer, suite.light) {
        // Longer than the watchdog waits, so that it cannot hide a hang.
        (false, _) => "3600s",
        (true, false) => "1500ms",
        (true, true) => "8s",
    };
    let mut settings = vec![("transport_peer_timeout", timeout)];
    settings.extend(suite.light.then_some(("transport_eager_limit", "8k")));
    settings.extend(case.settings);
    settings
}

fn context(suite: &Suite, settings: Settings) -> Result<Arc<Context>, String> {
    let mut contexts = suite.contexts.lock().map_err(|error| error.to_string())?;
    if let Some(context) = contexts.get(&settings) {
        return Ok(Arc::clone(context));
    }
    let mut builder = (suite.builder)().set("transport", &suite.transport);
    for (name, value) in &settings {
        builder = builder.set(name, value);
    }
    let context = Arc::new(builder.build().map_err(|error| error.to_string())?);
    contexts.insert(settings, Arc::clone(&context));
    Ok(context)
}

pub(crate) fn run(suite: &Suite, case: &'static Case) -> Result<(), Failure> {
    let context = context(suite, settings(suite, case))?;
    let stage = Stage::new(suite, context, case.ranks);
    let stage = Arc::new(stage);
    let start = Instant::now();
    let (report, reports) = mpsc::channel();
    let mut threads = Vec::new();
    for index in 0..case.ranks {
        let (stage, report) = (Arc::clone(&stage), report.clone());
        let body = move || {
            // The rank outlives the report, so the first failure told is the cause of the others.
            let mut rank = None;
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let rank = rank.insert(Rank::start(index, stage, case.strangers));
                (case.body)(rank);
                rank.finish();
            }));
            let _ = report.send((index, outcome.map_err(text_of)));
        };
        let thread = thread::Builder::new().name(format!("{}, rank {index}", case.name));
        threads.push(thread.spawn(body).map_err(|error| error.to_string())?);
    }

    let mut running: Vec<u32> = (0..case.ranks).collect();
    while !running.is_empty() {
        let why = match reports.recv_timeout(suite.limit().saturating_sub(start.elapsed())) {
            Ok((index, Ok(()))) => {
                running.retain(|&other| other != index);
                continue;
            }
            Ok((index, Err(text))) => format!("{}: {text}", stage.whereabouts(index)).into(),
            Err(_) => {
                let places: Vec<_> = running.iter().map(|&i| stage.whereabouts(i)).collect();
                hang(suite, &places.join("; "))
            }
        };
        stage.abandon();
        return Err(why);
    }
    for thread in threads {
        thread.join().map_err(text_of)?;
    }
    Ok(())
}

pub(crate) fn run_bare(suite: &Suite, &(name, body): &contract::Case) -> Result<(), Failure> {
    let bench = Bench::new(context(suite, Vec::new())?, suite.limit(), suite.light);
    let (report, reports) = mpsc::channel();
    let thread = thread::Builder::new().name(name.to_owned());
    let watched =
        move || report.send(catch_unwind(AssertUnwindSafe(|| body(&bench))).map_err(text_of));
    thread.spawn(watched).map_err(|error| error.to_string())?;
    match reports.recv_timeout(suite.limit()) {
        Ok(outcome) => Ok(outcome.flatten()?),
        Err(_) => Err(hang(suite, "a call to a link has not returned")),
    }
}

fn hang(suite: &Suite, place: &str) -> Failure {
    Failure {
        text: format!("hung for {:?}: {place}", suite.limit()),
        hung: true,
    }
}

fn text_of(panic: Box<dyn Any + Send>) -> String {
    let literal = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    literal
        .or_else(|| panic.downcast_ref::<String>().cloned())
        .unwrap_or_else(|| "a panic".to_owned())
}
