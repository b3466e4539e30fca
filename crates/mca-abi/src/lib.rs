//! Components as files that are loaded at run time, through a C table.
//!
//! A plugin in Rust names its [`Provider`](mca_core::Provider) in [`export!`] and is built as a `cdylib`. One in C
//! includes [`HEADER`]. A host calls [`load`], as `mca-runtime` does. The two need not share a compiler, an
//! allocator or a release of these crates. A runtime's own framework joins in by being [`Loadable`].

mod files;
mod host;
mod loadable;
mod loader;
mod plugin;
mod table;

pub use loadable::Loadable;
pub use loader::{Loader, load, load_with};

/// The text of `mca_plugin.h`, which defines the table.
pub const HEADER: &str = include_str!("../include/mca_plugin.h");

#[doc(hidden)]
pub mod __private {
    pub use crate::plugin::{Described, Exported, OwnTable, Table};
    pub use mca_core::{Description, ListRule, Provider};
}

/// Exports a provider from a `cdylib`, which must be installed as `libmca_transport_<name>.so`.
///
/// The symbol carries the name, so any number of crates that use this can also be linked into one program.
/// A panic in the provider becomes an error, and one in a link fails that link's peers.
///
/// ```ignore
/// mca_abi::export!(transport, "tcp", mca_transport_tcp::Tcp);
/// ```
///
/// For a [`Loadable`] framework it takes the framework's name and type, the component's name, its
/// [`Description`](mca_core::Description) and its table. The file is `libmca_<framework>_<name>.so`.
///
/// ```ignore
/// mca_abi::export!(codec as Codecs, "rle", Description::new("rle", "1.0", 20, "Runs"), Table { encode: Some(encode) });
/// ```
#[macro_export]
macro_rules! export {
    (transport, $name:literal, $provider:expr) => {
        const _: () = {
            struct McaExported;

            impl $crate::__private::Described for McaExported {
                const NAME: &'static str = concat!($name, "\0");

                fn description() -> (
                    $crate::__private::Description,
                    ::std::vec::Vec<$crate::__private::ListRule>,
                ) {
                    let provider = <Self as $crate::__private::Exported>::provider();
                    (provider.describe(), provider.lists())
                }
            }

            impl $crate::__private::Exported for McaExported {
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
    ($framework:ident as $type:ty, $name:literal, $description:expr, $table:expr) => {
        const _: () = {
            struct McaExported;

            impl $crate::__private::Described for McaExported {
                const NAME: &'static str = concat!($name, "\0");

                fn description() -> (
                    $crate::__private::Description,
                    ::std::vec::Vec<$crate::__private::ListRule>,
                ) {
                    ($description, ::std::vec::Vec::new())
                }
            }

            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("mca_", stringify!($framework), "_", $name, "_plugin"))]
            static MCA_TABLE: $crate::__private::OwnTable<$type> =
                $crate::__private::OwnTable::of::<McaExported>(
                    concat!(stringify!($framework), "\0"),
                    $table,
                );
        };
    };
}
