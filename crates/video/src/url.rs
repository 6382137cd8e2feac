//! Stream URLs: the form that ffmpeg receives, and the form that may be shown.

use std::net::IpAddr;

use crate::VideoError;

/// Schemes whose streams are live unless they declare a duration.
const REAL_TIME_SCHEMES: [&str; 17] = [
    "rtsp", "rtsps", "rtspt", "rtspu", "rtmp", "rtmps", "rtmpe", "rtmpt", "rtmpts", "rtp", "srtp",
    "srt", "udp", "udplite", "rist", "mmsh", "mmst",
];
/// Schemes that carry either a file or a live stream.
const BYTE_STREAM_SCHEMES: [&str; 6] = ["http", "https", "tcp", "tls", "ftp", "sftp"];
/// Path segments that are followed by a secret, as in `/token/VALUE`.
const SECRET_KEYWORDS: [&str; 10] =
    ["password", "passwd", "pass", "pwd", "token", "key", "apikey", "api_key", "secret", "auth"];

/// A URL as a user types it, in which a password may contain unescaped `@`, `/`, `?` and `#`.
/// It implements neither `Debug` nor `Display`, so that it cannot be logged by accident.
#[derive(Clone)]
pub(crate) struct StreamUrl {
    /// In lower case.
    pub scheme: String,
    user_info: Option<String>,
    /// The host and port.
    host: String,
    /// The path, query and fragment.
    resource: String,
    /// Whether `host` could be part of a password under another reading of the URL.
    is_ambiguous: bool,
}

/// `name` without the user info, path parameters, query and fragment that may hold credentials.
/// Text that is not a URL is returned unchanged.
///
/// ```
/// let name = passant_video::get_public_name("rtsp://me:secret@camera:554/main?token=secret");
/// assert_eq!(name, "rtsp://camera:554/main");
/// ```
pub fn get_public_name(name: &str) -> String {
    let Some(url) = StreamUrl::parse(name) else { return name.into() };
    let scheme = url.scheme.rsplit('@').next().unwrap_or_default();
    if url.is_ambiguous || !is_valid_host(&url.host) {
        return format!("{scheme}://redacted");
    }
    let mut path = strip_path_secrets(&url.resource);
    if scheme.starts_with("rtmp") {
        // The path is `/APPLICATION/STREAM_KEY`, and the key is a credential.
        path = path.split_inclusive('/').take(2).collect();
    }
    format!("{scheme}://{}{path}", url.host)
}

impl StreamUrl {
    /// Splits any text that contains `://`, or that starts with a supported scheme and `:/`.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim();
        let misspelt = name.split_once(':').filter(|(scheme, rest)| {
            is_supported_scheme(&scheme.to_ascii_lowercase()) && rest.starts_with(['/', '\\'])
        });
        let (scheme, rest) = misspelt
            .map(|(scheme, rest)| (scheme, rest.trim_start_matches(['/', '\\'])))
            .or_else(|| name.split_once("://"))?;
        let scheme = scheme.to_ascii_lowercase();
        let (host_start, is_ambiguous) = find_host(rest, scheme.starts_with("rtsp"));
        let (host, resource) = split_authority(&rest[host_start..]);
        let user_info = host_start.checked_sub(1).map(|end| rest[..end].into());
        Some(Self { scheme, user_info, host: host.into(), resource: resource.into(), is_ambiguous })
    }

    /// Whether the text is meant as a URL of a stream, not as a path that contains `://`.
    pub fn has_network_scheme(&self) -> bool {
        let is_scheme_character = |c: char| c.is_ascii_alphanumeric() || "+-_:".contains(c);
        self.scheme != "file" && self.scheme.chars().all(is_scheme_character)
    }

    pub fn is_http(&self) -> bool {
        self.scheme.starts_with("http")
    }

    pub fn is_real_time(&self) -> bool {
        REAL_TIME_SCHEMES.contains(&self.scheme.as_str())
    }

    /// The URL with its credentials, as ffmpeg parses it.
    pub fn build_private_url(&self) -> Result<String, VideoError> {
        if !is_supported_scheme(&self.scheme) {
            return Err(VideoError::InvalidUrl(
                "its scheme is not supported; use http, https, rtsp, rtmp, srt, rtp, udp or tcp",
            ));
        }
        if !is_valid_host(&self.host) {
            return Err(VideoError::InvalidUrl(
                "expected SCHEME://[USER:PASSWORD@]HOST[:PORT]/PATH",
            ));
        }
        let scheme = match self.scheme.as_str() {
            "rtspt" | "rtspu" => "rtsp",
            scheme => scheme,
        };
        let user_info = self.user_info.as_ref().map_or_else(String::new, |text| {
            text.replace('/', "%2F").replace('?', "%3F").replace('#', "%23") + "@"
        });
        let url = format!("{scheme}://{user_info}{}{}", self.host, self.resource);
        if url.contains(char::is_control) {
            return Err(VideoError::InvalidUrl("it contains a control character"));
        }
        Ok(url)
    }
}

fn is_supported_scheme(scheme: &str) -> bool {
    REAL_TIME_SCHEMES.contains(&scheme) || BYTE_STREAM_SCHEMES.contains(&scheme)
}

/// Splits `text` before its first `/`, `?` or `#`.
fn split_authority(text: &str) -> (&str, &str) {
    text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()))
}

/// The index of the host in `rest`, which follows `://`, and whether that index is ambiguous.
///
/// An `@` after the RFC 3986 authority is either part of the resource (`?user=me@example.com`) or
/// the end of a password with unescaped delimiters (`me:a/b@camera`).
fn find_host(rest: &str, is_rtsp: bool) -> (usize, bool) {
    let (authority, resource) = split_authority(rest);
    let standard_start = authority.rfind('@').map_or(0, |index| index + 1);
    if !resource.contains('@') {
        return (standard_start, false);
    }
    let host = &authority[standard_start..];
    let before_parameters = resource.split('=').next().unwrap_or_default();
    let late_index = before_parameters.rfind('@');
    let has_no_password = !authority.contains(':') || (standard_start == 0 && late_index.is_none());
    if is_valid_host(host) && (has_no_password || is_address_literal(host)) {
        return (standard_start, false);
    }
    match late_index {
        Some(index) if is_rtsp || !is_valid_host(host) => {
            // Under the standard reading, the text after the `@` must be public too.
            let may_be_secret =
                is_valid_host(host) && strip_path_secrets(&resource[..=index]).len() <= index;
            (authority.len() + index + 1, may_be_secret || resource.matches('@').count() > 1)
        }
        _ => (standard_start, true),
    }
}

/// Splits `HOST[:PORT]`, where an IPv6 host is in brackets.
fn split_port(host: &str) -> (&str, Option<&str>) {
    match host.rsplit_once(':') {
        Some((name, port)) if !port.contains(']') => (name, Some(port)),
        _ => (host, None),
    }
}

fn is_address_literal(host: &str) -> bool {
    let name = split_port(host).0.trim_matches(['[', ']']);
    name == "localhost" || name.split('%').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok())
}

fn is_valid_host(host: &str) -> bool {
    let (name, port) = split_port(host);
    let is_name = name.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
    (is_name || is_address_literal(host)) && port.is_none_or(|port| port.parse::<u16>().is_ok())
}

/// The path of `resource`, up to the first segment that may hold a credential.
fn strip_path_secrets(resource: &str) -> String {
    let path = resource.split(['?', '#', ';']).next().unwrap_or_default();
    let mut public_path = String::new();
    for segment in path.split_inclusive('/') {
        let lowercase = segment.to_ascii_lowercase();
        let has_parameter = ["=", "%3d", "%3f", "%3b", "%3a"].iter().any(|s| lowercase.contains(s));
        if has_parameter || has_colon_outside_time(segment) {
            break;
        }
        public_path += segment;
        if SECRET_KEYWORDS.contains(&lowercase.trim_end_matches('/')) {
            break;
        }
    }
    public_path
}

/// Whether `segment` has a colon as in `user:password`, unlike the one in `12:30.mp4`.
fn has_colon_outside_time(segment: &str) -> bool {
    let count_digits = |part: &str| part.bytes().take_while(u8::is_ascii_digit).count();
    segment.contains(':')
        && (segment.contains('@')
            || segment.match_indices(':').any(|(index, _)| {
                !segment[..index].ends_with(|c: char| c.is_ascii_digit())
                    || count_digits(&segment[index + 1..]) != 2
            }))
}
