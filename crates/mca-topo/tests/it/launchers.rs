use mca_topo::Error;
use mca_topo::launcher::{Environment, Launched, launch, sign_of_other_ranks};

const SRUN: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=6 SLURM_NTASKS=7 SLURM_LOCALID=0 \
                    SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1";
const SRUN_ONE: &str = "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_LOCALID=0";
const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=5 PMIX_NAMESPACE=42 \
                      OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4";
const MPIRUN_ONE: &str =
    "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 PMIX_NAMESPACE=42";
const HYDRA: &str = "PMI_RANK=0 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2";
const FLUX: &str = "FLUX_TASK_RANK=3 FLUX_JOB_SIZE=6 FLUX_TASK_LOCAL_ID=1 PMI_RANK=3 PMI_SIZE=6";
const TORCHRUN: &str =
    "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none";
const RANK_ONE: &str = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1";

/// Words with `=` are variables, of which a later one wins, and the rest are arguments.
fn environment(words: &str) -> Environment {
    let words = words.split_whitespace();
    let variables = words.clone().filter_map(|word| word.split_once('='));
    Environment::new(variables, words.filter(|word| !word.contains('=')))
}

/// `lineage` is the process, and after each `<` the parent of the one before.
fn find(lineage: &str, believed: &str) -> Result<Launched, Error> {
    let mut lineage = lineage.split('<').map(environment);
    launch(&lineage.next().unwrap(), lineage, believed, "here")
}

/// The launch as `launcher rank/size local_rank/local_size`, and a `!` for each warning.
fn read(lineage: &str, believed: &str) -> String {
    let found = find(lineage, believed).unwrap();
    let place = found.launch.map_or("none".to_owned(), |launch| {
        let numbers = [
            launch.rank,
            launch.size,
            launch.local_rank,
            launch.local_size,
        ];
        let [a, b, c, d] = numbers.map(|n| n.map_or("-".to_owned(), |n| n.to_string()));
        format!("{} {a}/{b} {c}/{d}", launch.launcher)
    });
    place + &"!".repeat(found.warnings.len())
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (lineage, expected) in cases {
        assert_eq!(read(lineage, "auto"), *expected, "{lineage}");
    }
}

#[test]
fn each_launcher_is_read() {
    check(&[
        (MPIRUN, "Open MPI 5/8 1/4"),
        (SRUN, "Slurm 6/7 0/1"),
        (&format!("{SRUN} SLURM_NODEID=2"), "Slurm 6/7 0/2"),
        (TORCHRUN, "torchrun 3/4 1/2"),
        (HYDRA, "Hydra 0/4 0/2"),
        (
            "PMI_ID=3 PMI_PORT=n1:1 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2",
            "Hydra 3/- 1/2",
        ),
        (
            "PMI_RANK=2 PMI_SIZE=4 PMI_LOCAL_RANK=0 PMI_LOCAL_SIZE=2",
            "PMI 2/4 0/2",
        ),
        (
            "PALS_RANKID=9 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4",
            "PALS 9/- 1/4",
        ),
        (FLUX, "Flux 3/6 1/-"),
        ("PMIX_RANK=4", "PMIx 4/- -/-"),
        ("RANK=1 WORLD_SIZE=2", "the environment 1/2 -/-"),
        ("LOCAL_RANK=2", "the environment -/- 2/-"),
        ("RANK=captain LOCAL_RANK= PMI_ID=3", "none"),
        ("RANK=-1 LOCAL_RANK=-1 WORLD_SIZE=-1", "none"),
        (
            &format!("{MPIRUN} LOCAL_RANK=-1 RANK=-1 WORLD_SIZE=1"),
            "Open MPI 5/8 1/4",
        ),
    ]);
}

#[test]
fn a_launcher_that_imitates_others_is_still_one() {
    let pals = "PALS_RANKID=6 PALS_LOCAL_RANKID=0";
    for copy in [
        "PMI_RANK=6 PMI_SIZE=7",
        "PMIX_RANK=6 PMIX_NAMESPACE=slurm.pmix.7.0",
        &format!("{pals} PMI_RANK=6 PMI_SIZE=7 PMI_LOCAL_RANK=0"),
        "RANK=6 LOCAL_RANK=0 WORLD_SIZE=7",
    ] {
        let lineage = format!("{SRUN} {copy}");
        check(&[(&lineage, "Slurm 6/7 0/1")]);
        let launch = find(&lineage, "auto").unwrap().launch.unwrap();
        assert!(launch.inherited.is_empty(), "{copy}");
    }
    check(&[
        (
            &format!("{SRUN_ONE} PALS_RANKID=0 PALS_LOCAL_RANKID=0"),
            "Slurm 0/1 0/1",
        ),
        (&format!("{pals} PMI_RANK=6 PMI_SIZE=8"), "PALS 6/8 0/-"),
        (&format!("{pals} RANK=6 WORLD_SIZE=8"), "PALS 6/8 0/-"),
        (&format!("{MPIRUN} LOCAL_RANK=0"), "Open MPI 5/8 1/4"),
    ]);
}

#[test]
fn ancestors_tell_the_inner_launcher() {
    for (a, b, named) in [
        (MPIRUN, HYDRA, ["Open MPI", "Hydra"]),
        (MPIRUN, FLUX, ["Open MPI", "Flux"]),
        (MPIRUN_ONE, SRUN, ["Open MPI", "Slurm"]),
        (TORCHRUN, HYDRA, ["torchrun", "Hydra"]),
        (
            "RANK=1 WORLD_SIZE=2",
            MPIRUN,
            ["the environment", "Open MPI"],
        ),
    ] {
        for (outer, inner) in [(b, named[0]), (a, named[1])] {
            let place = read(&format!("{a} {b} < sh {a} {b} < {outer} < init"), "auto");
            assert!(place.starts_with(inner) && place.ends_with('!'), "{place}");
        }
    }
}

#[test]
fn rank_0_finds_the_launcher_that_the_others_find() {
    let prterun = "PMIX_RANK=@ PMIX_NAMESPACE=prterun-n1-9@1";
    let by_port = "PMI_ID=@ PMI_PORT=n1:1 MPI_LOCALRANKID=@ MPI_LOCALNRANKS=2";
    let stale = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=4";
    for (outer, inner, expected) in [
        (MPIRUN_ONE, prterun, "PMIx @/- -/-!"),
        (stale, prterun, "PMIx @/- -/-!"),
        (stale, by_port, "Hydra @/- @/2!"),
        (HYDRA, by_port, "Hydra @/- @/2"),
    ] {
        for rank in ["0", "1"] {
            let [inner, expected] = [inner, expected].map(|it| it.replace('@', rank));
            check(&[(&format!("{outer} {inner} < {outer}"), &expected)]);
        }
    }
    let nested = format!("{HYDRA} {} < {HYDRA}", by_port.replace('@', "1"));
    assert_eq!(read(&nested, "hydra"), "Hydra 1/- 1/2");
    // On another host, whose daemon sets both, the size is still the server's to tell.
    check(&[("RANK=0 WORLD_SIZE=4 PMIX_RANK=0", "PMIx 0/- -/-")]);
}

#[test]
fn a_wrappers_copy_is_one_and_its_job_of_one_is_no_job() {
    let wrapped = |copy, outer| format!("{copy} {outer} < sh {outer}");
    check(&[
        (&wrapped("RANK=6 WORLD_SIZE=7", SRUN), "Slurm 6/7 0/1"),
        (&wrapped("PMI_RANK=6 PMI_SIZE=7", SRUN), "Slurm 6/7 0/1"),
        (&wrapped(RANK_ONE, MPIRUN), "Open MPI 5/8 1/4!"),
        (&wrapped(RANK_ONE, "PMIX_RANK=0"), "PMIx 0/- -/-!"),
    ]);
}

#[test]
fn custom_tells_it_where_ancestors_do_not() {
    let prterun = "PMIX_RANK=0 PMIX_NAMESPACE=prterun-n1-9@1";
    check(&[
        (&format!("{SRUN} {MPIRUN}"), "Open MPI 5/8 1/4!"),
        (&format!("{SRUN} {MPIRUN} {TORCHRUN}"), "torchrun 3/4 1/2!!"),
        (
            &format!("{SRUN} {RANK_ONE} TORCHELASTIC_RUN_ID=x"),
            "torchrun 0/1 0/1!",
        ),
        (&format!("{SRUN} {FLUX}"), "Flux 3/6 1/-!"),
        (&format!("{RANK_ONE} {MPIRUN}"), "Open MPI 5/8 1/4!"),
        (&format!("{RANK_ONE} {SRUN}"), "Slurm 6/7 0/1!"),
        (&format!("RANK=0 WORLD_SIZE=7 {SRUN}"), "Slurm 6/7 0/1!"),
        (
            &format!("RANK=13 WORLD_SIZE=14 {SRUN}"),
            "the environment 13/14 -/-!",
        ),
        (&format!("RANK=9 WORLD_SIZE=2 {SRUN}"), "Slurm 6/7 0/1!"),
        (&format!("{MPIRUN_ONE} {SRUN}"), "Slurm 6/7 0/1!"),
        // Rank 0 of an inner job must not be taken for the outer job's only rank.
        (&format!("{MPIRUN_ONE} {HYDRA}"), "Hydra 0/4 0/2!"),
        (&format!("{SRUN_ONE} {prterun}"), "PMIx 0/- -/-!"),
        (&format!("{RANK_ONE} {prterun}"), "PMIx 0/- -/-!"),
        (
            &format!("{SRUN_ONE} PALS_RANKID=0 PALS_LOCAL_SIZE=4"),
            "PALS 0/- -/4!",
        ),
    ]);
}

#[test]
fn the_servers_of_outer_launchers_are_marked() {
    let slurm = format!("{SRUN} PMIX_RANK=6 PMIX_NAMESPACE=slurm.pmix.7.0");
    // Even where the two happen to agree, as they will not on every rank.
    let found = find(&format!("{slurm} {TORCHRUN} RANK=6 WORLD_SIZE=7"), "auto").unwrap();
    assert!(found.warnings.is_empty());
    assert_eq!(
        found.launch.unwrap().inherited,
        ["SLURM_PROCID", "PMIX_RANK"]
    );
}

#[test]
fn daemons_started_by_srun_are_no_second_launcher() {
    let lineage = |task| format!("{SRUN} {MPIRUN} < {task} {SRUN} < slurmstepd");
    check(&[
        (&lineage("/usr/bin/orted"), "Open MPI 5/8 1/4"),
        (&lineage("mpirun"), "Open MPI 5/8 1/4!"),
    ]);
}

#[test]
fn the_user_decides_where_nothing_else_does() {
    let both = format!("{MPIRUN} {HYDRA}");
    let error = find(&both, "auto").unwrap_err().to_string();
    for part in [
        "rank 5 of 8",
        "rank 0 of 4",
        "bootstrap_launcher to openmpi or hydra",
    ] {
        assert!(error.contains(part), "{error}");
    }
    assert_eq!(read(&both, "hydra"), "Hydra 0/4 0/2");
    assert_eq!(read(&both, "OpenMPI"), "Open MPI 5/8 1/4");
    assert_eq!(read(SRUN, "hydra"), "Slurm 6/7 0/1");
    let broken = format!("{MPIRUN} {SRUN} SLURM_NTASKS=2");
    assert_eq!(read(&broken, "openmpi"), "Open MPI 5/8 1/4");
    for believed in ["auto", "slurm", "hydra"] {
        assert!(find(&broken, believed).is_err(), "{believed}");
    }
    let error = find(SRUN, "srun").unwrap_err().to_string();
    assert!(
        error.contains("bootstrap_launcher") && error.contains("slurm"),
        "{error}"
    );
}

#[test]
fn a_local_rank_that_is_0_everywhere_is_worked_out() {
    for (variables, local_rank) in [
        ("RANK=5 WORLD_SIZE=8", 5),
        ("RANK=13 WORLD_SIZE=16", 5),
        ("RANK=8 WORLD_SIZE=16", 0),
        ("RANK=1 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=x", 1),
        // Dealt round two hosts; and hosts of 4, 8 and 4 ranks.
        ("RANK=1 WORLD_SIZE=16", 0),
        (
            "RANK=4 WORLD_SIZE=16 GROUP_WORLD_SIZE=3 TORCHELASTIC_RUN_ID=x",
            0,
        ),
    ] {
        let found = find(
            &format!("LOCAL_RANK=0 LOCAL_WORLD_SIZE=8 {variables}"),
            "auto",
        );
        assert_eq!(
            found.unwrap().launch.unwrap().local_rank,
            Some(local_rank),
            "{variables}"
        );
    }
}

#[test]
fn a_job_is_named_by_its_launcher_else_by_its_batch_job_and_host() {
    for (lineage, job) in [
        (SRUN.to_owned(), Some("7:0")),
        (format!("{SRUN} {MPIRUN}"), Some("42")),
        (format!("{SRUN} RANK=6 WORLD_SIZE=7"), Some("7:0")),
        (format!("{TORCHRUN} MASTER_ADDR=n1 MASTER_PORT=9"), None),
        (format!("{SRUN} {TORCHRUN}"), Some("7")),
        (
            format!("{SRUN} {TORCHRUN} TORCHELASTIC_RUN_ID=x"),
            Some("x"),
        ),
        (
            format!("{SRUN} {TORCHRUN} TORCHELASTIC_USE_AGENT_STORE=True"),
            None,
        ),
        (format!("{TORCHRUN} LOCAL_WORLD_SIZE=4"), Some("here")),
        (
            format!("{TORCHRUN} LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=x"),
            Some("x:here"),
        ),
        (format!("{MPIRUN} OMPI_COMM_WORLD_LOCAL_SIZE=8"), Some("42")),
        ("RANK=0 WORLD_SIZE=2 PBS_JOBID=5.a".to_owned(), Some("5.a")),
        (
            format!("{HYDRA} < hydra_pmi_proxy --control-port n1:4"),
            Some("n1:4"),
        ),
        (format!("{SRUN} {HYDRA}"), Some("7")),
    ] {
        let launch = find(&lineage, "auto").unwrap().launch.unwrap();
        assert_eq!(launch.job.as_deref(), job, "{lineage}");
    }
}

#[test]
fn a_batch_script_is_not_a_task() {
    let batch = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=64";
    check(&[
        (batch, "none"),
        (&format!("{batch} SLURM_STEP_ID=4294967290"), "none"),
        (&format!("{batch} SLURM_STEP_ID=0"), "Slurm 0/64 0/-"),
    ]);
    let sign = |words| sign_of_other_ranks(&environment(words));
    assert!(sign(batch).unwrap().contains("SLURM_NTASKS=64"));
    assert_eq!(sign("SLURM_NTASKS=1 RANK=captain WORLD_SIZE=-1"), None);
}

#[test]
fn garbage_is_an_error_that_names_the_variable() {
    for (launcher, garbage) in [
        (MPIRUN, "OMPI_COMM_WORLD_LOCAL_RANK=abc"),
        (MPIRUN, "OMPI_COMM_WORLD_RANK=8"),
        (TORCHRUN, "LOCAL_RANK=-2"),
        (TORCHRUN, "WORLD_SIZE=0"),
        (TORCHRUN, "RANK=99999999999"),
        (SRUN, "SLURM_STEP_TASKS_PER_NODE=2(x"),
    ] {
        let error = find(&format!("{launcher} {garbage}"), "auto").unwrap_err();
        let message = error.to_string().replace('"', "");
        assert!(message.starts_with(garbage), "{message}");
    }
}
