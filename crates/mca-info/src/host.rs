//! From the command line to a context.

use mca_core::machine::{Launch, Machine};
use mca_runtime::{Choice, Context};

use crate::cli::{Common, MachineArgs, ProcessArgs};
use crate::failure::Failure;
use crate::words::count;

/// The context of the process that `process` describes. Its warnings arrive through the log.
pub(crate) fn context(common: &Common, process: &ProcessArgs) -> Result<Context, Failure> {
    let mut builder = common.builder();
    if let Some(file) = &process.host.machine {
        builder = builder.machine_file(file);
    }
    if let Some(cpus) = &process.cpus {
        builder = builder.cpus(cpus.clone());
    }
    if let Some(gpu) = &process.gpu {
        builder = builder.gpu(gpu);
    }
    if let Some(local_rank) = process.local_rank {
        builder = builder.local_rank(local_rank);
    }
    Ok(builder.build()?)
}

/// The context of a command that concerns a whole host, whatever a launcher says of this process.
pub(crate) fn whole(common: &Common, host: &MachineArgs) -> Result<Context, Failure> {
    let mut builder = common.builder().launch(Launch::default());
    if let Some(file) = &host.machine {
        builder = builder.machine_file(file);
    }
    Ok(builder.build()?)
}

/// This process's choice: of an address with `ip`, else of whatever the program can choose.
pub(crate) fn choose(context: &Context, ip: bool) -> Result<Choice, mca_runtime::Error> {
    match ip || context.has_only_sockets() {
        true => context.choose_ip().map(Choice::from),
        false => context.choose(),
    }
}

/// What to call the host: its name, else its file's.
pub(crate) fn name(machine: &Machine, host: &MachineArgs) -> String {
    let file = host.machine.as_ref().and_then(|file| file.file_name());
    match file.filter(|_| machine.name.is_empty()) {
        Some(file) => file.display().to_string(),
        None => machine.name.clone(),
    }
}

/// `2 packages, 2 NUMA nodes, 32 CPUs, 4 GPUs`.
pub(crate) fn parts(machine: &Machine) -> String {
    let nodes = machine
        .numa_nodes
        .iter()
        .filter(|node| !node.cpus.is_empty());
    let parts = [
        (machine.packages.len(), "package"),
        (nodes.count(), "NUMA node"),
        (machine.cpus.len(), "CPU"),
        (machine.gpus.len(), "GPU"),
    ];
    let present = parts.into_iter().filter(|&(amount, _)| amount > 0);
    present
        .map(|(amount, noun)| count(amount, noun))
        .collect::<Vec<_>>()
        .join(", ")
}
