//! Measures and verifies messaging over the chosen transport.

fn main() -> std::process::ExitCode {
    let arguments = Vec::from_iter(std::env::args_os());
    let program = std::env::current_exe().unwrap_or_else(|_| "mca-perf".into());
    mca_perf::main(&[program.into()], arguments.get(1..).unwrap_or_default())
}
