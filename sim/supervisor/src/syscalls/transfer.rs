//! Completes a partial transfer. A blocking write returns only when all of its data is written, but the
//! stop that keeps it from blocking makes the kernel return early.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv, send};
use nix::unistd::{Pid, write};

use crate::memory;
use crate::state::Transfer;

const SOCKET_CHUNK_SIZE: u64 = 65_536;

/// Removes the first `byte_count` bytes from `buffers`, and any empty buffer that follows them.
pub fn consume_buffers(buffers: &mut VecDeque<[u64; 2]>, mut byte_count: u64) {
    while let Some([address, size]) = buffers.front_mut() {
        if byte_count < *size {
            (*address, *size) = (*address + byte_count, *size - byte_count);
            return;
        }
        byte_count -= *size;
        buffers.pop_front();
    }
}

/// Transfers one chunk, for a descriptor that is ready. Returns whether the call is over.
pub fn advance_transfer(tid: Pid, transfer: &mut Transfer) -> bool {
    match transfer_chunk(tid, transfer) {
        Err(Errno::EAGAIN | Errno::EINTR) => false,
        // After a partial transfer, the kernel also reports the count and not the error.
        Ok(0) | Err(_) => true,
        Ok(byte_count) => {
            transfer.byte_count += byte_count as u64;
            consume_buffers(&mut transfer.buffers, byte_count as u64);
            transfer.buffers.is_empty()
        }
    }
}

fn transfer_chunk(tid: Pid, transfer: &Transfer) -> nix::Result<usize> {
    let [address, size] = transfer.buffers[0];
    // A pipe that is ready accepts `PIPE_BUF` bytes without blocking.
    let size = size.min(if transfer.is_socket { SOCKET_CHUNK_SIZE } else { libc::PIPE_BUF as u64 });
    let fd = transfer.descriptor.as_raw_fd();
    if transfer.direction == PollFlags::POLLIN {
        let mut buffer = vec![0; size as usize];
        let byte_count = recv(fd, &mut buffer, MsgFlags::MSG_DONTWAIT)?;
        return memory::write_bytes(tid, address, &buffer[..byte_count]).map(|()| byte_count);
    }
    let buffer = memory::read_array(tid, address, size as usize)?;
    if transfer.is_socket {
        send(fd, &buffer, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
    } else if poll(
        &mut [PollFd::new(transfer.descriptor.as_fd(), transfer.direction)],
        PollTimeout::ZERO,
    )? == 0
    {
        // Another transfer has filled the pipe.
        Err(Errno::EAGAIN)
    } else {
        write(&transfer.descriptor, &buffer)
    }
}
