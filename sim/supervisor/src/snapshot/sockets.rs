//! The sockets that have no connection to another tree: listeners, unconnected ones and socket pairs.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::{IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use nix::sys::socket::{
    Backlog, MsgFlags, SockaddrStorage, bind, getpeername, getsockname, listen, recv, send,
};

use super::reject_if;
use crate::sys;

/// The options that are restored, as their levels and names. One that a socket lacks is skipped.
const OPTIONS: [(i32, i32); 17] = [
    (SOL_SOCKET, libc::SO_REUSEADDR),
    (SOL_SOCKET, libc::SO_REUSEPORT),
    (SOL_SOCKET, libc::SO_KEEPALIVE),
    (SOL_SOCKET, libc::SO_BROADCAST),
    (SOL_SOCKET, libc::SO_PASSCRED),
    (SOL_SOCKET, libc::SO_LINGER),
    (SOL_SOCKET, libc::SO_RCVTIMEO),
    (SOL_SOCKET, libc::SO_SNDTIMEO),
    (SOL_SOCKET, libc::SO_RCVBUF),
    (SOL_SOCKET, libc::SO_SNDBUF),
    (IPPROTO_IPV6, libc::IPV6_V6ONLY),
    (IPPROTO_TCP, libc::TCP_NODELAY),
    (IPPROTO_TCP, libc::TCP_DEFER_ACCEPT),
    (IPPROTO_TCP, libc::TCP_KEEPIDLE),
    (IPPROTO_TCP, libc::TCP_KEEPINTVL),
    (IPPROTO_TCP, libc::TCP_KEEPCNT),
    (IPPROTO_TCP, libc::TCP_USER_TIMEOUT),
];

pub struct SocketImage {
    /// The arguments of `socket`.
    pub arguments: [u64; 3],
    /// It is one end of a socket pair.
    pub is_paired: bool,
    options: [Option<Vec<u8>>; OPTIONS.len()],
    address: Option<SockaddrStorage>,
    is_listening: bool,
}

fn decode_integer(bytes: &[u8]) -> i32 {
    bytemuck::pod_read_unaligned(bytes)
}

impl SocketImage {
    pub fn capture(socket: &File) -> io::Result<Self> {
        let get_integer = |name| {
            sys::get_socket_option(socket.as_fd(), SOL_SOCKET, name)
                .map(|value| decode_integer(&value))
        };
        let [domain, kind, protocol] = [
            get_integer(libc::SO_DOMAIN)?,
            get_integer(libc::SO_TYPE)?,
            get_integer(libc::SO_PROTOCOL)?,
        ];
        reject_if(
            ![libc::AF_INET, libc::AF_INET6, libc::AF_UNIX].contains(&domain),
            "a socket of this family",
        )?;
        let address: SockaddrStorage = getsockname(socket.as_raw_fd())?;
        let is_paired = getpeername::<SockaddrStorage>(socket.as_raw_fd()).is_ok();
        reject_if(is_paired && domain != libc::AF_UNIX, "a connection")?;
        reject_if(sys::is_readable(socket.as_fd())?, "a socket with unread data")?;
        let is_named = address.as_unix_addr().is_some_and(|address| !address.is_unnamed());
        reject_if(is_named, "a named Unix socket")?;
        let port = address
            .as_sockaddr_in()
            .map(|address| address.port())
            .or(address.as_sockaddr_in6().map(|address| address.port()));
        Ok(Self {
            arguments: [domain, kind, protocol].map(|argument| argument as u64),
            is_paired,
            options: OPTIONS
                .map(|(level, name)| sys::get_socket_option(socket.as_fd(), level, name).ok()),
            address: (port > Some(0)).then_some(address),
            is_listening: get_integer(libc::SO_ACCEPTCONN)? != 0,
        })
    }

    /// Configures `socket`, which is new.
    pub fn restore(&self, socket: &File) -> io::Result<()> {
        for (&(level, name), value) in OPTIONS.iter().zip(&self.options) {
            let is_changed = |value: &&Vec<u8>| {
                sys::get_socket_option(socket.as_fd(), level, name).as_ref() != Ok(value)
            };
            let Some(mut value) = value.as_ref().filter(is_changed).cloned() else { continue };
            // The kernel doubles the size that it is given.
            if level == SOL_SOCKET && [libc::SO_RCVBUF, libc::SO_SNDBUF].contains(&name) {
                value = (decode_integer(&value) / 2).to_ne_bytes().into();
            }
            sys::set_socket_option(socket.as_fd(), level, name, &value)?;
        }
        self.address.iter().try_for_each(|address| bind(socket.as_raw_fd(), address))?;
        if self.is_listening {
            listen(socket, Backlog::MAXALLOWABLE)?;
        }
        Ok(())
    }
}

/// Returns the index of the other end of `socket` among `candidates`. It sends a byte, and takes it out again.
pub fn find_peer<'a>(
    socket: &File,
    mut candidates: impl Iterator<Item = (usize, &'a File)>,
) -> io::Result<Option<usize>> {
    send(socket.as_raw_fd(), &[0], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)?;
    let has_byte = |(_, other): &(usize, &File)| {
        recv(other.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT) == Ok(1)
    };
    Ok(candidates.find(has_byte).map(|(index, _)| index))
}
