//! Dask's `distributed.comm.ucx` settings, which follow from the switches on any hardware.

use mca_transport_ucx::{DaskConfig, DaskValue};
use serde_json::Value;

use super::libraries::{self, UCX_DEVICES};
use super::picks::Picks;
use super::variables::Variables;
use crate::failure::Failure;

pub(super) fn config(picks: &Picks) -> Result<DaskConfig, Failure> {
    let nearest = picks.nearest_rdma_port();
    DaskConfig::new(picks.params, nearest.as_deref()).map_err(Failure::usage)
}

pub(super) fn json(config: &DaskConfig) -> Value {
    let value = |value: DaskValue| match value {
        DaskValue::Unset => Value::Null,
        DaskValue::Flag(flag) => flag.into(),
        DaskValue::Text(text) => text.into(),
    };
    config
        .entries()
        .map(|(key, own)| (key, value(own)))
        .collect()
}

pub(super) fn add(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let mut devices = None;
    for (key, value) in config(picks)?.entries() {
        let key = key.replace('-', "_").to_uppercase();
        let name = format!("DASK_DISTRIBUTED__COMM__UCX__{key}");
        // Dask reads each value as a Python literal.
        match value {
            DaskValue::Unset | DaskValue::Text("") => {}
            DaskValue::Flag(flag) => out.set(&name, if flag { "True" } else { "False" }),
            DaskValue::Text(text) => {
                out.set(&name, text);
                devices = Some(text.to_owned());
            }
        }
    }
    // Dask has since dropped `net-devices`, so UCX is told directly.
    if let Some(devices) = devices {
        out.set(UCX_DEVICES, devices);
    } else if let Err(failure) = libraries::ucx(picks, true, out) {
        out.warn(format!("{UCX_DEVICES} is not set: {}", failure.message));
    }
    Ok(())
}
