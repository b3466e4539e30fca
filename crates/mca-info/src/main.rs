//! Lists, explains, plans and checks transport and NIC choices.

fn main() {}
