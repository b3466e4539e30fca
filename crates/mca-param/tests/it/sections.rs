//! A section of a runtime's own configuration.

use figment::Figment;
use figment::providers::{Format, Serialized, Toml};
use mca_param::{Layer, Sources};

use crate::support::{Host, mentions, registry, warnings};

#[test]
fn a_section_ranks_in_its_layer_and_names_its_file() {
    let host = Host::new();
    host.write("home/.config/mca/params.conf", "net_fast_lanes = 3");
    let text = "workers = 8\n[mca.net.fast]\nlanes = 4\nratio = 0.25\nlabel = 'file'\nflags = ['a', 'b']\nlane = 1";
    let file = host.write("orbit.toml", text);
    let section = Figment::from(Toml::file(&file)).focus("mca");
    let sources = host.sources().provider(Layer::User, section);
    let sources = sources.environment([("MCA_net_fast_label", "variable")]);
    let params = sources.resolve(&registry()).unwrap();
    let values = ["lanes", "ratio", "label", "flags"]
        .map(|name| params.text(&format!("net_fast_{name}")).unwrap());
    assert_eq!(values, ["4", "0.25", "variable", "a,b"]);
    let source = params.source("net_fast_lanes").unwrap();
    assert_eq!((source.layer(), source.path()), (Layer::User, Some(&*file)));
    let [warning] = &warnings(&params)[..] else {
        panic!("{params:?}")
    };
    mentions(warning, &["orbit.toml", "did you mean net_fast_lanes?"]);
}

#[test]
fn of_two_sections_the_later_wins_and_none_is_no_setting() {
    let lanes = |count: Option<u8>| {
        Sources::none().provider(Layer::Runtime, Serialized::default("net_fast_lanes", count))
    };
    let sources = lanes(Some(3)).then(lanes(Some(4))).then(lanes(None));
    let params = sources.resolve(&registry()).unwrap();
    assert_eq!(params.get("net_fast_lanes"), Ok(4));
    assert_eq!(params.warnings(), []);
    mentions(
        params.source("net_fast_lanes").unwrap(),
        &["configuration ("],
    );
}

#[test]
fn later_sources_bring_their_variables_and_standard_places() {
    let later = Sources::none().environment([("MCA_net_fast_lanes", "4")]);
    let params = Sources::none().then(later).resolve(&registry()).unwrap();
    assert_eq!(params.get("net_fast_lanes"), Ok(4));
    let places = Sources::none().then(Sources::standard()).places();
    assert_eq!(places.len(), Sources::standard().places().len());
}

#[test]
fn a_faulty_section_is_an_error() {
    for (layer, text, cause) in [
        (Layer::User, "net = ", "cannot be read"),
        (Layer::User, "net = [[1]]", "plain values"),
        (Layer::User, "net_fast_lanes = -1", "from 1 to 16"),
        (Layer::Override, "", "from Runtime to Environment"),
    ] {
        let sources = Sources::none().provider(layer, Toml::string(text));
        mentions(sources.resolve(&registry()).unwrap_err(), &[cause]);
    }
}
