//! Sends the plugin's `tracing` events and panic reports to the host.
//!
//! A `cdylib` has its own copies of `std` and `tracing`, so the hook and the subscriber set here are not the host's.

use std::fmt::{self, Write};
use std::ptr;
use std::sync::Once;

use mca_core::Log;
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber, span};

use crate::table::{Host, LEVELS, c_string, encode};

pub(super) fn forward_to(host: Host) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // It fails only if the plugin has chosen a subscriber of its own.
        let _ = tracing::subscriber::set_global_default(Forwarder(host));
        std::panic::set_hook(Box::new(
            |panic| tracing::error!(target: Log::TARGET, "a plugin {panic}"),
        ));
    });
}

struct Forwarder(Host);

fn code(metadata: &Metadata<'_>) -> u32 {
    encode(&LEVELS, *metadata.level()) + 1
}

impl Subscriber for Forwarder {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        // The host may change its mind at any time.
        if metadata.is_event() {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && (self.0.log_enabled)(code(metadata))
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, " {value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let metadata = event.metadata();
        let module = (metadata.target() != Log::TARGET).then(|| c_string(metadata.target()));
        let module = module
            .as_ref()
            .map_or(ptr::null(), |module| module.as_ptr());
        // SAFETY: the host's `log` is valid for ever, and both texts outlive the call.
        unsafe {
            (self.0.log)(
                code(metadata),
                module,
                c_string(message.trim_start()).as_ptr(),
            )
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
