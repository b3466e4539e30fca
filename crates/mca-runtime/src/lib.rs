//! Chooses a transport and NIC, agrees with peers and moves messages.
