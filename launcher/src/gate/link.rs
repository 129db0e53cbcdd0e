//! One client's connection, and its continuation to etcd. It has no buffer: bytes leave the one
//! socket only once the other has taken them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

const CLIENT: usize = 0;
const ETCD: usize = 1;

/// How it stands with the bytes that come from one side.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Open,
    /// The other side has no room for them.
    Blocked,
    Held,
    Ended,
}

pub struct Link {
    pub is_own: bool,
    sockets: [TcpStream; 2],
    flows: [Flow; 2],
    watched: [EventFlags; 2],
    /// Whose bytes were the last to be passed on, and whether that was since the last look.
    last: (usize, bool),
    /// It is to be closed by then.
    pub ends_at: Option<Instant>,
}

/// Where etcd sees a client, so that its log of slow requests still names it: 10.1.2.3 is 127.1.2.3.
fn alias(client: SocketAddr) -> SocketAddr {
    let bits = match client.ip() {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32,
    };
    let [_, b, c, d] = bits.to_be_bytes();
    (Ipv4Addr::new(127, b, c, d), client.port()).into()
}

fn dial(from: Option<SocketAddr>, to: SocketAddr) -> io::Result<TcpStream> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    if let Some(from) = from {
        sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &from)?;
    }
    match rustix::net::connect(&socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

impl Link {
    pub fn open(
        client: TcpStream,
        from: SocketAddr,
        etcd: SocketAddr,
        is_own: bool,
    ) -> io::Result<Link> {
        client.set_nonblocking(true)?;
        // Two clients can have the same alias.
        let etcd = dial(Some(alias(from)), etcd).or_else(|_| dial(None, etcd))?;
        Ok(Link {
            is_own,
            sockets: [client, etcd],
            flows: [Flow::Open; 2],
            watched: [EventFlags::empty(); 2],
            last: (CLIENT, true),
            ends_at: None,
        })
    }

    pub fn is_held(&self) -> bool {
        self.flows[CLIENT] == Flow::Held
    }

    /// Whether etcd has spoken last, and nobody has since the last look. No call is under way then,
    /// unless a later one has overtaken it.
    pub fn look_for_rest(&mut self) -> bool {
        let was_active = std::mem::take(&mut self.last.1);
        !was_active && self.last.0 == ETCD && self.flows == [Flow::Open; 2]
    }

    /// Acts on an event of one side's socket. An error, here and below, means that the link is over.
    pub fn wake(
        &mut self,
        side: usize,
        event: EventFlags,
        holds: bool,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        for (from, awaiting, news) in [
            (side, Flow::Open, EventFlags::IN),
            (1 - side, Flow::Blocked, EventFlags::OUT),
        ] {
            if self.flows[from] == awaiting
                && event.intersects(news | EventFlags::HUP | EventFlags::ERR)
            {
                self.flows[from] = match holds && from == CLIENT && !self.is_own {
                    true => Flow::Held,
                    false => self.pass(from, buffer)?,
                };
            }
        }
        Ok(())
    }

    pub fn release(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        if self.is_held() {
            self.flows[CLIENT] = self.pass(CLIENT, buffer)?;
        }
        Ok(())
    }

    fn pass(&mut self, from: usize, buffer: &mut [u8]) -> io::Result<Flow> {
        self.last = (from, true);
        let (mut source, mut sink) = (&self.sockets[from], &self.sockets[1 - from]);
        let count = match source.peek(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Open),
            // A client may close its half and go on reading. etcd never does.
            Ok(0) if from == ETCD => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(0) => return sink.shutdown(Shutdown::Write).map(|()| Flow::Ended),
            peeked => peeked?,
        };
        let taken = match sink.write(&buffer[..count]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            // What etcd has said before it closed must still reach the client.
            Err(_) if from == CLIENT => return Ok(Flow::Ended),
            written => written?,
        };
        source.read_exact(&mut buffer[..taken])?;
        Ok(if taken < count {
            Flow::Blocked
        } else {
            Flow::Open
        })
    }

    /// Asks for the events that it now needs, under `key` for the client and the next key for etcd.
    pub fn watch(&mut self, poll: &OwnedFd, key: u64) -> io::Result<()> {
        for side in [CLIENT, ETCD] {
            let mut wanted = EventFlags::empty();
            wanted.set(EventFlags::IN, self.flows[side] == Flow::Open);
            wanted.set(EventFlags::OUT, self.flows[1 - side] == Flow::Blocked);
            let (socket, key) = (&self.sockets[side], EventData::new_u64(key + side as u64));
            match std::mem::replace(&mut self.watched[side], wanted) {
                before if before == wanted => {}
                before if before.is_empty() => epoll::add(poll, socket, key, wanted)?,
                // epoll would report a hang-up even unasked, and without end.
                _ if wanted.is_empty() => epoll::delete(poll, socket)?,
                _ => epoll::modify(poll, socket, key, wanted)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_alias_keeps_the_end_of_the_address_and_the_port() {
        for client in [
            "10.1.2.3:4000",
            "[::ffff:10.1.2.3]:4000",
            "[fd00::1:203]:4000",
        ] {
            let alias = super::alias(client.parse().unwrap());
            assert_eq!(alias.to_string(), "127.1.2.3:4000");
        }
    }
}
