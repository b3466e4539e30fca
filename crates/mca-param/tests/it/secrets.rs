//! Parameters whose values are kept from view.

use mca_param::{Kind, Param, Sources};

use crate::support::{Host, mentions, registry, set, warnings};

#[test]
fn only_get_gives_a_secret() {
    let host = Host::new();
    host.write(
        "etc/override.conf",
        "net_fast_key = hunter1\nnet_fast_key = hunter2",
    );
    let sources = host
        .sources()
        .environment([("MCA_net_fast_key", "hunter3")]);
    let sources = sources.set("net_fast_key", "hunter4");
    let params = sources.resolve(&registry()).unwrap();
    assert_eq!(params.get("net_fast_key"), Ok("hunter2".to_owned()));
    assert_eq!(params.text("net_fast_key"), Some("<secret>"));
    assert_eq!(params.warnings().len(), 3);
    let shown = format!(
        "{params:?} {sources:?} {:?} {} {}",
        warnings(&params),
        params.get::<u8>("net_fast_key").unwrap_err(),
        set("net_fast_pin", "hunter5").unwrap_err()
    );
    assert!(!shown.contains("hunter"), "{shown}");
}

#[test]
fn a_secret_cannot_be_job_wide() {
    let mut registry = registry();
    let token = Param::new("token", Kind::Text, "", "").secret().job_wide();
    registry.add("net", None, [token]);
    let error = Sources::none().resolve(&registry).unwrap_err();
    mentions(error, &["net_token", "sent to peers"]);
}
