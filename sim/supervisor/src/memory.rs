//! Reads and writes the memory of a stopped thread. An unmapped address is `EFAULT`, as in the kernel.

use std::io::{IoSlice, IoSliceMut};

use bytemuck::Pod;
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

pub fn read<T: Pod>(tid: Pid, address: u64) -> nix::Result<T> {
    let mut value = T::zeroed();
    read_bytes(tid, address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

/// Reads `count` elements. The caller must bound `count`.
pub fn read_array<T: Pod>(tid: Pid, address: u64, count: usize) -> nix::Result<Vec<T>> {
    let mut values = vec![T::zeroed(); count];
    read_bytes(tid, address, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
}

fn read_bytes(tid: Pid, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
    let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
    let byte_count = process_vm_readv(tid, &mut [IoSliceMut::new(buffer)], &[remote])?;
    if byte_count == remote.len { Ok(()) } else { Err(Errno::EFAULT) }
}

pub fn write<T: Pod>(tid: Pid, address: u64, value: T) -> nix::Result<()> {
    write_bytes(tid, address, bytemuck::bytes_of(&value))
}

/// Writes `value` unless `address` is null.
pub fn write_optional<T: Pod>(tid: Pid, address: u64, value: T) -> nix::Result<()> {
    if address == 0 { Ok(()) } else { write(tid, address, value) }
}

pub fn write_bytes(tid: Pid, address: u64, bytes: &[u8]) -> nix::Result<()> {
    let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
    let byte_count = process_vm_writev(tid, &[IoSlice::new(bytes)], &[remote])?;
    if byte_count == remote.len { Ok(()) } else { Err(Errno::EFAULT) }
}
