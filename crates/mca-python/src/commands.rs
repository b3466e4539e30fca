//! `mca-info` and `mca-perf`, for the wheel's scripts.

use std::ffi::OsString;
use std::process::ExitCode;

use mca_runtime::Context;
use pyo3::prelude::*;

fn number(code: ExitCode) -> u8 {
    (0..=u8::MAX)
        .find(|&number| ExitCode::from(number) == code)
        .unwrap_or(1)
}

#[pyfunction]
pub(crate) fn info(arguments: Vec<OsString>) -> u8 {
    number(mca_info::main_with(
        "mca-info",
        Context::builder(),
        arguments,
    ))
}

#[pyfunction]
pub(crate) fn perf(program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    number(mca_perf::main(&program, &arguments))
}
