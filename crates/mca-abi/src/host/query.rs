//! What the host tells a plugin: the machine, the parameters, and where to log.

use std::os::unix::ffi::OsStrExt;
use std::ptr;

use mca_core::Log;
use mca_core::machine::Machine;
use mca_core::param::{Entry, Params};
use mca_core::stderr;
use tracing::Level;
use tracing::level_filters::LevelFilter;

use crate::table::{
    self, Arena, FABRICS, Growing, LAYERS, LEVELS, Text, decode, encode, encode_fabric,
};

pub(super) static HOST: table::Host = table::Host {
    size: size_of::<table::Host>() as u32,
    log,
    log_enabled,
};

pub(super) fn new(
    plugin: &str,
    machine: &Machine,
    params: &Params,
    arena: &mut Arena,
) -> table::Query {
    let log = Log::component(params, "transport", plugin);
    let may_know = |entry: &&Entry| {
        !entry.param().is_secret()
            || (entry.framework(), entry.component()) == ("transport", Some(plugin))
    };
    let entries: Vec<_> = params.iter().filter(may_know).collect();
    table::Query {
        size: table::Query::SIZE,
        log_level: LEVELS.iter().filter(|&&level| log.enabled(level)).count() as u32,
        host: &HOST,
        values: arena.chain(entries.into_iter(), |arena, entry, next| {
            value(entry, next, arena)
        }),
        nics: arena.chain(machine.nics.iter(), |arena, nic, next| {
            let addresses = nic
                .addresses
                .iter()
                .map(|address| arena.text(address.to_string()));
            let addresses = addresses.chain([ptr::null()]).collect();
            let (fabric, fabric_name) = encode_fabric(&nic.fabric);
            table::Nic {
                size: table::Nic::SIZE,
                fabric,
                fabric_name: arena.optional(fabric_name),
                fabric_rdma: nic.fabric.is_rdma(),
                next,
                name: arena.text(&nic.name),
                interface: arena.optional(nic.interface.as_ref()),
                pci: arena.optional(nic.location.pci),
                addresses: arena.array(addresses),
                rdma_device: arena.optional(nic.rdma.as_ref().map(|rdma| &rdma.device)),
                rdma_port: nic.rdma.as_ref().map_or(0, |rdma| rdma.port),
            }
        }),
        machine_json: arena.text(machine_json(machine)),
        pci_devices: arena.chain(machine.pci_devices.iter(), |arena, device, next| {
            table::PciDevice {
                size: table::PciDevice::SIZE,
                vendor: device.vendor,
                device: device.device,
                next,
                pci: arena.optional(device.location.pci),
                class_code: device.class,
            }
        }),
    }
}

/// The machine in words that the first plugins know. They pass over a new key, but fail on a new word.
///
/// So a later fabric is `unknown` here, and has its name in the list of NICs.
fn machine_json(machine: &Machine) -> Vec<u8> {
    let mut machine = machine.clone();
    for nic in &mut machine.nics {
        nic.fabric = decode(&FABRICS, encode(&FABRICS, nic.fabric));
    }
    serde_json::to_vec(&machine).unwrap_or_default()
}

fn value(entry: &Entry, next: *const table::Value, arena: &mut Arena) -> table::Value {
    let param = table::Param::new(entry.param(), arena);
    table::Value {
        size: table::Value::SIZE,
        next,
        name: arena.text(entry.name()),
        text: arena.optional(entry.exposed().next().map(|(_, text)| text)),
        number: entry.number().unwrap_or(0),
        settings: arena.chain(entry.exposed(), |arena, (setting, text), next| {
            let source = setting.source();
            table::Setting {
                size: table::Setting::SIZE,
                layer: encode(&LAYERS, source.layer()),
                next,
                name: arena.text(setting.name()),
                text: arena.text(text),
                source: arena.text(source.to_string()),
                path: source
                    .path()
                    .map_or(ptr::null(), |path| arena.text(path.as_os_str().as_bytes())),
                line: source
                    .line()
                    .and_then(|line| line.try_into().ok())
                    .unwrap_or(0),
                place: source.place(),
                open_mpi: source.is_open_mpi(),
            }
        }),
        framework: arena.text(entry.framework()),
        component: arena.optional(entry.component()),
        param: arena.array(vec![param]),
    }
}

fn level(code: u32) -> Level {
    decode(&LEVELS, code.saturating_sub(1))
}

extern "C" fn log_enabled(code: u32) -> bool {
    level(code) <= LevelFilter::current() || stderr::takes(level(code))
}

unsafe extern "C" fn log(code: u32, module: Text, message: Text) {
    // SAFETY: the header asks for text.
    let (module, message) = unsafe { (table::optional(module), table::string(message)) };
    // A module's events are its library's own, which no `verbose` parameter could silence.
    if module.is_none() && stderr::takes(level(code)) {
        return stderr::print_once(level(code), format_args!("{message}"));
    }
    // An event's level and target must be constants.
    macro_rules! emit {
        ($($level:ident),+) => {
            match (level(code), &module) {
                $((Level::$level, None) => tracing::event!(target: Log::TARGET, Level::$level, "{message}"),
                (Level::$level, Some(module)) => tracing::event!(target: "mca_abi", Level::$level, "{module}: {message}"),)+
            }
        };
    }
    emit!(ERROR, WARN, INFO, DEBUG, TRACE);
}

#[cfg(test)]
mod tests {
    use mca_core::machine::Fabric;
    use serde_json::Value;

    use super::*;

    /// Never edit this: it has every key and word that the first plugins in Rust read.
    const FROZEN: &str = include_str!("../../frozen/machine-v1.json");

    /// Whether `new` says all that `old` does, in the same words.
    fn extends(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (Value::Object(_), Value::Object(old)) => {
                old.iter().all(|(key, old)| extends(&new[key], old))
            }
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
            }
            _ => new == old,
        }
    }

    #[test]
    fn the_machine_crosses_as_it_always_did_even_with_a_new_fabric() {
        let mut machine: Machine = serde_json::from_str(FROZEN).unwrap();
        let unknown = machine
            .nics
            .iter_mut()
            .find(|nic| nic.fabric == Fabric::Unknown);
        unknown.unwrap().fabric = Fabric::other("Warp", true).unwrap();
        machine.pci_devices.push(Default::default());
        let sent: Value = serde_json::from_slice(&machine_json(&machine)).unwrap();
        assert!(
            extends(&sent, &serde_json::from_str(FROZEN).unwrap()),
            "{sent:#}"
        );
    }
}
