use mca_param::{Error, Params, Registry, Sources};

use crate::support::{self, Host, mentions, warnings};

fn registry() -> Registry {
    let mut registry = support::registry();
    for (component, list, name) in [
        ("shm", "btl", "sm"),
        ("shm", "btl", "vader"),
        ("tcp", "btl", "tcp"),
        ("ucx", "pml", "ucx"),
        ("ofi", "mtl", "ofi"),
        ("ofi", "btl", "ofi"),
    ] {
        registry.add_open_mpi_name("net", component, list, name);
    }
    registry
}

fn translate(settings: &str) -> Result<Params, Error> {
    let variables = settings
        .split(' ')
        .map(|setting| setting.split_once('=').unwrap());
    let sources = Sources::none()
        .environment(variables.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)));
    sources
        .environment([("MCA_compat", "OMPI")])
        .resolve(&registry())
}

#[test]
fn the_usual_recipes_translate() {
    for (settings, list) in [
        ("btl=tcp,self", "tcp"),
        ("btl=self,vader,tcp", "shm,tcp"),
        ("pml=ob1 btl=self,sm", "shm"),
        ("pml=ucx", "ucx"),
        ("pml=ucx btl=^openib,tcp", "ucx"),
        ("pml=ucx btl=self,tcp", "ucx"),
        ("pml=cm mtl=ofi", "ofi"),
        ("mtl=ofi btl=^ofi", ""),
        ("btl=self", "^shm,tcp"),
        ("btl=self,smcuda", "^tcp"),
        ("btl=self,vader,openib", "ofi,shm,ucx"),
        ("btl=self,openib,tcp pml=^ucx", "ofi,tcp"),
        ("btl=self,openib pml=^ucx mtl=^ofi", "ofi,ucx"),
        ("btl=self,vader,ugni", "ofi,shm"),
        ("btl=self,vader,tcp mtl=psm2", "ofi,shm,tcp"),
        ("pml=cm mtl=psm2", "ofi"),
        ("pml=cm", "^shm,tcp,ucx"),
        ("pml=ob1,ucx", ""),
        ("pml=ucx btl=self,smcuda,portals4 mtl=portals4", "ucx"),
        ("btl=^ofi", ""),
        ("mtl=^ofi", ""),
        ("btl=^ofi pml=^cm", "^ofi"),
        ("btl=^ofi pml=ob1", "^ofi,ucx"),
        ("btl=^vader", "^shm"),
        ("btl=^openib,uct,smcuda mtl=^psm2", ""),
        ("pml=ob1", "^ucx"),
        ("pml=^cm btl=tcp,self", "tcp"),
        ("btl=^tcp", "^tcp"),
        ("mtl=^ofi btl=^uct,openib,ofi pml=^ucx", "^ofi,ucx"),
        ("btl=^usnic", ""),
        ("btl=", ""),
    ] {
        let params = translate(settings).unwrap();
        assert_eq!(
            (params.text("net"), params.warnings()),
            (Some(list), &[][..]),
            "{settings}"
        );
    }
}

#[test]
fn what_cannot_be_translated_is_said() {
    mentions(
        &warnings(&translate("btl=portals4,tcp").unwrap())[0],
        &["portals4", "no counterpart"],
    );
    mentions(
        translate("pml=cm mtl=portals4").unwrap_err(),
        &["no net component is left", "mtl=portals4 from environment"],
    );
    mentions(translate("btl=tcp,^sm").unwrap_err(), &["a,b or ^a,b"]);
}

#[test]
fn without_compat_open_mpis_settings_are_left_alone() {
    let host = Host::new();
    host.write("ompi/openmpi-mca-params.conf", "btl = ^tcp\nbroken line\n");
    host.write("home/.openmpi/mca-params.conf", "btl_fast_label = file");
    let sources = host
        .sources()
        .environment([("OMPI_MCA_btl_fast_if_include", "eth0")]);
    let params = sources.resolve(&registry()).unwrap();
    assert!(params.iter().all(|entry| !entry.is_set()) && params.warnings().is_empty());
    mentions(
        &warnings(
            &sources
                .clone()
                .command_line("btl", "tcp")
                .resolve(&registry())
                .unwrap(),
        )[0],
        &["mca_compat=ompi"],
    );

    host.write("etc/params.toml", "mca_compat = 'ompi'");
    let params = sources.resolve(&registry()).unwrap();
    let texts =
        ["net", "net_fast_label", "net_fast_if_include"].map(|name| params.text(name).unwrap());
    assert_eq!(texts, ["^tcp", "file", "eth0"]);
    mentions(
        params.source("net").unwrap(),
        &["openmpi-mca-params.conf:1"],
    );
    mentions(&warnings(&params)[0], &["openmpi-mca-params.conf:2"]);
}

#[test]
fn open_mpis_other_parameters_are_not_ours() {
    let params = translate(
        "coll_tuned_priority=1 mca_component_path=/usr/lib/openmpi opal_btl_fast_label=long",
    )
    .unwrap();
    assert!(params.warnings().is_empty() && !params.is_set("mca_component_path"));
    assert_eq!(params.text("net_fast_label"), Some("long"));
}

#[test]
fn mca_base_param_files_replaces_the_usual_files_but_not_the_override() {
    let host = Host::new();
    host.write("ompi/openmpi-mca-params.conf", "btl_fast_label = usual");
    host.write("ompi/openmpi-mca-params-override.conf", "btl = ^tcp");
    let sources = host
        .sources()
        .set("mca_compat", "ompi")
        .environment([("OMPI_MCA_mca_base_param_files", "none")]);
    let params = sources.resolve(&registry()).unwrap();
    assert_eq!(
        (params.text("net_fast_label"), params.text("net")),
        (Some(""), Some("^tcp"))
    );
}

#[test]
fn the_files_are_those_of_the_mpirun_on_the_path() {
    let host = Host::new();
    host.write("first/bin/mpirun", "");
    host.write(
        "first/etc/openmpi-mca-params.conf",
        "btl_fast_label = first",
    );
    host.write("other/bin/mpirun", "");
    host.write("moved/openmpi-mca-params.conf", "btl_fast_label = moved");
    host.write("named.conf", "btl_fast_label = named");
    for (variables, label) in [
        ("PATH=~/none:~/first/bin:~/other/bin", "first"),
        ("PATH=~/other/bin MPI_SYSCONFIG=~/moved", "moved"),
        ("PATH=~/first/bin OPAL_SYSCONFDIR=~/moved", "moved"),
        ("PATH=~/first/bin OPAL_PREFIX=~/other", ""),
        (
            "PATH=~/first/bin OMPI_MCA_mca_param_files=~/named.conf",
            "named",
        ),
    ] {
        let variables = variables.replace('~', host.path("").to_str().unwrap());
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let sources = Sources::none().set("mca_compat", "ompi").environment(pairs);
        let params = sources.resolve(&registry()).unwrap();
        assert_eq!(params.text("net_fast_label"), Some(label), "{variables}");
    }
}

#[test]
fn a_tune_file_is_found_on_open_mpis_search_path() {
    let host = crate::support::Host::new();
    host.write("sets/am.conf", "btl_fast_label = found");
    host.write("forced/am.conf", "btl_fast_label = forced");
    let [none, sets, forced] = ["none", "sets", "forced"].map(|name| host.path(name));
    let path = format!("{}:{}", none.display(), sets.display());
    let sources = host.sources().set("mca_compat", "ompi").environment([
        ("OMPI_MCA_mca_base_envar_file_prefix", "am.conf"),
        ("OMPI_MCA_mca_base_param_file_path", &path),
    ]);
    let params = sources.resolve(&registry()).unwrap();
    assert_eq!(params.text("net_fast_label"), Some("found"));
    assert_eq!(params.warnings(), []);
    let sources = sources.environment([("OMPI_MCA_mca_base_param_file_path_force", forced)]);
    let params = sources.resolve(&registry()).unwrap();
    assert_eq!(params.text("net_fast_label"), Some("forced"));
}

#[test]
fn a_tune_file_of_open_mpis_warns_only_of_what_was_meant_for_us() {
    let host = Host::new();
    let theirs =
        "rmaps_base_oversubscribe = 1\npml_fast_lanes = any\nmca_base_env_list = A\n-x A=1\n";
    host.write(
        "site.conf",
        format!("{theirs}net_fast_lane = 2\nmca_stict = 1"),
    );
    let said = |compat| {
        let sources = host
            .sources()
            .tune([host.path("site.conf")])
            .set("mca_compat", compat);
        warnings(&sources.resolve(&registry()).unwrap())
    };
    let [first, second] = &said("ompi")[..] else {
        panic!("{:?}", said("ompi"))
    };
    mentions(first, &["did you mean net_fast_lanes?"]);
    mentions(second, &["did you mean mca_strict?"]);
    assert_eq!(said("none").len(), 6);
    mentions(
        said("none").concat(),
        &["\"pml_fast_lanes\"; it is Open MPI's"],
    );
}

#[test]
fn ucxs_own_file_is_named_as_such() {
    let host = Host::new();
    host.write(
        "ucx.conf",
        "[Some CPU]\nCPU model=Some\nUCX_RNDV_THRESH=8k\n",
    );
    let error = host
        .sources()
        .tune([host.path("ucx.conf")])
        .resolve(&registry())
        .unwrap_err();
    assert_eq!(error.problems().len(), 1);
    mentions(error, &["ucx.conf:1", "UCX reads by itself"]);
}
