//! Moves a large answer from the cluster's socket to the client's inside the kernel, which halves its cost.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Holds bytes on their way between two sockets.
pub struct Pipe {
    from: OwnedFd,
    to: OwnedFd,
}

#[cfg(target_os = "linux")]
impl Pipe {
    const SIZE: usize = 1024 * 1024;

    pub fn new() -> Option<Self> {
        use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
        let (from, to) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // Beyond the user's quota for pipes, copying is faster than a small pipe.
        fcntl_setpipe_size(&to, Self::SIZE).ok()?;
        Some(Self { from, to })
    }

    fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
        Ok(rustix::pipe::splice(from, None, to, None, most.min(Self::SIZE), rustix::pipe::SpliceFlags::NONBLOCK)?)
    }
}

#[cfg(not(target_os = "linux"))]
impl Pipe {
    pub fn new() -> Option<Self> {
        None
    }

    fn splice(_: impl AsFd, _: impl AsFd, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Pipe {
    /// Call it only while the pipe is empty; `WouldBlock` then speaks of the socket.
    pub fn fill(&self, socket: impl AsFd, most: usize) -> io::Result<usize> {
        Self::splice(socket, &self.to, most)
    }

    pub fn drain(&self, socket: impl AsFd, most: usize) -> io::Result<usize> {
        Self::splice(&self.from, socket, most)
    }
}
