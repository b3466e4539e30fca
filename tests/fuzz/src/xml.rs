//! The XML of `lstopo` and of NCCL, and selection on what loads.

use mca_testkit::machines;

use crate::selection::load_and_choose;

pub(crate) fn run(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !text.starts_with('{') && load_and_choose(text))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let all = machines::ALL.into_iter().map(|(_, xml)| xml());
    Vec::from_iter(
        all.chain([machines::NCCL.to_owned()])
            .map(String::into_bytes),
    )
}
