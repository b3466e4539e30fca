//! Which files are loaded, and what is said of the rest.

#![allow(unsafe_code)]

use std::fs;
use std::os::unix::fs::{chown, symlink};

use mca_core::link::Identity;
use mca_core::machine::Fabric;
use mca_core::{Offer, Opening, Origin};

use crate::support::{Folder, alone, builder, machine, origin, provider, reason, set_mode};

#[track_caller]
fn says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

#[test]
fn each_stale_file_is_listed_and_the_good_one_works() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("good", &[]);
    folder.spy("older", &["-DVERSION=0"]);
    folder.spy("newer", &["-DVERSION=2"]);
    folder.spy("unresolved", &["-DUNRESOLVED"]);
    folder.spy("foreign", &["-DMAGIC=1"]);
    folder.spy("partial", &["-DSIZE=offsetof(mca_transport,open)"]);
    let good = fs::read(folder.file("good")).unwrap();
    folder.write("cut", &good[..good.len() / 3]);
    folder.write("renamed", &good);
    folder.write("empty", b"");
    folder.write("text", b"not a library");
    folder.write("good-2", &good);
    fs::create_dir(folder.file("folder")).unwrap();
    set_mode(&folder.file("folder"), 0o755);
    symlink("nowhere", folder.file("dangling")).unwrap();

    let context = folder.builder().machine(machine()).build().unwrap();
    assert_eq!(
        origin(&context, "good"),
        Some(Origin::File(folder.file("good")))
    );
    says(
        &folder
            .builder()
            .set("mca_strict", "true")
            .build()
            .unwrap_err()
            .to_string(),
        "it is empty",
    );
    for (name, why) in [
        ("older", "version 0, and this program has 1; rebuild"),
        ("newer", "version 2, and this program has 1; update"),
        ("unresolved", "undefined symbol: absent"),
        ("foreign", "MCA_MAGIC"),
        ("partial", "lacks one of"),
        ("cut", "cut short"),
        ("renamed", "does not define mca_transport_renamed_plugin"),
        ("empty", "it is empty"),
        ("text", "not a shared library"),
        ("good-2", "cannot name a component"),
        ("folder", "not a regular file"),
        ("dangling", "cannot be read"),
    ] {
        says(&reason(&context, &folder.file(name)), why);
        assert!(
            !folder.traces(name).contains(&"described".to_owned()),
            "{name} was called"
        );
        assert!(
            context
                .warnings()
                .iter()
                .any(|warning| warning.contains(why)),
            "no warning of {name}"
        );
        let asked = folder
            .builder()
            .machine(machine())
            .set("transport", name)
            .build();
        let error = asked
            .and_then(|context| context.choose())
            .unwrap_err()
            .to_string();
        says(&error, why);
        says(&error, &folder.file(name).display().to_string());
    }
}

#[test]
fn a_c_plugin_sees_ports_and_parameters() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("spy", &[]);
    let context = folder
        .builder()
        .set("transport_spy_wait", "3s")
        .build()
        .unwrap();
    let (spy, machine) = (provider(&context, "spy").unwrap(), machine());
    let offers = spy.predict(&machine, context.params());
    let mut first = Offer::new(&machine.nics[0], "eth0", Fabric::Ethernet);
    (first.address, first.bandwidth) = (Some("10.20.0.1/24".parse().unwrap()), Some(3_000_000_000));
    assert_eq!(offers.offers[0], first);
    // The first header has no word for a plugin's own fabric.
    let seen = machine.nics.iter().map(|nic| match nic.fabric {
        Fabric::Other(_) => Fabric::Unknown,
        known => known,
    });
    assert!(offers.offers.iter().map(|offer| offer.fabric).eq(seen));
    assert_eq!(offers.warnings, ["API call"]);

    let opened = spy.open(&Opening::new(
        &first,
        &machine,
        context.params(),
        Identity::new(1, [0; 16]),
    ));
    says(&opened.err().unwrap().to_string(), "lacks one of close");
}

#[test]
fn fields_past_the_stated_size_are_not_used() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("spy", &["-DSIZE=offsetof(mca_transport,offer)"]);
    let context = folder.builder().build().unwrap();
    assert_eq!(
        provider(&context, "spy")
            .unwrap()
            .offer(&machine(), context.params())
            .offers
            .len(),
        machine().nics.len()
    );
    assert_eq!(folder.traces("spy"), ["loaded", "described"]);
}

#[test]
fn a_plugin_that_the_list_rules_out_is_never_opened() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("spy", &[]);
    for list in ["^spy", "tcp"] {
        let builder = folder
            .builder()
            .set("transport", list)
            .set("transport_spy_wait", "1s")
            .set("mca_strict", "true");
        let context = builder.build().unwrap();
        says(&reason(&context, &folder.file("spy")), "not opened");
    }
    assert_eq!(folder.traces("spy"), [""; 0]);
}

#[test]
fn a_rejected_plugin_stays_mapped_and_keeps_no_signal() {
    if !alone() {
        return;
    }
    extern "C" fn own(_: libc::c_int) {}
    let own = own as *const () as libc::sighandler_t;
    // SAFETY: the handler does nothing, and this process runs only this test.
    let install = |signal, handler| unsafe { libc::signal(signal, handler) };
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("spy", &[]);
    install(libc::SIGINT, own);

    let context = folder.builder().set("transport", "spy").build().unwrap();
    let spy = context
        .devices()
        .into_iter()
        .find(|report| report.transport == "spy")
        .unwrap();
    assert_eq!(spy.offers.refusals[0].detail, "it only spies");
    drop(context);

    assert_eq!(folder.traces("spy"), ["loaded", "described", "probed"]);
    assert_eq!(install(libc::SIGINT, libc::SIG_DFL), own);
    assert_eq!(install(libc::SIGTERM, libc::SIG_DFL), libc::SIG_DFL);
}

#[test]
fn the_first_file_that_loads_wins_and_missing_folders_are_passed() {
    let Some(stale) = Folder::for_c() else { return };
    let (first, second) = (Folder::new(), Folder::new());
    stale.spy("spy", &["-DVERSION=0"]);
    first.spy("spy", &[]);
    second.spy("spy", &[]);
    let folders = [
        &stale.path().join("missing"),
        stale.path(),
        first.path(),
        first.path(),
        second.path(),
    ];
    let context = builder(&folders.map(|folder| folder.display().to_string()).join(":"))
        .build()
        .unwrap();
    assert_eq!(
        origin(&context, "spy"),
        Some(Origin::File(first.file("spy")))
    );
    says(&reason(&context, &second.file("spy")), "comes before it");
    assert_eq!(second.traces("spy"), [""; 0]);
    assert_eq!(context.catalog().unloaded().count(), 2);
}

#[test]
fn a_faulty_file_does_not_displace_a_linked_component() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("tcp", &["-DBAD_DEFAULT"]);
    let context = folder.builder().build().unwrap();
    assert_eq!(origin(&context, "tcp"), Some(Origin::Linked));
    says(&reason(&context, &folder.file("tcp")), "soon");
}

#[test]
fn the_working_directory_is_not_searched() {
    if !alone() {
        return;
    }
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("spy", &[]);
    std::env::set_current_dir(folder.path()).unwrap();
    for path in ["", ":", "missing:"] {
        assert_eq!(origin(&builder(path).build().unwrap(), "spy"), None);
    }
    assert!(origin(&builder(".").build().unwrap(), "spy").is_some());
}

#[test]
fn what_other_users_can_write_is_refused() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.spy("spy", &[]);
    let file = folder.file("spy");
    let refusal = || reason(&folder.builder().build().unwrap(), &file);
    for (path, mode) in [
        (&*file, 0o757),
        (&file, 0o775),
        (folder.path(), 0o775),
        (folder.path(), 0o1777),
    ] {
        set_mode(path, mode);
        says(
            &refusal(),
            &format!("other users can write {};", path.display()),
        );
        set_mode(path, 0o755);
    }

    // A closed folder inside an open one, and a link from a closed folder into an open one.
    let (inner, linking) = (folder.path().join("inner"), Folder::new());
    fs::create_dir(&inner).unwrap();
    set_mode(&inner, 0o755);
    let copy = inner.join(file.file_name().unwrap());
    fs::copy(&file, &copy).unwrap();
    symlink(&file, linking.file("spy")).unwrap();
    set_mode(folder.path(), 0o777);
    says(
        &reason(&builder(inner.to_str().unwrap()).build().unwrap(), &copy),
        "other users can write",
    );
    says(
        &reason(&linking.builder().build().unwrap(), &linking.file("spy")),
        "other users can write",
    );
    set_mode(folder.path(), 0o755);

    match chown(&file, Some(54321), None) {
        Ok(()) => says(&refusal(), "belongs to another user (54321)"),
        Err(_) => mca_testkit::skip("root, to give a file to another user"),
    }
    assert_eq!(folder.traces("spy"), [""; 0]);
}
