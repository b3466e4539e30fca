//! Ping-pong and windows on a handle.

use std::time::Duration;

use mca_runtime::{Buffer, Completion, Handle, Job, Match, Pending};
use tokio::runtime::Runtime;

use crate::timing::seconds;
use crate::{CONTROL, DATA, Order, READY, Result};

/// Who makes the progress.
enum Style {
    /// The thread that waits. The driver is only kept.
    Driven(#[expect(dead_code)] mca_runtime::Driver),
    Tokio(Runtime),
    Threaded,
}

pub(crate) struct Rank {
    handle: Handle,
    style: Style,
    rank: u32,
}

impl Rank {
    pub(crate) fn new(job: Job, style: &str) -> Result<Self> {
        let (handle, style) = match style {
            "threaded" => (job.endpoint.into_threaded()?, Style::Threaded),
            "driven" => (job.endpoint.into_shared()).map(|(it, by)| (it, Style::Driven(by)))?,
            _ => {
                let (handle, driver) = job.endpoint.into_shared()?;
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_io().build()?;
                runtime.spawn(driver.run_on_tokio());
                (handle, Style::Tokio(runtime))
            }
        };
        let rank = job.rank;
        Ok(Self {
            handle,
            style,
            rank,
        })
    }

    fn wait(&self, mut pending: Pending) -> Result<Buffer> {
        let done: Option<Completion> = match &self.style {
            Style::Driven(_) => pending.drive(Duration::MAX, || true),
            Style::Tokio(runtime) => Some(runtime.block_on(pending)),
            Style::Threaded => Some(pending.wait()),
        };
        Ok(done.ok_or("a wait has ended early")?.into_result()?.1)
    }

    /// Starts this rank's end of a message from `sender`.
    fn start(&self, sender: u32, tag: u64, buffer: Buffer) -> Pending {
        match self.rank == sender {
            true => self.handle.send(1 - sender, tag, buffer),
            false => self.handle.recv(Match::new(sender, tag), buffer),
        }
    }

    fn pass(&self, sender: u32, tag: u64, buffer: impl Into<Buffer>) -> Result<Buffer> {
        self.wait(self.start(sender, tag, buffer.into()))
    }

    pub(crate) fn measure(&self, order: &Order) -> Result<f64> {
        let agree = |_: &mut Vec<Buffer>, count: u64| {
            let count = self.pass(0, CONTROL, count.to_le_bytes().to_vec())?;
            Ok(u64::from_le_bytes(count.bytes().try_into()?))
        };
        let mut buffers = order.window();
        let (is_window, mut pending) = (order.pattern == "window", Vec::new());
        let messages = if is_window { buffers.len() } else { 2 };
        let repeat = |buffers: &mut Vec<Buffer>, count| {
            for _ in 0..count {
                if !is_window {
                    let there = self.pass(0, DATA, std::mem::take(&mut buffers[0]))?;
                    buffers[0] = self.pass(1, DATA, there)?;
                    continue;
                }
                if self.rank == 0 {
                    self.pass(1, READY, Buffer::default())?;
                }
                pending.extend(buffers.drain(..).map(|it| self.start(0, DATA, it)));
                if self.rank == 1 {
                    self.pass(1, READY, Buffer::default())?;
                }
                for request in pending.drain(..) {
                    buffers.push(self.wait(request)?);
                }
            }
            self.pass(1, READY, Buffer::default()).map(drop)
        };
        Ok(seconds(self.rank, order.seconds, &mut buffers, agree, repeat)? / messages as f64)
    }
}
