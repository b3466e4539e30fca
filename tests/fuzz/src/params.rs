//! Parameter files and lists, and selection under them.
//!
//! The first byte says what the rest is: a file of either format, or lists, one on a line after a byte for its name.
//! No context is built, since that would load plugins from any `mca_component_path` in the input.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::io::Write;
use std::sync::LazyLock;

use mca_core::TransportFramework;
use mca_core::param::{Params, Registry, Sources};
use mca_core::select::{Peers, Selector, choose_ip};
use tempfile::NamedTempFile;

use crate::input::Input;
use crate::selection::{EXAMPLE, worded};

#[derive(Clone, Copy)]
enum Form {
    Lines,
    Toml,
    Lists,
}

const LISTS: [&str; 10] = [
    "transport",
    "transport_nic_include",
    "transport_nic_exclude",
    "transport_rdma_nic_include",
    "transport_rdma_subnet_exclude",
    "transport_tcp_if_include",
    "btl_tcp_if_exclude",
    "transport_ofi_provider_include",
    "transport_require",
    "bootstrap",
];

/// The components' parameters, and the runtime's own.
static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = EXAMPLE.catalog().registry();
    let known = Sources::none().resolve(&registry).expect("nothing is set");
    for entry in EXAMPLE.params().iter() {
        if known.entry(entry.name()).is_none() {
            registry.add(
                entry.framework(),
                entry.component(),
                [entry.param().clone()],
            );
        }
    }
    registry
});

pub(crate) fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    match input.pick(&[Form::Lines, Form::Toml, Form::Lists]) {
        Form::Lines => try_file(".conf", input.0),
        Form::Toml => try_file(".toml", input.0),
        Form::Lists => read_lists(input.0).is_some_and(|it| choose(&it).is_some()),
    }
}

fn try_file(suffix: &str, bytes: &[u8]) -> bool {
    let mut file = NamedTempFile::with_suffix(suffix).expect("a file can be made");
    file.write_all(bytes).expect("the file can be written");
    let Some(params) = worded(Sources::none().tune([file.path()]).resolve(&REGISTRY)) else {
        return false;
    };
    choose(&params);
    true
}

/// The lines come from two layers in turn, so that lists add up and override each other.
fn read_lists(bytes: &[u8]) -> Option<Params> {
    let mut sources = Sources::none();
    for (at, line) in bytes.split(|&byte| byte == b'\n').enumerate().take(8) {
        let mut line = Input(line);
        let name = line.pick(&LISTS);
        let text = String::from_utf8_lossy(line.0);
        sources = match at % 2 {
            0 => sources.set(name, text),
            _ => sources.default_value(name, text),
        };
    }
    worded(sources.resolve(&REGISTRY))
}

/// `None` if a list is wrong on any host.
fn choose(params: &Params) -> Option<()> {
    let (catalog, machine, process) = (EXAMPLE.catalog(), EXAMPLE.machine(), EXAMPLE.process());
    black_box(Vec::from_iter(
        params.warnings().iter().map(ToString::to_string),
    ));
    worded(catalog.review_lists(params));
    let selector = worded(Selector::new(catalog, params))?;
    let mut offers = BTreeMap::new();
    for provider in worded(catalog.candidates::<TransportFramework>(params))?.chosen {
        offers.insert(
            provider.name.clone(),
            provider.component.predict(machine, params),
        );
    }
    let host = selector.host(machine, &offers);
    worded(host.and_then(|host| host.choose(process, Peers::AnyHost)));
    worded(choose_ip(
        &selector.for_sockets(),
        machine,
        process,
        Peers::AnyHost,
    ));
    Some(())
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let lines = [
        include_str!("../../../config/example.conf"),
        "// One\n/* and\nanother */ transport-MAX-lanes=0x4\ntransport_min_bandwidth = '12.5GB/s'\n",
        "transport_require = rdma,local_nic\r\n-mca transport_eager_limit \"1.5k\"\r\n-x HOME\r\n",
        "mca_compat = ompi\npml = ob1\nbtl = self,vader,tcp\nbtl_tcp_disable_family = 6\n",
    ];
    let tables = [
        include_str!("../../../config/example.toml"),
        include_str!("../../../config/profiles/efa.toml"),
        include_str!("../../../config/profiles/ethernet.toml"),
        include_str!("../../../config/profiles/infiniband.toml"),
        include_str!("../../../config/profiles/slingshot.toml"),
    ];
    let lists = [
        "\x00^ucx,ofi\n\x00shm,tcp",
        "\x01mlx5_?:1,ib*,10.50.0.0/16\n\x02docker*,fd00::/8",
        "\x03mlx5_0\n\x0410.51.0.1\n\x06lo,virbr\n\x07verbs;ofi_rxm\n\x08rdma",
    ];
    let seed = |form: Form, text: &[u8]| [&[form as u8][..], text].concat();
    let wide = "\u{feff}transport = tcp\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    let mut seeds = vec![seed(Form::Lines, &Vec::from_iter(wide))];
    seeds.extend(lines.map(|text| seed(Form::Lines, text.as_bytes())));
    seeds.extend(tables.map(|text| seed(Form::Toml, text.as_bytes())));
    seeds.extend(lists.map(|text| seed(Form::Lists, text.as_bytes())));
    seeds
}
