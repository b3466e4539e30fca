//! Resolves a context's parameters, with the plugins that declare some of them.

use mca_abi::Loader;
use mca_core::param::{Kind, Layer, Param, Params, PlaceState, Registry, Sources};
use mca_core::stderr;
use mca_core::{Catalog, Log, log};
use tracing::Level;

use crate::Error;
use crate::guard::keeping_signals;

/// One parameter file serves programs that link different ones of these, so their settings never warn.
const OWN_PLUGINS: [(&str, &[&str]); 3] = [
    ("accelerator", &["cuda"]),
    ("bootstrap", &["dir", "pmi", "pmix", "torchrun"]),
    ("transport", &["ofi", "shm", "tcp", "ucx", "verbs"]),
];

/// The parameters, and the warnings that were logged on the way.
pub(super) fn resolve(
    catalog: &mut Catalog,
    sources: &Sources,
    loaders: &[Loader],
) -> Result<(Params, Vec<String>), Error> {
    let (params, mut warned) = load_plugins(catalog, sources, loaders)?;
    show(&params)?;
    warned.extend(params.warnings().iter().map(ToString::to_string));
    for warning in &warned {
        log!(Log::general(&params), WARN, "{warning}");
    }
    Ok((params, warned))
}

/// Obeys `mca_show_params`.
fn show(params: &Params) -> Result<(), Error> {
    let all = match &*params.get::<String>("mca_show_params")? {
        "none" => return Ok(()),
        wanted => wanted == "all",
    };
    let files = params.places().iter().filter(|place| !place.is_folder);
    let files = files.filter(|file| all || file.state != PlaceState::Absent);
    let files = files.map(|file| format!("parameter file {}: {}", file.path.display(), file.state));
    let settings = params
        .iter()
        .flat_map(|entry| entry.in_force().map(|setting| (entry.name(), setting)));
    let settings =
        settings.filter(|(_, setting)| all || setting.source().layer() != Layer::Default);
    let settings = settings
        .map(|(name, setting)| format!("{name}={} from {}", setting.text(), setting.source()));
    for line in files.chain(settings) {
        // It was asked for by name, so a subscriber's filter must not lose it.
        if tracing::enabled!(target: Log::TARGET, Level::INFO) {
            tracing::info!(target: Log::TARGET, "{line}");
        } else {
            stderr::print_once(Level::INFO, format_args!("{line}"));
        }
    }
    Ok(())
}

/// Adds the plugins on `mca_component_path`. Returns the parameters, and a warning for each file that failed.
fn load_plugins(
    catalog: &mut Catalog,
    sources: &Sources,
    loaders: &[Loader],
) -> Result<(Params, Vec<String>), Error> {
    let has_path = |params: &Params| params.text("mca_component_path") != Some("");
    let first = match sources.resolve(&declare(catalog)) {
        Ok(params) if !has_path(&params) => return Ok((params, Vec::new())),
        Ok(params) => params,
        // The fault may be only a name that a plugin has yet to declare.
        Err(error) => {
            let lenient = sources.resolve_lenient(&declare(catalog));
            lenient.ok().filter(has_path).ok_or(error)?
        }
    };
    let warnings = keeping_signals(|| mca_abi::load_with(catalog, &first, loaders));
    let params = sources.resolve(&declare(catalog))?;
    if !warnings.is_empty() && params.get("mca_strict")? {
        return Err(Error::Strict(warnings.join("; ")));
    }
    Ok((params, warnings))
}

/// Every parameter: the components', and the runtime's own.
fn declare(catalog: &Catalog) -> Registry {
    let mut registry = catalog.registry();
    registry.add("transport", None, crate::settings::params());
    let mut listings = catalog.listings();
    if !listings.any(|own| own.framework == "transport" && own.description.name == "tcp") {
        registry.add("transport", None, interface_params());
    }
    for (framework, components) in OWN_PLUGINS {
        for component in components {
            registry.expect(framework, component);
        }
    }
    registry
}

/// tcp's lists, which hold for a runtime's own sockets whether or not tcp is there.
fn interface_params() -> [Param; 2] {
    [("include", "use"), ("exclude", "leave out")].map(|(list, verb)| {
        let name = format!("tcp_if_{list}");
        let help =
            format!("Interfaces for sockets to {verb}: names, globs, and IPv4 or IPv6 subnets");
        let param = Param::new(&name, Kind::List, "", &help).level(1);
        param.synonym(&format!("btl_{name}"))
    })
}
