//! Every Rust plugin that the tests load, in one library. They copy it under each name.

#[path = "../../../crates/mca-abi/examples/mailbox.rs"]
mod mailbox;

mca_abi::export!(transport, "echo", mca_plugin_tests::Echo);
mca_abi::export!(transport, "parting", mca_plugin_tests::parting::Parting);
mca_abi::export!(transport, "shm", mca_transport_shm::Shm);
mca_abi::export!(transport, "tcp", mca_transport_tcp::Tcp);
