//! Opens GPUs, through the first accelerator that can.

use std::fmt;

use mca_core::gpu::Bans;
use mca_core::{AcceleratorFramework, Member};
use mca_msg::Gpu;

use super::{Context, locked};
use crate::Error;
use crate::guard::keeping_signals;

const REMEDY: &str = "build with the feature `cuda`";

impl Context {
    /// Opens the GPU of this ordinal, UUID or PCI address, for [`DeviceBuffer`](crate::DeviceBuffer)s. That starts
    /// its driver.
    ///
    /// # Errors
    /// If there is no driver or no such GPU, or a parameter refuses GPU memory.
    pub fn gpu(&self, gpu: &str) -> Result<Gpu, Error> {
        self.ask_accelerators(format_args!("open GPU {gpu:?}"), REMEDY, |member| {
            self.open_gpu(member, gpu)
        })
    }

    /// As [`Self::gpu`], for the one whose memory has this address.
    ///
    /// # Errors
    /// As for that, and if the address is not a GPU's.
    pub fn gpu_at(&self, address: usize) -> Result<Gpu, Error> {
        self.ask_accelerators(
            format_args!("use {address:#x} as GPU memory"),
            REMEDY,
            |member| {
                let ordinal = member.component.owner_of(address, &self.params)?;
                let known = locked(&self.gpus)
                    .get(&(member.name.clone(), ordinal))
                    .cloned();
                known.map_or_else(|| self.open_gpu(member, &ordinal.to_string()), Ok)
            },
        )
    }

    pub(crate) fn gpu_bans(&self) -> &Bans {
        self.selector.gpu_bans()
    }

    fn open_gpu(&self, member: &Member<AcceleratorFramework>, gpu: &str) -> Result<Gpu, String> {
        if let Some(ban) = &self.gpu_bans().all {
            return Err(format!("{ban} refuses GPU memory; unset it"));
        }
        let driver = keeping_signals(|| member.component.open(gpu, &self.params))?;
        let mut gpus = locked(&self.gpus);
        let known = gpus.entry((member.name.clone(), driver.ordinal()));
        Ok(known.or_insert_with(|| Gpu::new(driver)).clone())
    }

    /// The first answer. `purpose` follows "cannot", and `remedy` is for when there is no plugin to ask.
    pub(super) fn ask_accelerators<T>(
        &self,
        purpose: fmt::Arguments<'_>,
        remedy: &str,
        ask: impl Fn(&Member<AcceleratorFramework>) -> Result<T, String>,
    ) -> Result<T, Error> {
        let select = || (self.catalog).candidates::<AcceleratorFramework>(&self.params);
        let selected = self.accelerators.get_or_init(select);
        let selected = selected.as_ref().map_err(Clone::clone)?;
        let mut causes = Vec::new();
        for member in &selected.chosen {
            match ask(member) {
                Ok(answer) => return Ok(answer),
                Err(cause) => causes.push(format!("{}: {cause}", member.name)),
            }
        }
        let losers = selected.losers.iter();
        causes.extend(losers.map(|loser| format!("{}: {}", loser.name, loser.detail)));
        if causes.is_empty() {
            causes.push(format!("there is no accelerator plugin; {remedy}"));
        }
        Err(Error::Usage(format!(
            "cannot {purpose}: {}",
            causes.join("; ")
        )))
    }
}
