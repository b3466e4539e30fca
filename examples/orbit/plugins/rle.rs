//! A codec in a file of its own, `libmca_codec_rle.so`.

use mca_runtime::mca_core::Description;

mca_runtime::mca_abi::export!(
    codec as orbit::Codecs,
    "rle",
    Description::new("rle", "1.0", 20, "A count and a byte for each run"),
    orbit::Table {
        encode: Some(encode)
    }
);

unsafe extern "C" fn encode(input: *const u8, len: usize, output: *mut u8) -> usize {
    // SAFETY: the host passes `len` bytes.
    let input = unsafe { std::slice::from_raw_parts(input, len) };
    let runs = input.chunk_by(u8::eq).flat_map(|run| run.chunks(255));
    let encoded: Vec<u8> = runs.flat_map(|run| [run.len() as u8, run[0]]).collect();
    // SAFETY: the host has room for two bytes a run.
    unsafe { output.copy_from(encoded.as_ptr(), encoded.len()) };
    encoded.len()
}
