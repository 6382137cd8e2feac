//! HTTP and RTSP servers on loopback. The command's tests also include this file.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// `me:SECRET/1` as HTTP and RTSP Basic authentication encode it.
pub const BASIC_CREDENTIALS: &str = "Basic bWU6U0VDUkVULzE=";
/// The interval between a camera's frames.
pub const FRAME_INTERVAL: Duration = Duration::from_millis(40);

/// Calls `handle_connection` on a new thread for each connection, with its index from 0.
pub fn spawn_server(
    handle_connection: impl Fn(usize, TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, handle_connection) =
        (listener.local_addr().unwrap(), Arc::new(handle_connection));
    thread::spawn(move || {
        for (index, socket) in listener.incoming().map_while(Result::ok).enumerate() {
            let handle_connection = handle_connection.clone();
            // An error only means that the client has disconnected.
            thread::spawn(move || handle_connection(index, socket));
        }
    });
    address
}

/// The request line and headers of an HTTP or RTSP request.
pub struct Request(Vec<String>);

impl Request {
    pub fn read(socket: &TcpStream) -> io::Result<Self> {
        // With a buffer of one byte, nothing of the next request is consumed.
        let lines = BufReader::with_capacity(1, socket).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        if lines.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(Self(lines)) }
    }

    pub fn get_target(&self) -> &str {
        self.0[0].split(' ').nth(1).unwrap()
    }

    pub fn get_header(&self, name: &str) -> &str {
        self.0.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or("")
    }
}

/// Writes an HTTP response. `headers` are complete lines.
pub fn write_response(
    mut socket: &TcpStream,
    status: &str,
    headers: &str,
    body: &[u8],
) -> io::Result<()> {
    socket
        .write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\n{headers}\r\n").as_bytes())?;
    socket.write_all(body)
}

/// Serves the files of `directory` with their lengths, without range requests.
pub fn spawn_file_server(directory: &std::path::Path) -> SocketAddr {
    let directory = directory.to_owned();
    spawn_server(move |_, socket| {
        let request = Request::read(&socket)?;
        let name = request.get_target().rsplit('/').next().unwrap().split('?').next().unwrap();
        let (status, body) = match std::fs::read(directory.join(name)) {
            Ok(body) => ("200 OK", body),
            Err(_) => ("404 Not Found", Vec::new()),
        };
        write_response(&socket, status, &format!("Content-Length: {}\r\n", body.len()), &body)
    })
}

/// Calls `send_frame` with 0, 1, 2... at a camera's pace, until it returns `false`.
pub fn send_paced_frames(mut send_frame: impl FnMut(u32) -> io::Result<bool>) -> io::Result<()> {
    let (start, mut index) = (Instant::now(), 0);
    while send_frame(index)? {
        index += 1;
        thread::sleep((FRAME_INTERVAL * index).saturating_sub(start.elapsed()));
    }
    Ok(())
}

/// An RTSP camera that requires `BASIC_CREDENTIALS` and repeats one H.264 key frame.
#[derive(Clone)]
pub struct RtspCamera {
    /// The frame in Annex B format, with its parameter sets.
    pub frame: Vec<u8>,
    /// Whether it refuses TCP. Otherwise it accepts UDP too but sends nothing, as behind a firewall.
    pub is_udp_only: bool,
    /// The duration that it declares, if it plays a recording.
    pub duration_seconds: Option<u32>,
}

impl RtspCamera {
    /// ffmpeg arguments that write the `frame` to `frame.h264`.
    pub const FRAME_ARGUMENTS: &str = "-f lavfi -i color=red:64x32 -frames:v 1 -bf 0 frame.h264";

    pub fn new(frame: Vec<u8>) -> Self {
        Self { frame, is_udp_only: false, duration_seconds: None }
    }

    /// Serves one client, and disconnects at the first frame index that `should_send` rejects.
    pub fn serve_client(
        &self,
        mut socket: TcpStream,
        should_send: impl Fn(u32) -> bool,
    ) -> io::Result<()> {
        let transport = self.negotiate_session(&socket)?;
        let udp_socket = UdpSocket::bind("127.0.0.1:0")?;
        let client_port = transport.split(['=', '-']).nth(1).and_then(|port| port.parse().ok());
        let (nal_units, mut sequence_number) = (split_nal_units(&self.frame), 0_u16);
        send_paced_frames(|index| {
            for (unit_index, unit) in nal_units.iter().enumerate() {
                let marker_bit = if unit_index + 1 == nal_units.len() { 0x80 } else { 0 };
                sequence_number += 1;
                let timestamp = (3600 * (index + 1)).to_be_bytes();
                let header = [0x80, marker_bit | 96];
                let packet =
                    [&header[..], &sequence_number.to_be_bytes(), &timestamp, &[1; 4], unit]
                        .concat();
                if transport.contains("TCP") {
                    let length = (packet.len() as u16).to_be_bytes();
                    socket.write_all(&[b"$\0", &length[..], &packet].concat())?;
                } else if self.is_udp_only {
                    udp_socket.send_to(&packet, ("127.0.0.1", client_port.unwrap()))?;
                }
            }
            Ok(should_send(index + 1))
        })
    }

    /// Answers requests up to `PLAY`, and returns the transport that the client chose.
    fn negotiate_session(&self, mut socket: &TcpStream) -> io::Result<String> {
        let mut transport = String::new();
        loop {
            let request = Request::read(socket)?;
            let method = request.0[0].split(' ').next().unwrap();
            let (mut status, mut headers, mut body) = ("200 OK", String::new(), String::new());
            if request.get_header("Authorization") != BASIC_CREDENTIALS {
                status = "401 Unauthorized";
                headers = "WWW-Authenticate: Basic realm=\"camera\"\r\n".into();
            } else if method == "DESCRIBE" {
                let end = self.duration_seconds.map_or_else(String::new, |end| end.to_string());
                body = format!(
                    "v=0\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\na=range:npt=0-{end}\r\n\
                     m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
                );
                headers = format!("Content-Length: {}\r\n", body.len());
            } else if method == "SETUP" {
                transport = request.get_header("Transport").into();
                headers = format!("Session: 1\r\nTransport: {transport}\r\n");
                if self.is_udp_only && transport.contains("TCP") {
                    (status, headers) = ("461 Unsupported Transport", String::new());
                }
            }
            let sequence_number = request.get_header("CSeq");
            let response =
                format!("RTSP/1.0 {status}\r\nCSeq: {sequence_number}\r\n{headers}\r\n{body}");
            socket.write_all(response.as_bytes())?;
            if method == "PLAY" {
                return Ok(transport);
            }
        }
    }
}

fn split_nal_units(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut units = Vec::new();
    while let Some(index) = bytes.windows(3).rposition(|window| window == [0, 0, 1]) {
        units.insert(0, &bytes[index + 3..]);
        bytes = bytes[..index].strip_suffix(&[0]).unwrap_or(&bytes[..index]);
    }
    units
}
