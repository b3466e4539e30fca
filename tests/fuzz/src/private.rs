//! Private modules of the plugins, compiled here a second time so that they need not be exported.

#![allow(dead_code)]

#[path = "../../../plugins/pmi/src/client.rs"]
pub(crate) mod client;
#[path = "../../../plugins/pmi/src/session.rs"]
pub(crate) mod session;

#[path = "../../../plugins/tcp/src/handshake.rs"]
pub(crate) mod handshake;
#[path = "../../../plugins/tcp/src/inbox.rs"]
pub(crate) mod inbox;
#[path = "../../../plugins/tcp/src/wire.rs"]
pub(crate) mod wire;

#[path = "../../../plugins/torchrun/src/protocol.rs"]
pub(crate) mod protocol;
#[path = "../../../plugins/torchrun/src/store.rs"]
pub(crate) mod store;
