//! Transports as files that are loaded at run time, through a C table.
//!
//! A plugin in Rust names its [`Provider`](mca_core::Provider) in [`export!`] and is built as a `cdylib`. One in C
//! includes [`HEADER`]. A host calls [`load`], as `mca-runtime` does. The two need not share a compiler, an
//! allocator or a release of these crates.

mod files;
mod host;
mod loader;
mod plugin;
mod table;

pub use loader::load;

/// The text of `mca_plugin.h`, which defines the table.
pub const HEADER: &str = include_str!("../include/mca_plugin.h");

#[doc(hidden)]
pub mod __private {
    pub use crate::plugin::{Exported, Table};
    pub use mca_core::Provider;
}

/// Exports a provider from a `cdylib`, which must be installed as `libmca_transport_<name>.so`.
///
/// The symbol carries the name, so any number of crates that use this can also be linked into one program.
/// A panic in the provider becomes an error, and one in a link fails that link's peers.
///
/// ```ignore
/// mca_abi::export!(transport, "tcp", mca_transport_tcp::Tcp);
/// ```
#[macro_export]
macro_rules! export {
    (transport, $name:literal, $provider:expr) => {
        const _: () = {
            struct McaExported;

            impl $crate::__private::Exported for McaExported {
                const NAME: &'static str = concat!($name, "\0");

                fn provider() -> &'static dyn $crate::__private::Provider {
                    type Boxed = ::std::boxed::Box<dyn $crate::__private::Provider>;
                    static MCA_PROVIDER: ::std::sync::OnceLock<Boxed> =
                        ::std::sync::OnceLock::new();
                    &**MCA_PROVIDER.get_or_init(|| ::std::boxed::Box::new($provider))
                }
            }

            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("mca_transport_", $name, "_plugin"))]
            static MCA_TABLE: $crate::__private::Table =
                $crate::__private::Table::of::<McaExported>();
        };
    };
}
