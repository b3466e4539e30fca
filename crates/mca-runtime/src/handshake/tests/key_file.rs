//! Tokens, and the key file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::sync::Barrier;

use super::*;

fn at_home(id: u64, home: &Path) -> End {
    End::with(id, Sources::none().environment([("HOME", home)]), 0)
}

fn saved(path: &Path, bytes: &[u8], mode: u32) -> Result<Token, Error> {
    fs::write(path, bytes).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    Token::from_file(path)
}

#[test]
fn the_first_listener_makes_a_private_file_that_connectors_need() {
    let [home, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut listener = at_home(1, home.path());
    let at = listener.handshakes.listen(&[any_port()], None).unwrap();
    let path = home.path().join(".config/mca/token");
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));

    let named = Sources::none().set("transport_token_file", path.display());
    let mut connect = |mut end: End| {
        end.handshakes.connect(vec![at], None);
        outcome(&mut [&mut end, &mut listener])
    };
    assert_eq!(connect(at_home(2, home.path())), Ok(0));
    assert_eq!(connect(End::with(3, named, 0)), Ok(0));
    let wanted = elsewhere.path().join(".config/mca/token");
    let words = [wanted.to_str().unwrap(), "copy the other end's"];
    assert_says(connect(at_home(4, elsewhere.path())), &words);
    assert!(!wanted.exists());
    assert_says(connect(End::new(5)), &["HOME", "transport_token_file"]);
}

#[test]
fn listeners_that_race_get_one_token() {
    let folder = tempfile::tempdir().unwrap();
    let mut keys = std::collections::BTreeSet::new();
    for round in 0..10 {
        let (path, start) = (
            folder.path().join(format!("{round}/token")),
            Barrier::new(4),
        );
        let make = || {
            start.wait();
            *Token::from_file_or_new(&path).unwrap().key()
        };
        std::thread::scope(|scope| {
            keys.extend(
                [(); 4]
                    .map(|()| scope.spawn(make))
                    .map(|it| it.join().unwrap()),
            );
        });
        assert_eq!(keys.len(), round + 1);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }
}

#[test]
fn what_an_editor_adds_does_not_count() {
    let folder = tempfile::tempdir().unwrap();
    for (before, after) in [("", ""), ("", "\n"), ("", "\r\n"), ("\u{feff}", "\r\n")] {
        let bytes = [before.as_bytes(), TOKEN, after.as_bytes()].concat();
        let read = saved(&folder.path().join("token"), &bytes, 0o600).unwrap();
        assert_eq!(read.key(), token().key());
    }
    assert_eq!(format!("{:?}", token()), "Token { .. }");
}

#[test]
fn a_weak_or_exposed_token_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("token");
    assert_says(Token::new([1; 15]), &["at least 16"]);
    assert_says(saved(&path, b"", 0o600), &["holds 0 bytes"]);
    assert_says(saved(&path, b"fifteen bytes..\n", 0o600), &["15 bytes"]);
    assert_says(Token::from_file_or_new(&path), &["15 bytes"]);
    assert_says(Token::from_file(folder.path()), &["not a plain file"]);
    assert_says(Token::from_file_or_new(&path.join("x")), &["cannot make"]);
    for mode in [0o640, 0o604, 0o620] {
        assert_says(saved(&path, TOKEN, mode), &["chmod 600"]);
    }
    saved(&path, TOKEN, 0o600).unwrap();
    if chown(&path, Some(fs::metadata(&path).unwrap().uid() + 1), None).is_err() {
        return mca_testkit::missing("the right to give a file away");
    }
    assert_says(Token::from_file(&path), &["another user"]);
}
