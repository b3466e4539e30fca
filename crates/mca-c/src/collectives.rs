//! Groups and collectives.

// Most constants are only for the header. Each is a place in its type's `ALL`.
#![allow(dead_code)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use mca_coll::{Collective, Data, Element, Group, Kind, Reduction, Run};

use crate::arguments::{Memory, check_size, required, set, text};
use crate::context::{context_of, mca_context};
use crate::endpoint::{Open, mca_endpoint, on};
use crate::error::{Failure, MCA_OK, Outcome, guard};
use crate::handles::Handles;
use crate::requests::{mca_request, start};

/// Kinds of collective, which mean what they do in MPI. Broadcast, reduce and allreduce work in place, on the output.
/// Blocks may differ in length in allgather, reduce-scatter and those that end in V.
pub const MCA_BARRIER: u32 = 0;
pub const MCA_BROADCAST: u32 = 1;
pub const MCA_REDUCE: u32 = 2;
pub const MCA_ALLREDUCE: u32 = 3;
pub const MCA_GATHER: u32 = 4;
pub const MCA_GATHERV: u32 = 5;
pub const MCA_ALLGATHER: u32 = 6;
pub const MCA_SCATTER: u32 = 7;
pub const MCA_SCATTERV: u32 = 8;
pub const MCA_REDUCE_SCATTER: u32 = 9;
pub const MCA_ALLTOALL: u32 = 10;
pub const MCA_ALLTOALLV: u32 = 11;

/// Types of item.
pub const MCA_U8: u32 = 0;
pub const MCA_I8: u32 = 1;
pub const MCA_U16: u32 = 2;
pub const MCA_I16: u32 = 3;
pub const MCA_U32: u32 = 4;
pub const MCA_I32: u32 = 5;
pub const MCA_U64: u32 = 6;
pub const MCA_I64: u32 = 7;
pub const MCA_F16: u32 = 8;
pub const MCA_BF16: u32 = 9;
pub const MCA_F32: u32 = 10;
pub const MCA_F64: u32 = 11;
pub const MCA_BOOL: u32 = 12;

/// Reductions. The last three are bitwise.
pub const MCA_SUM: u32 = 0;
pub const MCA_PRODUCT: u32 = 1;
pub const MCA_MIN: u32 = 2;
pub const MCA_MAX: u32 = 3;
pub const MCA_AVERAGE: u32 = 4;
pub const MCA_AND: u32 = 5;
pub const MCA_OR: u32 = 6;
pub const MCA_XOR: u32 = 7;

const _: () = assert!(
    MCA_ALLTOALLV == Kind::Alltoallv as u32
        && MCA_BOOL == Element::Bool as u32
        && MCA_XOR == Reduction::Xor as u32
);

/// Only its handles exist.
pub enum mca_group {}

/// Each with its endpoint's handle.
static GROUPS: Handles<(usize, Group)> = Handles::new("group");

/// A collective. Memory that only the root uses may be NULL elsewhere. An input that the output overlaps is copied
/// first, unless a rank's one block is its own block of the other.
#[repr(C)]
pub struct mca_collective {
    /// Its sizeof.
    pub size: usize,
    /// Such as MCA_ALLREDUCE.
    pub kind: u32,
    /// Such as MCA_F32.
    pub r#type: u32,
    /// Such as MCA_SUM, if it reduces.
    pub reduction: u32,
    /// A rank, if it has a root.
    pub root: u32,
    /// What is only read.
    pub input: *const c_void,
    /// How many items that has in all.
    pub input_count: usize,
    /// How many of them are each rank's. NULL for one block, or equal ones.
    pub input_counts: *const usize,
    /// What is written.
    pub output: *mut c_void,
    /// As for the input.
    pub output_count: usize,
    /// As for the input.
    pub output_counts: *const usize,
}

fn on_group(handle: *mut mca_group, call: impl FnOnce(&mut Group, &mut Open) -> Outcome) -> c_int {
    guard(|| {
        // SAFETY: the header allows one thread at a time.
        let (endpoint, group) = unsafe { GROUPS.get(handle)?.as_mut() };
        Ok(on(std::ptr::without_provenance_mut(*endpoint), |open| {
            call(group, open)
        }))
    })
}

/// Makes a group whose ranks are these peers, of which one is the endpoint itself. NULL stands for the peers from 0 up,
/// as in a job. Nothing is sent. Each rank gives the same `name`, and makes the groups of one name in the same order.
///
/// When a collective fails, all the group's do, now and later, at every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_group_new(
    context: *const mca_context,
    endpoint: *mut mca_endpoint,
    name: *const c_char,
    peers: *const u32,
    count: u32,
    group: Option<&mut MaybeUninit<*mut mca_group>>,
) -> c_int {
    on(endpoint, |open| {
        // SAFETY: the header's promises.
        let (name, given) = unsafe { (text(name, "name")?, list(peers, count)) };
        let (out, peers) = (
            required(group, "group")?,
            given.unwrap_or_else(|| (0..count).collect()),
        );
        let made = Group::new(context_of(context)?, &mut open.endpoint, name, &peers)?;
        out.write(GROUPS.insert((endpoint.addr(), made))?);
        Ok(MCA_OK)
    })
}

/// # Safety
/// `items` must be null, or have `count`.
unsafe fn list<T: Copy>(items: *const T, count: u32) -> Option<Vec<T>> {
    // SAFETY: the caller's promise.
    (!items.is_null())
        .then(|| unsafe { std::slice::from_raw_parts(items, count as usize) }.to_vec())
}

/// Makes a group of the ranks that give the same `color`, in the order of their keys. It is a collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_group_split(
    group: *mut mca_group,
    color: i64,
    key: i64,
    part: Option<&mut MaybeUninit<*mut mca_group>>,
) -> c_int {
    guard(|| {
        // SAFETY: the header allows one thread at a time.
        let endpoint = unsafe { GROUPS.get(group)?.as_ref() }.0;
        Ok(on_group(group, |group, open| {
            let out = required(part, "part")?;
            out.write(GROUPS.insert((endpoint, group.split(&mut open.endpoint, color, key)?))?);
            Ok(MCA_OK)
        }))
    })
}

/// Gives this process's rank in a group, and its size. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_group_place(
    group: *mut mca_group,
    rank: Option<&mut MaybeUninit<u32>>,
    size: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    on_group(group, |group, _| {
        set(rank, group.rank());
        set(size, group.size());
        Ok(MCA_OK)
    })
}

/// Frees a group, before or after its endpoint. Its collectives that are under way go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_group_free(group: *mut mca_group) -> c_int {
    // SAFETY: the header's promise.
    guard(|| unsafe { GROUPS.remove(group) }.map(|_| MCA_OK))
}

fn pick<T: Copy>(all: &[T], number: u32, name: &str) -> Outcome<T> {
    let unknown = || {
        Failure::usage(format_args!(
            "`{name}` is {number}, which mca.h has no name for"
        ))
    };
    all.get(number as usize).copied().ok_or_else(unknown)
}

/// # Safety
/// Its pointers must be as it says, and its memory left alone until it has been collected.
unsafe fn task(group: &mut Group, it: Option<&mca_collective>) -> Outcome<Run> {
    // SAFETY: the caller's promise.
    let read = unsafe { read(group, it) };
    let (collective, input, output) = read.inspect_err(|_| group.count_refusal())?;
    Ok(group.task(collective, input, output)?)
}

/// # Safety
/// As for [`task`].
unsafe fn read(group: &Group, it: Option<&mca_collective>) -> Outcome<(Collective, Data, Data)> {
    let it = required(it, "collective")?;
    check_size::<mca_collective>(it.size)?;
    let element = pick(Element::ALL, it.r#type, "type")?;
    let kind = pick(Kind::ALL, it.kind, "kind")?;
    let (input_count, output_count) = match (kind, it.root == group.rank()) {
        (Kind::Gather | Kind::Gatherv, false) => (it.input_count, 0),
        (Kind::Scatter | Kind::Scatterv, false) => (0, it.output_count),
        _ => (it.input_count, it.output_count),
    };
    let collective = Collective::new(kind).element(element).root(it.root);
    let collective = collective.reduction(pick(Reduction::ALL, it.reduction, "reduction")?);
    // SAFETY: the caller's promise.
    let (input, output, input_counts, output_counts) = unsafe {
        (
            Memory::new(it.input, input_count.saturating_mul(element.size()))?,
            Memory::new(it.output, output_count.saturating_mul(element.size()))?,
            list(it.input_counts, group.size()),
            list(it.output_counts, group.size()),
        )
    };
    let input = Data::Counted(input.readable(), input_counts.unwrap_or_default());
    let output = Data::Counted(output.writable(), output_counts.unwrap_or_default());
    Ok((collective, input, output))
}

/// Starts a collective, as a request of the group's endpoint. Ranks start a group's collectives in the same order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_icollective(
    group: *mut mca_group,
    collective: Option<&mca_collective>,
    cookie: u64,
    request: Option<&mut MaybeUninit<mca_request>>,
) -> c_int {
    on_group(group, |group, open| {
        // SAFETY: the header's promises.
        let started = open.endpoint.spawn(unsafe { task(group, collective) }?);
        start(open, started, cookie, request)
    })
}

/// Does a collective, and waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_run_collective(
    group: *mut mca_group,
    collective: Option<&mca_collective>,
) -> c_int {
    on_group(group, |group, open| {
        // SAFETY: the header's promises.
        let mut run = unsafe { task(group, collective) }?;
        open.endpoint.block_on(&mut run).0?;
        Ok(MCA_OK)
    })
}

fn in_place(kind: u32, items: *mut c_void, count: usize, r#type: u32) -> mca_collective {
    mca_collective {
        size: size_of::<mca_collective>(),
        kind,
        r#type,
        reduction: MCA_SUM,
        root: 0,
        input: std::ptr::null(),
        input_count: 0,
        input_counts: std::ptr::null(),
        output: items,
        output_count: count,
        output_counts: std::ptr::null(),
    }
}

/// Returns when every rank has called it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_barrier(group: *mut mca_group) -> c_int {
    // SAFETY: it has no memory.
    unsafe {
        mca_run_collective(
            group,
            Some(&in_place(MCA_BARRIER, std::ptr::null_mut(), 0, MCA_U8)),
        )
    }
}

/// Gives every rank the root's items.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_broadcast(
    group: *mut mca_group,
    items: *mut c_void,
    count: usize,
    r#type: u32,
    root: u32,
) -> c_int {
    let collective = mca_collective {
        root,
        ..in_place(MCA_BROADCAST, items, count, r#type)
    };
    // SAFETY: the header's promise.
    unsafe { mca_run_collective(group, Some(&collective)) }
}

/// Combines all ranks' items into each one's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_allreduce(
    group: *mut mca_group,
    items: *mut c_void,
    count: usize,
    r#type: u32,
    reduction: u32,
) -> c_int {
    let collective = mca_collective {
        reduction,
        ..in_place(MCA_ALLREDUCE, items, count, r#type)
    };
    // SAFETY: the header's promise.
    unsafe { mca_run_collective(group, Some(&collective)) }
}
