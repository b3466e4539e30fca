//! The lines in the selection page of release 0.1.

fn main() -> Result<(), mca_runtime::Error> {
    include!("../../released/selection.rs");
    Ok(())
}
