//! What either end can make the other hold.

use std::{net::Ipv4Addr, sync::Arc};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Semaphore,
    time::{sleep, timeout},
};
use transport::{
    MAX_BODY_BYTES, MAX_CONNECTIONS, MAX_HEAD_BYTES, MAX_RESPONSE_BYTES, REQUEST_DEADLINE,
};

use super::*;

async fn send(target: &Target, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(target.address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// All that the server says before it closes or resets the connection.
async fn until_closed(stream: &mut (impl AsyncReadExt + Unpin), within: Duration) -> String {
    let mut answer = Vec::new();
    let _ = timeout(within, stream.read_to_end(&mut answer))
        .await
        .expect("the server kept the connection");
    String::from_utf8(answer).unwrap()
}

#[tokio::test]
async fn oversized_requests_are_refused() {
    let target = start(Router::new(), ServerTls::Plain).await;
    let head = |size| format!("GET /livez HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(size));
    let body = |size| {
        format!(
            "GET /livez HTTP/1.1\r\ncontent-length: {size}\r\n\r\n{}",
            "x".repeat(size)
        )
    };
    for (request, status) in [
        (head(MAX_HEAD_BYTES / 2), 200),
        (head(MAX_HEAD_BYTES * 2), 431),
        (body(MAX_BODY_BYTES), 200),
        (body(MAX_BODY_BYTES + 1), 413),
        ("nonsense\r\n\r\n".into(), 400),
    ] {
        let answer = until_closed(&mut send(&target, &request).await, PATIENCE).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "wanted {status}: {answer}"
        );
    }
}

#[tokio::test]
async fn a_client_that_is_silent_or_trickles_is_dropped() {
    let plain = start(Router::new(), ServerTls::Plain).await;
    let tls = start(
        Router::new(),
        ServerTls::Mutual {
            files: transport::Mounted::new("unread").into(),
            name: NAME.into(),
        },
    )
    .await;
    let trickle = async |start| {
        let (mut reader, mut writer) = send(&plain, start).await.into_split();
        tokio::spawn(async move {
            for _ in 0..300 {
                let _ = writer.write_all(b"x").await;
                sleep(Duration::from_millis(100)).await;
            }
        });
        until_closed(&mut reader, PATIENCE).await
    };
    let silent = async |target| until_closed(&mut send(target, "").await, PATIENCE).await;
    let answers = tokio::join!(
        silent(&plain),
        silent(&tls),
        trickle("GET /livez HTTP/1.1\r\nx: "),
        trickle("GET /livez HTTP/1.1\r\ncontent-length: 9999\r\n\r\n"),
    );
    assert_eq!(<[String; 4]>::from(answers), [""; 4]);
}

#[tokio::test]
async fn a_flood_of_idle_and_busy_connections_loses_its_oldest_and_probes_still_answer() {
    let entered = Arc::new(Semaphore::new(0));
    let signal = entered.clone();
    let hang = get(async move || {
        signal.add_permits(1);
        std::future::pending::<()>().await
    });
    let target = start(Router::new().route("/hang", hang), ServerTls::Plain).await;
    let excess = 20;
    let (mut busy, mut idle) = (Vec::new(), Vec::new());
    for _ in 0..MAX_CONNECTIONS / 2 + excess {
        busy.push(send(&target, "GET /hang HTTP/1.1\r\n\r\n").await);
        entered.acquire().await.unwrap().forget();
    }
    for _ in 0..MAX_CONNECTIONS / 2 + excess {
        idle.push(send(&target, "").await);
    }
    probe(&target).await.unwrap();
    for stream in busy[..excess].iter_mut().chain(&mut idle[..excess]) {
        // Sooner than any deadline would have closed it.
        assert_eq!(until_closed(stream, REQUEST_DEADLINE / 5).await, "");
    }
    let newest = idle.last_mut().unwrap();
    newest
        .write_all(b"GET /livez HTTP/1.1\r\n\r\n")
        .await
        .unwrap();
    assert!(until_closed(newest, PATIENCE).await.ends_with("ok"));
}

#[tokio::test]
async fn the_client_gives_up_on_silence_and_on_huge_answers_and_quotes_refusals() {
    let router = Router::new()
        .route("/hang", get(std::future::pending::<()>))
        .route("/huge", get(async || vec![0; MAX_RESPONSE_BYTES + 1]))
        .route(
            "/busy",
            get(async || {
                (
                    http::StatusCode::SERVICE_UNAVAILABLE,
                    "no leader".repeat(999),
                )
            }),
        );
    let target = start(router, ServerTls::Plain).await;
    assert!(
        transport::get(&target, "/hang", Duration::from_millis(50))
            .await
            .unwrap_err()
            .is_timeout()
    );
    let huge = transport::get(&target, "/huge", PATIENCE)
        .await
        .unwrap_err();
    assert!(
        !huge.is_timeout() && huge.to_string().contains("length limit"),
        "{huge}"
    );
    let busy = transport::get_json::<u8>(&target, "/busy", PATIENCE)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        busy.contains("503") && busy.contains("no leader") && busy.len() < 400,
        "{busy}"
    );
}

#[tokio::test]
async fn a_listener_takes_ipv4_and_does_not_share_its_port() {
    let listener = transport::listen(0).unwrap();
    let port = listener.local_addr().unwrap().port();
    TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .await
        .unwrap();
    assert_eq!(
        transport::listen(port).unwrap_err().kind(),
        std::io::ErrorKind::AddrInUse
    );
}

#[tokio::test]
async fn only_a_route_for_uploads_takes_a_large_body() {
    let count = async |body: axum::body::Body| {
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        bytes.len().to_string()
    };
    let router = Router::new().route("/v1/upload/a", axum::routing::post(count));
    let target = start(router, ServerTls::Plain).await;
    let body = axum::body::Body::from(vec![0; 100 * MAX_BODY_BYTES]);
    let answer = transport::upload(&target, "/v1/upload/a", body, PATIENCE)
        .await
        .unwrap();
    assert_eq!(answer.body, (100 * MAX_BODY_BYTES).to_string());

    let endless = "POST /v1/upload/b HTTP/1.1\r\ncontent-length: 999999999\r\n\r\nx";
    let answer = until_closed(&mut send(&target, endless).await, PATIENCE).await;
    assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
}

#[tokio::test]
async fn a_watch_lasts_until_its_answer_ends_and_is_given_up_with_its_client() {
    let (begun, mut answers) = tokio::sync::mpsc::unbounded_channel();
    let route = async move || {
        let (end, ended) = tokio::sync::oneshot::channel::<&str>();
        begun.send(end).unwrap();
        axum::body::Body::from_stream(futures::stream::once(ended))
    };
    let target = start(
        Router::new().route(transport::WATCH, get(route)),
        ServerTls::Plain,
    )
    .await;
    let first = transport::watch(&target, "", PATIENCE).await.unwrap();
    let second = transport::watch(&target, "", PATIENCE).await.unwrap();
    let (end, mut other) = (answers.recv().await.unwrap(), answers.recv().await.unwrap());
    drop(second);
    timeout(PATIENCE, other.closed()).await.unwrap();

    // Past the deadline of any other answer.
    tokio::time::pause();
    assert!(
        timeout(Duration::from_secs(600), first.ended())
            .await
            .is_err()
    );
    tokio::time::resume();
    end.send("").expect("the server has given the answer up");
    timeout(PATIENCE, first.ended()).await.unwrap();

    let without_route = start(Router::new(), ServerTls::Plain).await;
    let refusal = transport::watch(&without_route, "", PATIENCE).await.err();
    assert!(refusal.unwrap().to_string().contains("404"));
}
