//! What was written against release 0.1 still compiles and runs.

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

use mca_runtime::{
    Buffer, Builder, Card, Cause, Completion, Context, Endpoint, Error, Job, Key, LaneUse, Match,
    Region, RemoteRegion, Request, Status, TransferError,
};

use crate::{TRANSPORTS, command, job};

const _: () = {
    const fn plain<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug>() {}
    const fn copied<T: Copy + Eq>() {}
    const fn shared<T: Send + Sync + Unpin + Debug>() {}
    const fn sent<T: Send + Unpin + Debug>() {}
    plain::<(Buffer, Completion, Region, TransferError, Card, LaneUse)>();
    plain::<(Cause, Key, Match, RemoteRegion, Request, Status)>();
    copied::<(Cause, Key, Match, RemoteRegion, Request, Status)>();
    shared::<(Context, Error)>();
    sent::<(Builder, Endpoint, Job)>();
};

#[test]
fn the_readme_and_hello_pass_a_greeting_round() {
    for transport in TRANSPORTS {
        for size in [1, 3] {
            let outputs = job(&[env!("CARGO_BIN_EXE_released-readme")], transport, size);
            assert_eq!(outputs[0], [format!("hello from rank {}", size - 1)]);
        }
        let outputs = job(&[env!("CARGO_BIN_EXE_released-hello")], transport, 2);
        assert!(outputs[1][0].starts_with(&format!(
            "rank 1 got \"hello from rank 0\" over {transport}"
        )));
    }
}

#[test]
fn the_halo_exchange_keeps_its_heat() {
    for transport in TRANSPORTS {
        let outputs = job(&[env!("CARGO_BIN_EXE_released-halo")], transport, 3);
        let heat =
            |lines: &Vec<String>| lines[0].rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        assert!(
            (outputs.iter().map(heat).sum::<f64>() - 1600.0).abs() < 0.01,
            "{outputs:?}"
        );
        assert!(heat(&outputs[1]) > 500.0 && heat(&outputs[1]) == heat(&outputs[2]));
    }
}

#[test]
fn the_choice_beside_a_gpu_is_made_where_there_is_one() {
    let (folder, program) = (
        tempfile::tempdir().unwrap(),
        env!("CARGO_BIN_EXE_released-selection"),
    );
    let output = command(&[program], "tcp", folder.path()).output().unwrap();
    let builder = Context::builder().sources(mca_runtime::Sources::none());
    let (said, expected) = match builder.gpu("0").build() {
        Ok(_) => (output.stdout, "tcp on lo".to_owned()),
        Err(error) => (output.stderr, format!("Error: {error}")),
    };
    assert!(
        String::from_utf8_lossy(&said).contains(&expected),
        "{expected}"
    );
}
