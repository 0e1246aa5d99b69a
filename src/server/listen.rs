//! Listening sockets.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

#[cfg(target_os = "linux")]
use nix::libc;
use socket2::{Domain, Socket, Type};

use crate::config::Scheme;

#[cfg(target_os = "linux")]
#[derive(Clone)]
struct DeferAccept;
#[cfg(target_os = "linux")]
nix::setsockopt_impl!(
    DeferAccept,
    libc::IPPROTO_TCP,
    libc::TCP_DEFER_ACCEPT,
    usize,
    nix::sys::socket::sockopt::SetUsize
);

pub(super) const UNSENT_IN_KERNEL: usize = 128 * 1024;

pub struct Listener {
    pub(super) socket: Socket,
    pub address: SocketAddr,
    pub scheme: Scheme,
}

/// Gives one socket for each of `threads`; the kernel spreads clients over them.
pub fn bind(address: SocketAddr, scheme: Scheme, threads: usize) -> io::Result<Vec<Listener>> {
    const BACKLOG: i32 = 4096;
    let bound = |address: SocketAddr, shared: bool| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(shared)?;
        socket.bind(&address.into())?;
        io::Result::Ok(socket)
    };
    // `[::]` means every address, also on a kernel without IPv6.
    let lacks_ipv6 = || Socket::new(Domain::IPV6, Type::STREAM, None).is_err();
    let is_any = address.ip() == Ipv6Addr::UNSPECIFIED;
    let address = if is_any && lacks_ipv6() {
        (Ipv4Addr::UNSPECIFIED, address.port()).into()
    } else {
        address
    };
    // First without sharing: another gateway on this port must be an error, and not get half of
    // the traffic.
    let address = TcpListener::from(bound(address, false)?).local_addr()?;
    let listener = |_| {
        let socket = bound(address, threads > 1)?;
        // Accepted sockets inherit this, which saves a system call for each.
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        // A client is announced once it has sent something, or after 1 s. That saves a wake-up.
        #[cfg(target_os = "linux")]
        nix::sys::socket::setsockopt(&socket, DeferAccept, &1)?;
        // Or the kernel would hold megabytes for each client that does not read, which count
        // against our memory limit.
        #[cfg(target_os = "linux")]
        socket.set_tcp_notsent_lowat(UNSENT_IN_KERNEL as u32)?;
        socket.listen(BACKLOG)?;
        Ok(Listener {
            socket,
            address,
            scheme,
        })
    };
    (0..threads).map(listener).collect()
}
