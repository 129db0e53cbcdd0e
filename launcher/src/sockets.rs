//! The pod's TCP connections, as the kernel lists them. etcd does not tell of its own.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use transport::{CLIENT_PORT, PEER_PORT};

#[derive(Debug, PartialEq, Eq)]
struct Socket {
    local_port: u16,
    remote: SocketAddr,
    is_established: bool,
}

/// Within the pod. A mesh's sidecar passes clients on from another loopback address.
pub fn is_own(address: IpAddr) -> bool {
    address == Ipv4Addr::LOCALHOST || (address.is_ipv6() && address.is_loopback())
}

/// Where clients are connected from. `and_closed` adds those that the kernel still remembers.
pub fn clients(and_closed: bool) -> BTreeSet<SocketAddr> {
    let served =
        all().filter(|it| it.local_port == CLIENT_PORT && (it.is_established || and_closed));
    (served.map(|it| it.remote))
        .filter(|it| it.port() != 0 && !is_own(it.ip()))
        .collect()
}

/// The addresses of the peers that etcd has dialled.
pub fn peers() -> BTreeSet<IpAddr> {
    let dialled = all().filter(|it| it.is_established && it.remote.port() == PEER_PORT);
    dialled.map(|it| it.remote.ip()).collect()
}

fn all() -> impl Iterator<Item = Socket> {
    let files = ["/proc/net/tcp", "/proc/net/tcp6"].map(File::open);
    (files.into_iter().flatten())
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
        .filter_map(|line| parse(&line))
}

/// A line begins `0: 0100007F:094B 0100007F:A1B2 01`. Addresses are words in the machine's byte order.
fn parse(line: &str) -> Option<Socket> {
    let mut fields = line.split_whitespace().skip(1);
    let (local, (address, port)) = (fields.next()?, fields.next()?.split_once(':')?);
    let word = |at: usize| u32::from_str_radix(address.get(8 * at..8 * at + 8)?, 16).ok();
    let bytes: Vec<_> = (0..4).map_while(word).flat_map(u32::to_ne_bytes).collect();
    let address = (<[u8; 4]>::try_from(&*bytes).map(IpAddr::from))
        .or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    let number = |hex| u16::from_str_radix(hex, 16).ok();
    Some(Socket {
        local_port: number(local.split_once(':')?.1)?,
        remote: (address.ok()?.to_canonical(), number(port)?).into(),
        is_established: fields.next()? == "01",
    })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_kernel_lists_a_connection() {
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let remote = listener.local_addr().unwrap();
        let client = TcpStream::connect(remote).unwrap();
        let expected = Socket {
            local_port: client.local_addr().unwrap().port(),
            remote,
            is_established: true,
        };
        assert!(all().any(|it| it == expected));
    }

    #[test]
    fn any_address_is_read_back_and_no_cut_line_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (v4, port) = (Ipv4Addr::from(random.u32(..)), random.u16(..));
            let v6 = std::net::Ipv6Addr::from(random.u128(..));
            for (bytes, address) in [
                (&v4.octets()[..], IpAddr::from(v4)),
                (&v4.to_ipv6_mapped().octets(), v4.into()),
                (&v6.octets(), v6.into()),
            ] {
                let word =
                    |it: &[u8]| format!("{:08X}", u32::from_ne_bytes(it.try_into().unwrap()));
                let hex: String = bytes.chunks(4).map(word).collect();
                let line = format!("  12: {hex}:094B {hex}:{port:04X} 06 00000000:00000000");
                let expected = Socket {
                    local_port: CLIENT_PORT,
                    remote: (address, port).into(),
                    is_established: false,
                };
                assert_eq!(parse(&line), Some(expected));
                parse(&format!("{}é", &line[..random.usize(..line.len())]));
            }
        }
    }
}
