//! The bytes of each client's connections, which the kernel counts with or without a gate.
//!
//! The layouts are those of sock_diag(7), `linux/inet_diag.h` and `struct tcp_info`.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use api::usage::Traffic;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};

use crate::sockets;

const HEADER: usize = 16;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_DUMP: u16 = 0x301;
const DONE: u16 = 3;
const TCP: u8 = 6;
const INFO: u16 = 2;
const ESTABLISHED: u32 = 1 << 1;

/// By the socket's cookie: its client, and the bytes from and to that.
pub struct Sockets(HashMap<[u8; 8], (IpAddr, [u64; 2])>);

fn at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl Sockets {
    pub fn read() -> io::Result<Sockets> {
        Sockets::on(transport::CLIENT_PORT)
    }

    fn on(port: u16) -> io::Result<Sockets> {
        let kernel = rustix::net::socket(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            Some(netlink::SOCK_DIAG),
        )?;
        let (mut found, mut buffer) = (Sockets(HashMap::new()), vec![0; 64 << 10]);
        for family in [AddressFamily::INET, AddressFamily::INET6] {
            let mut request = [0; HEADER + 56];
            request[..4].copy_from_slice(&(HEADER as u32 + 56).to_ne_bytes());
            request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
            request[6..8].copy_from_slice(&REQUEST_DUMP.to_ne_bytes());
            request[16..19].copy_from_slice(&[family.as_raw() as u8, TCP, 1 << (INFO - 1)]);
            request[20..24].copy_from_slice(&ESTABLISHED.to_ne_bytes());
            rustix::net::send(&kernel, &request, SendFlags::empty())?;
            loop {
                // The kernel makes each part of its answer as the one before is read.
                let (length, _) = rustix::net::recv(&kernel, &mut buffer[..], RecvFlags::DONTWAIT)?;
                if found
                    .take(&buffer[..length], port)
                    .ok_or(io::ErrorKind::Unsupported)?
                {
                    break;
                }
            }
        }
        Ok(found)
    }

    /// Returns whether that was the answer's end.
    fn take(&mut self, mut messages: &[u8], port: u16) -> Option<bool> {
        while !messages.is_empty() {
            let length = u32::from_ne_bytes(at(messages, 0)?) as usize;
            let body = messages.get(HEADER..length)?;
            match u16::from_ne_bytes(at(messages, 4)?) {
                SOCK_DIAG_BY_FAMILY if at(body, 4)? == port.to_be_bytes() => self.take_one(body)?,
                SOCK_DIAG_BY_FAMILY => {}
                kind => return (kind == DONE && at(body, 0) == Some([0; 4])).then_some(true),
            }
            messages = messages.get(length.next_multiple_of(4)..)?;
        }
        Some(false)
    }

    fn take_one(&mut self, socket: &[u8]) -> Option<()> {
        let address = match u16::from(*socket.first()?) == AddressFamily::INET.as_raw() {
            true => IpAddr::from(at::<4>(socket, 24)?),
            false => IpAddr::from(at::<16>(socket, 24)?).to_canonical(),
        };
        let mut attributes = socket.get(72..)?;
        while u16::from_ne_bytes(at(attributes, 2)?) != INFO {
            let length = usize::from(u16::from_ne_bytes(at(attributes, 0)?));
            attributes = attributes.get(length.max(4).next_multiple_of(4)..)?;
        }
        let count = |offset: usize| at(attributes, 4 + offset).map(u64::from_ne_bytes);
        if !sockets::is_own(address) {
            self.0
                .insert(at(socket, 44)?, (address, [count(128)?, count(120)?]));
        }
        Some(())
    }

    /// The busiest clients. A connection that has closed in between is not counted.
    pub fn since(&self, before: &Sockets, window: Duration, limit: usize) -> Vec<Traffic> {
        let mut clients = BTreeMap::<_, [u64; 3]>::new();
        for (cookie, (address, [sent, received])) in &self.0 {
            let old = before.0.get(cookie).map_or([0; 2], |(_, it)| *it);
            let sum = clients.entry(*address).or_default();
            *sum = [
                sum[0] + 1,
                sum[1] + sent.saturating_sub(old[0]),
                sum[2] + received.saturating_sub(old[1]),
            ];
        }
        let mut clients = Vec::from_iter(clients);
        clients.sort_by_key(|(_, [count, sent, received])| {
            std::cmp::Reverse((sent + received, *count))
        });
        let traffic = |(address, [connections, sent, received]): (_, [u64; 3])| Traffic {
            address,
            connections,
            sent_bytes_per_second: sent as f64 / window.as_secs_f64(),
            received_bytes_per_second: received as f64 / window.as_secs_f64(),
        };
        clients.into_iter().take(limit).map(traffic).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_kernel_counts_what_a_client_has_sent_since_the_last_look() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (to, from) = (
            listener.local_addr().unwrap(),
            SocketAddr::from(([127, 0, 0, 9], 0)),
        );
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        rustix::net::bind(&socket, &from).unwrap();
        rustix::net::connect(&socket, &to).unwrap();
        let (mut client, mut server) = (TcpStream::from(socket), listener.accept().unwrap().0);
        let mut look_after = |count| {
            client.write_all(&vec![0; count]).unwrap();
            server.read_exact(&mut vec![0; count]).unwrap();
            Sockets::on(to.port()).unwrap()
        };
        let (before, after) = (look_after(77), look_after(1000));
        let wanted = Traffic {
            address: from.ip(),
            connections: 1,
            sent_bytes_per_second: 500.0,
            received_bytes_per_second: 0.0,
        };
        assert_eq!(after.since(&before, Duration::from_secs(2), 10), [wanted]);
    }

    proptest::proptest! {
        #[test]
        fn no_answer_makes_it_panic_or_loop(body in proptest::collection::vec(0..4u8, 0..300)) {
            let length = (HEADER + body.len()) as u32;
            let head = [&length.to_ne_bytes()[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &[0; 10]].concat();
            let mut sockets = Sockets(HashMap::new());
            sockets.take_one(&body);
            proptest::prop_assert_ne!(sockets.take(&[head, body].concat(), 0), Some(true));
        }
    }
}
