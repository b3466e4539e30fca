fn main() -> std::process::ExitCode {
    mca_info::main("orbit-info", orbit::builder())
}
