//! The gate between two sockets on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use super::*;

struct Bench {
    gate: Arc<Gate>,
    caller: Arc<Mutex<Caller>>,
    front: SocketAddr,
    etcd: TcpListener,
}

impl Bench {
    fn start() -> Bench {
        let [front, etcd] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let bench = Bench {
            gate: Arc::new(Gate::new().unwrap()),
            caller: Arc::new(Mutex::new(Caller::Client)),
            front: front.local_addr().unwrap(),
            etcd,
        };
        let (gate, caller) = (bench.gate.clone(), bench.caller.clone());
        let behind = bench.etcd.local_addr().unwrap();
        std::thread::spawn(move || gate.relay(&front, behind, |_| *lock(&caller)));
        bench
    }

    fn dial(&self, caller: Caller) -> TcpStream {
        *lock(&self.caller) = caller;
        patient(TcpStream::connect(self.front).unwrap())
    }

    /// The client's end, and etcd's.
    fn connect(&self, caller: Caller) -> (TcpStream, TcpStream) {
        (self.dial(caller), patient(self.etcd.accept().unwrap().0))
    }
}

fn patient(socket: TcpStream) -> TcpStream {
    (socket.set_read_timeout(Some(Duration::from_secs(30)))).unwrap();
    socket
}

fn pass(mut from: &TcpStream, mut to: &TcpStream) {
    from.write_all(b"x").unwrap();
    to.read_exact(&mut [0]).unwrap();
}

fn is_closed(mut socket: &TcpStream) -> bool {
    (socket.read(&mut [0])).map_or_else(|it| it.kind() == ErrorKind::ConnectionReset, |it| it == 0)
}

#[test]
fn bytes_arrive_whole_both_ways_whatever_the_sizes_and_the_holds() {
    let (bench, mut random) = (Bench::start(), fastrand::Rng::with_seed(1));
    let (client, etcd) = bench.connect(Caller::Client);
    let mut sent = vec![0; 16 << 20];
    random.fill(&mut sent);
    let mut echoed = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::io::copy(&mut &etcd, &mut &etcd).unwrap();
            etcd.shutdown(Shutdown::Both).unwrap();
        });
        scope.spawn(|| {
            let mut rest = &sent[..];
            while !rest.is_empty() {
                let is_held = random.bool() && bench.gate.hold();
                let count = (&client).write(&rest[..random.usize(1..=rest.len().min(200_000))]);
                rest = &rest[count.unwrap()..];
                if is_held {
                    bench.gate.release();
                }
            }
            client.shutdown(Shutdown::Write).unwrap();
        });
        (&client).read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == sent);
}

#[test]
fn a_hold_stops_only_what_clients_send_and_ends_by_itself() {
    let bench = Bench::start();
    let ((client, etcd), (own, own_etcd)) =
        (bench.connect(Caller::Client), bench.connect(Caller::Own));
    let start = Instant::now();
    assert!(bench.gate.hold());
    pass(&etcd, &client);
    pass(&own, &own_etcd);
    pass(&client, &etcd);
    assert!(start.elapsed() >= LONGEST_HOLD);

    // Neither a late release nor another request gets the next hold any sooner.
    bench.gate.release();
    assert!(!bench.gate.hold() || start.elapsed() > LONGEST_HOLD + REST);
}

#[test]
fn a_client_that_does_not_read_holds_etcd_back_and_nobody_else() {
    let bench = Bench::start();
    let (_deaf, mut etcd) = bench.connect(Caller::Client);
    (etcd.set_write_timeout(Some(Duration::from_millis(200)))).unwrap();
    let megabytes = (0..1024).take_while(|_| etcd.write_all(&[0; 1 << 20]).is_ok());
    assert!(megabytes.count() < 64, "more than the kernel buffers");
    let (client, etcd) = bench.connect(Caller::Client);
    pass(&client, &etcd);
}

#[test]
fn clients_are_disconnected_or_refused_and_our_own_calls_are_not() {
    let bench = Bench::start();
    let ((client, etcd), (own, own_etcd)) =
        (bench.connect(Caller::Client), bench.connect(Caller::Own));
    bench.gate.disconnect();
    assert!(is_closed(&client) && is_closed(&etcd));
    assert!(is_closed(&bench.dial(Caller::Refused)));
    pass(&own, &own_etcd);

    let (client, etcd) = bench.connect(Caller::Client);
    pass(&client, &etcd);
    drop(etcd);
    assert!(is_closed(&client));
}

#[test]
fn a_gentle_disconnection_lets_an_answer_through_and_spares_our_own() {
    let bench = Bench::start();
    let [(idle, its_etcd), (asking, etcd), (own, our_etcd)] =
        [Caller::Client, Caller::Client, Caller::Own].map(|it| bench.connect(it));
    pass(&its_etcd, &idle);
    pass(&our_etcd, &own);
    pass(&asking, &etcd);
    lock(&bench.gate.orders).disconnect_within = Some(Duration::from_secs(600));
    bench.gate.ring();
    assert!(is_closed(&idle));
    pass(&etcd, &asking);
    assert!(is_closed(&asking));
    pass(&own, &our_etcd);

    let (unanswered, etcd) = bench.connect(Caller::Client);
    pass(&unanswered, &etcd);
    bench.gate.disconnect_gently();
    assert!(is_closed(&unanswered));
}
