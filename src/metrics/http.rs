//! Enough HTTP for one page: one request on each connection, bounded in size and time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 64;
const MAX_CONNECTIONS: usize = 32;
/// For the request to arrive, and again for each part of the reply to be taken.
const PATIENCE: Duration = Duration::from_secs(5);

/// `page` gives the metrics, or nothing if the switch is stopping.
pub fn serve(
    listener: TcpListener,
    page: impl Fn() -> Option<String> + Send + Sync + 'static,
) -> io::Result<()> {
    let page = Arc::new(page);
    let accept = move || {
        for stream in listener.incoming() {
            match stream {
                // Each connection's thread holds one reference.
                Ok(stream) if Arc::strong_count(&page) > MAX_CONNECTIONS => {
                    _ = reply(&stream, "503 Service Unavailable", Some("Too many connections.\n"));
                }
                Ok(stream) => {
                    let page = page.clone();
                    _ = thread::Builder::new().spawn(move || answer(&stream, &*page));
                }
                // Out of descriptors, most likely.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    thread::Builder::new().name("metrics".into()).spawn(accept).map(drop)
}

fn answer(mut stream: &TcpStream, page: impl Fn() -> Option<String>) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let (mut bytes, mut len) = ([0; MAX_REQUEST_BYTES], 0);
    loop {
        // A timeout of zero is an error, which ends the connection.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut bytes[len..])? {
            0 => return Ok(()),
            more => len += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let (status, body) = match request.parse(&bytes[..len]) {
            Ok(httparse::Status::Partial) if len < bytes.len() => continue,
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => (
                "431 Request Header Fields Too Large",
                "The limits are 8 KiB and 64 headers.\n".into(),
            ),
            Err(_) => ("400 Bad Request", "This is not HTTP.\n".into()),
            Ok(_) => route(&request, page),
        };
        return reply(stream, status, Some(&*body).filter(|_| request.method != Some("HEAD")));
    }
}

fn route(request: &httparse::Request, page: impl Fn() -> Option<String>) -> (&'static str, String) {
    match (request.method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET" | "HEAD"), Some("/metrics")) => match page() {
            Some(page) => ("200 OK", page),
            None => ("503 Service Unavailable", "The switch is stopping.\n".into()),
        },
        (Some("GET" | "HEAD"), _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", "Use GET.\n".into()),
    }
}

fn reply(mut stream: &TcpStream, status: &str, body: Option<&str>) -> io::Result<()> {
    let length = body.map_or(String::new(), |body| format!("Content-Length: {}\r\n", body.len()));
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {}; charset=utf-8\r\nAllow: GET, HEAD\r\nConnection: close\r\n{length}\r\n{}",
        prometheus::TEXT_FORMAT,
        body.unwrap_or_default()
    );
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(reply.as_bytes())?;
    stream.shutdown(Shutdown::Write)
}
