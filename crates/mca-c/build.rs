//! Gives the shared library its soname, whose number changes only if old programs would break.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmca.so.0");
}
