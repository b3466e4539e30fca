//! What a context makes of a launcher's variables.

use std::process::Command;

use mca_runtime::{Builder, Context, Sources};

/// Runs the calling test again with these variables alone, and `body` in it.
fn with_variables(variables: &str, body: impl FnOnce(Builder)) {
    const AGAIN: &str = "MCATEST_AGAIN";
    if std::env::var_os(AGAIN).is_some() {
        let builder = Context::builder().sources(Sources::none());
        return body(
            builder
                .set("transport", "tcp")
                .set("transport_nic_include", "lo"),
        );
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .envs(variables.split(' ').filter_map(|it| it.split_once('=')))
        .env(AGAIN, "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains(" 1 passed"), "{said}");
}

#[track_caller]
fn has_warned(context: &Context, text: &str) {
    let warnings = context.warnings();
    assert!(
        matches!(&warnings[..], [only] if only.contains(text)),
        "{warnings:?}"
    );
}

#[test]
fn the_inner_launcher_places_the_process_and_the_user_hears_of_the_other() {
    let variables = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4";
    with_variables(variables, |builder| {
        let context = builder.clone().build().unwrap();
        let process = context.process();
        assert_eq!((process.local_rank, process.local_size), (1, Some(4)));
        has_warned(&context, "two launchers disagree");

        let strict = builder.set("mca_strict", true);
        assert!(strict.clone().build().is_err());
        let context = strict
            .set("bootstrap_launcher", "hydra")
            .local_rank(6)
            .build();
        assert_eq!(context.unwrap().process().local_size, None);
    });
}

#[test]
fn a_job_of_one_among_signs_of_more_is_not_silent() {
    with_variables("WORLD_SIZE=8", |builder| {
        let context = builder.build().unwrap();
        assert!(context.warnings().is_empty());
        assert_eq!(context.join().unwrap().size, 1);
        has_warned(&context, "job of one, although WORLD_SIZE=8");
    });
}

#[test]
fn a_local_rank_that_nobody_knows_is_not_silent_where_it_decides() {
    with_variables("RANK=3 WORLD_SIZE=4", |builder| {
        let file = mca_testkit::root().join("config/example-machine.json");
        let builder = builder.machine_file(file).set("transport_nic_include", "");
        let context = builder.clone().build().unwrap();
        assert!(context.warnings().is_empty());
        let choice = context.choose().unwrap();
        assert!(choice.nearest().len() > 1);
        let is_warned = |it: &Context| it.warnings().join("").contains("gives no local rank");
        assert!(is_warned(&context));
        for builder in [
            builder.clone().launch(Default::default()),
            builder.clone().local_rank(1),
            builder.set("transport_nic_include", &choice.nic().name),
        ] {
            let context = builder.build().unwrap();
            context.choose().unwrap();
            assert!(!is_warned(&context));
        }
    });
}
