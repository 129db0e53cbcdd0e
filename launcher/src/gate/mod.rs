//! The gate: it listens on the client port and relays bytes to etcd on loopback, so that requests can
//! be made to wait before etcd has seen them. It does not end TLS.
//!
//! It has a thread of its own, so nothing that the launcher waits for can hold a client up.

mod link;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::sync::lock;
use link::Link;

/// Where etcd listens behind the gate, on loopback.
pub const ETCD_PORT: u16 = 2384;
/// A hold ends by itself after this, which leaves time to pass the bytes on within 500 ms.
pub const LONGEST_HOLD: Duration = Duration::from_millis(450);
/// After a hold that had to end by itself, no other is granted for this long.
const REST: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// As on etcd's own listener.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// A gentle disconnection looks this often for a connection to be at rest, and for this long.
const REST_LOOKS: Duration = Duration::from_millis(10);
const AWAITS_REST: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 64 << 10;

const LISTENER: u64 = u64::MAX;
const BELL: u64 = u64::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Never held or disconnected.
    Own,
    Client,
    Refused,
}

pub struct Gate {
    orders: Mutex<Orders>,
    /// Wakes the thread.
    bell: OwnedFd,
}

#[derive(Default)]
struct Orders {
    held_until: Option<Instant>,
    /// How long each client's connection may still last.
    disconnect_within: Option<Duration>,
}

impl Gate {
    pub fn new() -> io::Result<Gate> {
        // A connection takes two descriptors. Go raises its limit in the same way.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
        Ok(Gate {
            orders: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// Stops passing on what clients send; etcd's answers go on. False if it is too soon for a hold.
    pub fn hold(&self) -> bool {
        let (mut orders, now) = (lock(&self.orders), Instant::now());
        let is_granted = orders.held_until.is_none_or(|end| now > end + REST);
        if is_granted {
            orders.held_until = Some(now + LONGEST_HOLD);
        }
        is_granted
    }

    pub fn release(&self) {
        (lock(&self.orders).held_until).take_if(|end| Instant::now() < *end);
        self.ring();
    }

    /// Ends the clients' connections. They may connect again.
    pub fn disconnect(&self) {
        lock(&self.orders).disconnect_within = Some(Duration::ZERO);
        self.ring();
    }

    /// The same, each at a moment when it seems to have no call under way.
    pub fn disconnect_gently(&self) {
        (lock(&self.orders).disconnect_within).get_or_insert(AWAITS_REST);
        self.ring();
    }

    fn ring(&self) {
        // It fails only if it is ringing already.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    /// The thread's work.
    pub fn relay(
        &self,
        listener: &TcpListener,
        etcd: SocketAddr,
        judge: impl Fn(IpAddr) -> Caller,
    ) -> io::Result<Infallible> {
        // Accepted sockets inherit these.
        sockopt::set_tcp_nodelay(listener, true)?;
        sockopt::set_socket_keepalive(listener, true)?;
        sockopt::set_tcp_keepidle(listener, KEEPALIVE)?;
        sockopt::set_tcp_keepintvl(listener, KEEPALIVE)?;
        listener.set_nonblocking(true)?;
        let mut relay = Relay {
            poll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            links: Vec::new(),
            held: Vec::new(),
            buffer: vec![0; BUFFER_BYTES],
        };
        let listen = |poll: &OwnedFd| {
            epoll::add(poll, listener, EventData::new_u64(LISTENER), EventFlags::IN)
        };
        listen(&relay.poll)?;
        let bell = EventData::new_u64(BELL);
        epoll::add(&relay.poll, &self.bell, bell, EventFlags::IN)?;

        let mut events = Vec::with_capacity(256);
        let (mut held_until, mut listens_at) = (None::<Instant>, None::<Instant>);
        let mut looks_at = None;
        loop {
            let alarm = [held_until, listens_at, looks_at]
                .into_iter()
                .flatten()
                .min();
            let left = alarm.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            events.clear();
            match epoll::wait(&relay.poll, spare_capacity(&mut events), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            // Emptied before the orders are read, so that none is missed.
            if events.iter().any(|event| event.data.u64() == BELL) {
                let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            }
            let disconnect = {
                let mut orders = lock(&self.orders);
                held_until = orders.held_until.filter(|end| Instant::now() < *end);
                orders.disconnect_within.take()
            };
            if let Some(left) = disconnect {
                let end = Instant::now() + left;
                for link in relay.links.iter_mut().flatten().filter(|it| !it.is_own) {
                    link.ends_at = Some(link.ends_at.map_or(end, |it| it.min(end)));
                    link.look_for_rest();
                }
                looks_at = Some(end.min(Instant::now() + REST_LOOKS));
            }
            if looks_at.is_some_and(|at| at <= Instant::now()) {
                let waiting = |place| events.iter().any(|it| it.data.u64() / 2 == place);
                looks_at = relay
                    .close_ending(waiting)
                    .then(|| Instant::now() + REST_LOOKS);
            }
            if held_until.is_none() {
                for place in std::mem::take(&mut relay.held) {
                    relay.drive(place, Link::release);
                }
            }
            if listens_at.take_if(|at| *at <= Instant::now()).is_some() {
                listen(&relay.poll)?;
            }
            for event in &events {
                match (event.data.u64(), event.flags) {
                    (BELL, _) => {}
                    (LISTENER, _) => {
                        if let Err(cause) = relay.accept(listener, etcd, &judge) {
                            // It is out of descriptors, and trying again at once would spin.
                            tracing::debug!(%cause, "the gate cannot accept a connection");
                            epoll::delete(&relay.poll, listener)?;
                            listens_at = Some(Instant::now() + ACCEPT_PAUSE);
                        }
                    }
                    (key, flags) => relay.drive(key as usize / 2, |link, buffer| {
                        link.wake(key as usize % 2, flags, held_until.is_some(), buffer)
                    }),
                }
            }
        }
    }
}

struct Relay {
    poll: OwnedFd,
    /// Each is in the place of its client's descriptor.
    links: Vec<Option<Link>>,
    /// The places of those that have bytes waiting for the end of a hold.
    held: Vec<usize>,
    buffer: Vec<u8>,
}

impl Relay {
    fn accept(
        &mut self,
        listener: &TcpListener,
        etcd: SocketAddr,
        judge: impl Fn(IpAddr) -> Caller,
    ) -> io::Result<()> {
        use io::ErrorKind::{ConnectionAborted, WouldBlock};
        let (client, from) = match listener.accept() {
            Err(error) if matches!(error.kind(), WouldBlock | ConnectionAborted) => return Ok(()),
            accepted => accepted?,
        };
        let (place, caller) = (client.as_raw_fd() as usize, judge(from.ip().to_canonical()));
        // If etcd is not there, the client is disconnected, and tries another member.
        if caller != Caller::Refused
            && let Ok(link) = Link::open(client, from, etcd, caller == Caller::Own)
        {
            if self.links.len() <= place {
                self.links.resize_with(place + 1, || None);
            }
            self.links[place] = Some(link);
            self.drive(place, |_, _| Ok(()));
        }
        Ok(())
    }

    /// Closes the links that are to end, if they are due or at rest. False once none is left.
    fn close_ending(&mut self, has_event: impl Fn(u64) -> bool) -> bool {
        let now = Instant::now();
        for (place, link) in (0..).zip(&mut self.links) {
            link.take_if(|link| {
                (link.ends_at)
                    .is_some_and(|end| end <= now || (link.look_for_rest() && !has_event(place)))
            });
        }
        self.links.iter().flatten().any(|it| it.ends_at.is_some())
    }

    /// Closes the link if it has ended or failed.
    fn drive(&mut self, place: usize, act: impl FnOnce(&mut Link, &mut [u8]) -> io::Result<()>) {
        let Some(link) = &mut self.links[place] else {
            return;
        };
        let was_held = link.is_held();
        let outcome = act(link, &mut self.buffer);
        match outcome.and_then(|()| link.watch(&self.poll, 2 * place as u64)) {
            Ok(()) if link.is_held() && !was_held => self.held.push(place),
            Ok(()) => {}
            Err(_) => self.links[place] = None,
        }
    }
}
