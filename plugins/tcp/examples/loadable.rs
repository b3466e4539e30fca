//! This transport as `libmca_transport_tcp.so`.

mca_abi::export!(transport, "tcp", mca_transport_tcp::Tcp);
