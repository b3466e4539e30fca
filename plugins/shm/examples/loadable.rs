//! This transport as `libmca_transport_shm.so`.

mca_abi::export!(transport, "shm", mca_transport_shm::Shm);
