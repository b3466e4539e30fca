//! What a stranger can send to a listening port. The first byte says which protocol the rest is for.

mod connect;
mod tcp;

use crate::input::Input;

pub(crate) fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    match input.byte() % 2 {
        0 => tcp::run(input),
        _ => connect::run(input).is_some(),
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let tcp = tcp::seeds().into_iter().map(|it| [vec![0], it].concat());
    let connect = connect::seeds()
        .into_iter()
        .map(|it| [vec![1], it].concat());
    tcp.chain(connect).collect()
}
