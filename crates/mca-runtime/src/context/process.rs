//! Places processes on the machine, and refuses places that it does not have.

use mca_core::CpuSet;
use mca_core::machine::{Machine, PciAddress, Process};

use super::bindings::{MapBy, bindings};
use super::{Context, Origin};
use crate::Error;
use crate::guard::keeping_signals;

impl Context {
    /// The PCI address of a GPU, given as one, or as an ordinal or UUID that this process sees.
    ///
    /// A machine file does not say how a process would number the GPUs, so there it takes only an address.
    ///
    /// # Errors
    /// If the machine has no such GPU.
    pub fn locate_gpu(&self, gpu: &str) -> Result<PciAddress, Error> {
        if let Ok(pci) = gpu.parse() {
            return Ok(pci);
        }
        let remedy = "give its PCI address, like 0000:3b:00.0";
        let located = self.ask_accelerators(format_args!("find GPU {gpu:?}"), remedy, |it| {
            keeping_signals(|| it.component.locate(gpu, &self.params))
        });
        // This host's driver can speak for a file only if the file has the GPU that it names.
        let is_listed = |pci: &PciAddress| gpus(&self.machine).contains(pci);
        if self.origin == Origin::Replayed && !located.as_ref().is_ok_and(is_listed) {
            return Err(Error::Usage(format!(
                "cannot find GPU {gpu:?} in a machine file, as numbers depend on the driver and on \
                 CUDA_VISIBLE_DEVICES; give its PCI address: the machine has {}",
                known_gpus(&self.machine)
            )));
        }
        located
    }

    /// A rank for [`Self::plan`], bound to `cpus` and working with `gpu`.
    ///
    /// # Errors
    /// If `cpus` is empty or out of range, or there is no such GPU.
    pub fn process_on(
        &self,
        cpus: Option<CpuSet>,
        gpu: Option<&str>,
        local_rank: u32,
    ) -> Result<Process, Error> {
        let mut process = Process::default();
        process.allowed_cpus = self.process.allowed_cpus.clone();
        process.local_rank = local_rank;
        self.place(process, cpus, gpu)
    }

    /// The ranks that a launcher would start on this machine, for [`Self::plan`].
    ///
    /// # Errors
    /// If `ranks` is not from 1 to 4,096, or the machine has nothing of the kind to map by.
    pub fn bindings(&self, map_by: MapBy, ranks: u32) -> Result<Vec<Process>, Error> {
        let machine = self.full_machine()?;
        bindings(&machine, &self.process.allowed_cpus, map_by, ranks)
    }

    pub(super) fn place(
        &self,
        mut process: Process,
        cpus: Option<CpuSet>,
        gpu: Option<&str>,
    ) -> Result<Process, Error> {
        if let Some(cpus) = cpus {
            if cpus.is_empty() {
                return Err(Error::Usage(
                    "the list of CPUs is empty; write one like 0-3,8".into(),
                ));
            }
            process.cpus = cpus;
            validate(&self.machine, &process)?;
        }
        if let Some(gpu) = gpu {
            process.gpu = Some(self.locate_gpu(gpu)?);
            validate(&*self.full_machine()?, &process)?;
        }
        Ok(process)
    }
}

pub(super) fn validate(machine: &Machine, process: &Process) -> Result<(), Error> {
    if !process.cpus.is_subset(&machine.cpus) {
        let missing: CpuSet = process
            .cpus
            .iter()
            .filter(|&cpu| !machine.cpus.contains(cpu))
            .collect();
        let all = &machine.cpus;
        return Err(Error::Usage(format!(
            "CPU {missing} is out of range: the machine has CPUs {all}"
        )));
    }
    match process.gpu {
        Some(gpu) if !gpus(machine).contains(&gpu) => Err(Error::Usage(format!(
            "there is no GPU \"{gpu}\": the machine has {}",
            known_gpus(machine)
        ))),
        _ => Ok(()),
    }
}

fn gpus(machine: &Machine) -> Vec<PciAddress> {
    let mut gpus: Vec<_> = machine
        .gpus
        .iter()
        .filter_map(|gpu| gpu.location.pci)
        .collect();
    gpus.sort_unstable();
    gpus
}

fn known_gpus(machine: &Machine) -> String {
    let known: Vec<_> = gpus(machine).iter().map(PciAddress::to_string).collect();
    if known.is_empty() {
        "none".to_owned()
    } else {
        known.join(", ")
    }
}
