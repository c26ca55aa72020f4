//! The harness's sockets on a program's host: a listener for each other host, and a resolver.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use crashpoint_core::Name;
use crashpoint_supervisor::Host;
use rustls::{ServerConfig, ServerConnection};
use simple_dns::{Packet, PacketFlag, RCODE};
use socket2::{Domain, Type};

use super::environment::{Environment, RESOLVER_ADDRESS};
use super::error::Result;
use crate::config::HTTPS_PORT;
use crate::socket::Socket;

const BACKLOG: i32 = 4_096;

/// What a listener stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    /// The service at this index of `Config::list_services`.
    Service(usize),
    Api(Name),
    Program(Name),
}

struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    peer: Peer,
    tls: Option<Arc<ServerConfig>>,
}

pub struct Listeners {
    listeners: Vec<Listener>,
    resolver: UdpSocket,
}

impl Listeners {
    /// Listens on `host` for every declared host other than `own_name`.
    pub fn open(host: &Host, environment: &Environment, own_name: Name) -> Result<Self> {
        let config = &environment.config;
        let services = config.list_services().enumerate();
        let mut routes: Vec<_> = services
            .map(|(index, (name, port))| (name, port, Peer::Service(index), None))
            .collect();
        for (name, port) in config.list_http_hosts().filter(|(name, _)| *name != own_name) {
            let api = config.apis.iter().find(|api| api.name == name);
            routes.push((
                name,
                port,
                if api.is_some() { Peer::Api(name) } else { Peer::Program(name) },
                None,
            ));
            if let Some(certificates) = environment
                .certificates
                .as_ref()
                .filter(|_| api.is_some_and(|api| !api.hosts.is_empty()))
            {
                routes.push((
                    name,
                    HTTPS_PORT,
                    Peer::Api(name),
                    Some(Arc::clone(&certificates.server_config)),
                ));
            }
        }
        let listen = |(name, port, peer, tls)| {
            let address = SocketAddr::from((environment.get_address(name), port));
            let socket = socket2::Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
            // The program may listen on the same port of all addresses.
            socket.set_reuse_port(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            Ok(Listener { socket: socket.into(), address, peer, tls })
        };
        let open_sockets = || -> io::Result<Self> {
            let resolver = UdpSocket::bind((RESOLVER_ADDRESS, 53))?;
            resolver.set_nonblocking(true)?;
            Ok(Self {
                listeners: routes.into_iter().map(listen).collect::<io::Result<_>>()?,
                resolver,
            })
        };
        Ok(host.enter(open_sockets)??)
    }

    pub fn list_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.listeners.iter().map(|listener| listener.address)
    }

    pub fn accept_connections(&self) -> Result<Vec<(Peer, Socket)>> {
        let mut connections = Vec::new();
        for Listener { socket, peer, tls, .. } in &self.listeners {
            while let Ok((stream, _)) = socket.accept() {
                let tls =
                    tls.clone().map(ServerConnection::new).transpose().map_err(io::Error::other)?;
                connections.push((*peer, Socket::new(stream, tls)?));
            }
        }
        Ok(connections)
    }

    /// Answers each DNS query that the name does not exist, and returns the names. The declared ones
    /// are in `/etc/hosts`.
    pub fn refuse_queries(&self) -> Vec<String> {
        let (mut buffer, mut names) = ([0; 1_500], Vec::new());
        while let Ok((size, sender)) = self.resolver.recv_from(&mut buffer) {
            let Ok(query) = Packet::parse(&buffer[..size]) else { continue };
            names.extend(query.questions.iter().map(|question| question.qname.to_string()));
            let mut reply = Packet::new_reply(query.id());
            reply.questions = query.questions;
            reply.set_flags(PacketFlag::RECURSION_AVAILABLE | PacketFlag::AUTHORITATIVE_ANSWER);
            *reply.rcode_mut() = RCODE::NameError;
            if let Ok(bytes) = reply.build_bytes_vec() {
                // The sender may have died.
                let _ = self.resolver.send_to(&bytes, sender);
            }
        }
        names
    }
}
