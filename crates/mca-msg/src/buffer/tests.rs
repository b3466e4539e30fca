use std::sync::Arc;

use super::Buffer;

#[test]
fn a_typed_vector_is_used_in_place_and_comes_back_whole() {
    let items = vec![1u32, 2, 3, 4];
    let address = items.as_ptr().addr();
    let mut middle = Buffer::typed(items).slice(4..12).unwrap();
    assert_eq!(middle.bytes().as_ptr().addr(), address + 4);
    middle.as_mut_slice::<u32>().unwrap().fill(9);
    assert_eq!(middle.as_slice::<u64>().is_some(), (address + 4) % 8 == 0);
    let middle = middle.into_owner::<Vec<f32>>().unwrap_err();
    let items = middle.into_owner::<Vec<u32>>().unwrap();
    assert_eq!(
        (items.as_ptr().addr(), &*items),
        (address, &[1, 9, 9, 4][..])
    );
}

#[test]
fn parts_are_written_from_two_threads_and_the_last_gives_the_owner_back() {
    let mut front = Buffer::from_owner([0u8; 6]);
    assert!(front.split_off(7).is_none());
    let mut back = front.split_off(2).unwrap();
    let mut front = front.into_owner::<[u8; 6]>().unwrap_err();
    let other = std::thread::spawn(move || back.bytes_mut().fill(2));
    front.bytes_mut().fill(1);
    other.join().unwrap();
    assert_eq!(front.into_owner::<[u8; 6]>().unwrap(), [1, 1, 2, 2, 2, 2]);
}

#[test]
fn shared_bytes_are_never_written_and_are_let_go() {
    let bytes: Arc<[u8]> = Arc::new([5; 3]);
    let mut buffer = Buffer::shared(Arc::clone(&bytes));
    assert_eq!(buffer.bytes().as_ptr(), bytes.as_ptr());
    buffer.bytes_mut()[0] = 6;
    assert_eq!(
        (&*bytes, &*buffer.into_vec()),
        (&[5; 3][..], &[6, 5, 5][..])
    );
    assert_eq!(Arc::strong_count(&bytes), 1);
}

#[test]
fn a_range_outside_loses_nothing() {
    let buffer = Buffer::from(vec![1, 2, 3]).slice(2..4).unwrap_err();
    let buffer = buffer.slice(..=usize::MAX).unwrap_err();
    assert_eq!(
        buffer.slice(3..).unwrap().into_owner::<Vec<u8>>().unwrap(),
        [1, 2, 3]
    );
}
