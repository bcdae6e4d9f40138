//! Enough HTTP for a few pages: one request on each connection, bounded in size and time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Instant;

use crate::admin::serve::{Connection, Gate, PATIENCE};
use crate::error::Result;

const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 64;
const UNAVAILABLE: &str = "503 Service Unavailable";

#[derive(Clone, Copy)]
pub enum Page {
    Metrics,
    /// Nothing answers before the switch forwards, so it is ready whenever it is alive.
    Health,
}

pub fn serve(
    listener: TcpListener,
    gate: Gate,
    render: impl Fn(Page) -> Result<String> + Clone + Send + 'static,
) -> io::Result<()> {
    let turn_away =
        |stream: &TcpStream| reply(stream, UNAVAILABLE, Some("Too many connections.\n"));
    crate::admin::serve::serve(
        "metrics",
        move || gate.wait(&listener).and_then(|()| Ok(listener.accept()?.0)),
        move |connection| answer(connection, &render),
        turn_away,
    )
}

fn answer(
    connection: &Connection<TcpStream>,
    render: impl Fn(Page) -> Result<String>,
) -> io::Result<()> {
    let mut stream = &connection.stream;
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
            Ok(_) => {
                connection.note_request();
                route(&request, render)
            }
        };
        return reply(stream, status, Some(&*body).filter(|_| request.method != Some("HEAD")));
    }
}

fn route(
    request: &httparse::Request,
    render: impl Fn(Page) -> Result<String>,
) -> (&'static str, String) {
    let page = match (request.method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET" | "HEAD"), Some("/metrics")) => Page::Metrics,
        (Some("GET" | "HEAD"), Some("/readyz" | "/healthz")) => Page::Health,
        (Some("GET" | "HEAD"), _) => {
            return ("404 Not Found", "The pages are /metrics, /readyz and /healthz.\n".into());
        }
        _ => return ("405 Method Not Allowed", "Use GET.\n".into()),
    };
    render(page).map_or_else(|error| (UNAVAILABLE, format!("{error}\n")), |body| ("200 OK", body))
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
