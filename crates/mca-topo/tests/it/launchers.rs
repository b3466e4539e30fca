use mca_topo::Error;

const SRUN: &str = "SLURM_STEP_ID=0 SLURM_PROCID=6 SLURM_NTASKS=7 SLURM_LOCALID=0 \
                    SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1";
const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=5 \
                      OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4";
const TORCHRUN: &str = "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2";

/// The launch as `launcher rank/size local_rank/local_size`. A later variable wins.
fn read(environment: &str) -> Result<String, Error> {
    let launch = mca_topo::__private::launch(|wanted| {
        let pairs = environment
            .split(' ')
            .filter_map(|pair| pair.split_once('='));
        let mut pairs = pairs.rev();
        Some(pairs.find(|(name, _)| *name == wanted)?.1.into())
    })?;
    Ok(launch.map_or("none".to_owned(), |launch| {
        let numbers = [
            launch.rank,
            launch.size,
            launch.local_rank,
            launch.local_size,
        ];
        let [a, b, c, d] = numbers.map(|n| n.map_or("-".to_owned(), |n| n.to_string()));
        format!("{} {a}/{b} {c}/{d}", launch.launcher)
    }))
}

fn check(cases: &[(&str, &str)]) {
    for (environment, expected) in cases {
        assert_eq!(read(environment).unwrap(), *expected, "{environment}");
    }
}

#[test]
fn each_launcher_is_read() {
    check(&[
        (MPIRUN, "Open MPI 5/8 1/4"),
        (SRUN, "Slurm 6/7 0/1"),
        (&format!("{SRUN} SLURM_NODEID=2"), "Slurm 6/7 0/2"),
        (TORCHRUN, "torchrun 3/4 1/2"),
        (
            "PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2",
            "Hydra 2/4 0/2",
        ),
        (
            "PMI_RANK=2 PMI_SIZE=4 PMI_LOCAL_RANK=0 PMI_LOCAL_SIZE=2",
            "Cray PMI 2/4 0/2",
        ),
        (
            "PALS_RANKID=9 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4",
            "PALS 9/- 1/4",
        ),
        (
            "FLUX_TASK_RANK=3 FLUX_JOB_SIZE=6 FLUX_TASK_LOCAL_ID=1",
            "Flux 3/6 1/-",
        ),
        ("PMIX_RANK=4", "PMIx 4/- -/-"),
        ("LOCAL_RANK=2", "torchrun -/- 2/-"),
        ("RANK=captain LOCAL_RANK=", "none"),
    ]);
}

#[test]
fn the_innermost_launcher_gives_every_value() {
    let flux = "FLUX_TASK_RANK=3 FLUX_TASK_LOCAL_ID=1 PMI_RANK=3 PMI_SIZE=6";
    check(&[
        (&format!("{SRUN} {MPIRUN}"), "Open MPI 5/8 1/4"),
        (&format!("{SRUN} {MPIRUN} {TORCHRUN}"), "torchrun 3/4 1/2"),
        (&format!("{SRUN} {flux}"), "Flux 3/- 1/-"),
        (&format!("{SRUN} PMI_RANK=6 PMI_SIZE=7"), "Slurm 6/7 0/1"),
        (&format!("{MPIRUN} LOCAL_RANK=0"), "Open MPI 5/8 1/4"),
    ]);
}

#[test]
fn a_batch_script_is_not_a_task() {
    let batch = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=64";
    check(&[
        (batch, "none"),
        (&format!("{batch} SLURM_STEP_ID=4294967290"), "none"),
        (&format!("{batch} SLURM_STEP_ID=0"), "Slurm 0/64 0/-"),
    ]);
}

#[test]
fn garbage_is_an_error_that_names_the_variable() {
    for (launcher, garbage) in [
        (MPIRUN, "OMPI_COMM_WORLD_LOCAL_RANK=abc"),
        (MPIRUN, "OMPI_COMM_WORLD_RANK=8"),
        (TORCHRUN, "LOCAL_RANK=-1"),
        (TORCHRUN, "WORLD_SIZE=0"),
        (TORCHRUN, "RANK=99999999999"),
        (SRUN, "SLURM_STEP_TASKS_PER_NODE=2(x"),
    ] {
        let error = read(&format!("{launcher} {garbage}")).unwrap_err();
        let message = error.to_string().replace('"', "");
        assert!(message.starts_with(garbage), "{message}");
    }
}
