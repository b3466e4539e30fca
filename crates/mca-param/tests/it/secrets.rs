//! Parameters whose values are kept from view.

use mca_param::figment::{self, Figment};
use mca_param::{Kind, Layer, Param, Sources};

use crate::support::{Host, mentions, read, registry, set, warnings};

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

#[test]
fn a_line_that_does_not_parse_shows_only_its_first_word() {
    for (name, line) in [
        ("a.toml", "net_fast_key = hunter2"),
        ("a.toml", "net_fast_key=\"hunter2"),
        ("a.conf", "net_fast_key: hunter2"),
        ("a.conf", "net_fast_key hunter2"),
        ("a.conf", "net_fast_key = 'hunter2"),
        ("a.conf", "net_fast_key = 'a'hunter2"),
        ("a.conf", "--mca net_fast_key my hunter2"),
        ("a.conf", "--mca net_fast_key=hunter2"),
    ] {
        let error = read(name, line).unwrap_err().to_string();
        mentions(&error, &[&format!("{name}:1)"), "begins", &line[..5]]);
        assert!(!error.contains("hunter"), "{error}");
    }
    let passed_on = warnings(&read("a.conf", "-x TOKEN=hunter2").unwrap()).concat();
    mentions(passed_on, &["-x \"TOKEN\" is for mpirun"]);
}

#[test]
fn nor_does_a_configuration_that_does_not_parse_show_the_line() {
    struct Broken;
    impl figment::Provider for Broken {
        fn metadata(&self) -> figment::Metadata {
            figment::Metadata::named("orbit.toml")
        }
        fn data(
            &self,
        ) -> Result<figment::value::Map<figment::Profile, figment::value::Dict>, figment::Error>
        {
            let error = toml::de::DeTable::parse("\nkey = hunter2").unwrap_err();
            Err(error.to_string().into())
        }
    }
    let sources = Sources::none().provider(Layer::User, Figment::from(Broken).focus("network"));
    let error = sources.resolve(&registry()).unwrap_err().to_string();
    mentions(&error, &["orbit.toml", "line 2", "must be quoted"]);
    assert!(!error.contains("hunter"), "{error}");
}

#[test]
fn a_setting_for_a_component_that_was_not_read_may_be_one() {
    let mut registry = registry();
    registry.expect_file("net", "vendor");
    let names = ["net_vendor_key", "net_unheard_key", "net_ucx_tls"];
    let sources = names.iter().fold(Sources::none(), |sources, name| {
        sources.command_line(name, "rc")
    });
    let params = sources.resolve(&registry).unwrap();
    let texts = params.inactive().iter().map(|setting| setting.text());
    assert_eq!(Vec::from_iter(texts), ["<hidden>", "<hidden>", "rc"]);
}
