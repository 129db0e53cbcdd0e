//! As much of cluster DNS as the pods need. A launcher turns to it when a peer falls silent.

use std::convert::Infallible;

use anyhow::Result;
use tokio::net::UdpSocket;

use crate::{network, pod};

const HEADER: usize = 12;
const NO_SUCH_NAME: u8 = 3;
const TYPE_A: [u8; 2] = [0, 1];

pub async fn serve() -> Result<Infallible> {
    let socket = UdpSocket::bind((network::HUB, 53)).await?;
    let mut query = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut query).await?;
        if let Some(answer) = answer(&query[..length]) {
            // The client's link may be down by now.
            let _ = socket.send_to(&answer, client).await;
        }
    }
}

fn answer(query: &[u8]) -> Option<Vec<u8>> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(str::from_utf8(query.get(at + 1..=at + length)?).ok()?);
        at += 1 + length;
    }
    let question = query.get(HEADER..at + 5)?;
    let name = labels.join(".");
    let pod = pod::ordinals().find(|pod| pod::fqdn(*pod).eq_ignore_ascii_case(&name));
    let code = if pod.is_some() { 0 } else { NO_SUCH_NAME };
    let found = pod.filter(|_| query[at + 1..at + 3] == TYPE_A);

    // The query's ID, the flags of an authoritative answer, and the sizes of the four sections.
    let mut answer = vec![query[0], query[1], 0x85, 0x80 | code];
    answer.extend([0, 1, 0, found.is_some().into(), 0, 0, 0, 0]);
    answer.extend(question);
    if let Some(pod) = found {
        // A pointer to the question's name, then type, class, 30 s to live and the data's length.
        answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4]);
        answer.extend(network::address(pod).octets());
    }
    Some(answer)
}
