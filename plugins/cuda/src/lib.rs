//! The `cuda` component of the `accelerator` framework: from an ordinal or a UUID to a PCI address.
//!
//! The driver is loaded only when a GPU is named, and this process neither starts it nor gets a context. The driver
//! numbers the devices, so `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER` mean what they mean to
//! the rest of the program.

mod child;
mod driver;

use mca_core::machine::PciAddress;
use mca_core::param::Params;
use mca_core::{Accelerator, AcceleratorFramework, Component, Description, Log};

use driver::Driver;

/// The `cuda` component.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cuda;

mca_core::register!(AcceleratorFramework, Cuda);

impl Component for Cuda {
    fn describe(&self) -> Description {
        let summary = "Finds an NVIDIA GPU by its CUDA ordinal or UUID";
        Description::new("cuda", env!("CARGO_PKG_VERSION"), 50, summary)
    }
}

impl Accelerator for Cuda {
    fn locate(&self, gpu: &str, params: &Params) -> Result<PciAddress, String> {
        let address = locate(gpu).map_err(|cause| {
            format!("{cause}; a PCI address such as 0000:3b:00.0 names any GPU, with no driver")
        })?;
        let log = Log::component(params, "accelerator", "cuda");
        mca_core::log!(log, INFO, "GPU {gpu} is at {address}");
        Ok(address)
    }
}

enum Name {
    Ordinal(u32),
    /// The leading digits of a UUID, in lower case and without dashes.
    Uuid(String),
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        if let Ok(ordinal) = text.parse() {
            return Some(Self::Ordinal(ordinal));
        }
        let labelled = text.strip_prefix("gpu-").or(text.strip_prefix("mig-"));
        let digits = labelled.unwrap_or(&text).replace('-', "");
        // Without its label, only a whole UUID can be told from a mistyped ordinal.
        let shortest = if labelled.is_some() { 1 } else { 32 };
        let is_uuid = (shortest..=32).contains(&digits.len())
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_uuid.then_some(Self::Uuid(digits))
    }
}

fn locate(gpu: &str) -> Result<PciAddress, String> {
    let name = Name::parse(gpu)
        .ok_or_else(|| format!("{gpu:?} is neither a CUDA ordinal nor a UUID like GPU-8932f937"))?;
    let (driver, visibility) = (Driver::load()?, visibility());
    let find = || find(&driver, &name, gpu, &visibility);
    if driver.is_started() {
        return find();
    }
    // Once a process has started CUDA, no child that it forks can use CUDA.
    let answer = child::ask(|| find().map(|address| address.to_string()));
    let answer =
        answer.map_err(|error| format!("the process that was to ask CUDA failed: {error}"))?;
    answer?.parse().map_err(|error| format!("{error}"))
}

fn find(driver: &Driver, name: &Name, gpu: &str, visibility: &str) -> Result<PciAddress, String> {
    driver.start().map_err(|cause| cause + visibility)?;
    let count = driver.device_count()?;
    let mut found = Vec::new();
    for ordinal in 0..count {
        let is_named = match name {
            Name::Ordinal(wanted) => ordinal == *wanted,
            Name::Uuid(start) => driver.uuids(ordinal)?.iter().any(|u| u.starts_with(start)),
        };
        if is_named {
            found.push(ordinal);
        }
    }
    match found[..] {
        [ordinal] => driver.pci_address(ordinal),
        [] => Err(format!(
            "CUDA has no device {gpu} among the {count} that this process sees{visibility}"
        )),
        _ => Err(format!("{gpu} begins the UUIDs of several devices")),
    }
}

fn visibility() -> String {
    let list = std::env::var_os("CUDA_VISIBLE_DEVICES");
    list.map(|list| format!(" (CUDA_VISIBLE_DEVICES={list:?})"))
        .unwrap_or_default()
}
