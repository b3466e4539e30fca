//! Lists, explains, plans and checks transport and NIC choices.

fn main() -> std::process::ExitCode {
    mca_info::main("mca-info", mca_runtime::Context::builder())
}
