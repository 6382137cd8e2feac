//! A resumable download with a progress bar, which rejects an HTML page in place of the file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

/// The timeout after which a stalled download resumes on a new connection.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(300);

/// Downloads `url` into `file`, unless that exists. It retries for as long as each attempt receives
/// new bytes.
pub fn fetch(url: &str, file: &Path) -> Result<()> {
    let partial = file.with_added_extension("part");
    let get_partial_length = || partial.metadata().map_or(0, |metadata| metadata.len());
    let mut max_length = get_partial_length();
    while !file.exists() {
        match resume_download(url, &partial, get_partial_length()) {
            Ok(()) => fs::rename(&partial, file)?,
            Err(_) if get_partial_length() > max_length => max_length = get_partial_length(),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[allow(deprecated, reason = "ring builds in seconds, and these files are public")]
fn build_agent() -> ureq::Agent {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    ureq::Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(RECEIVE_TIMEOUT))
        .timeout_recv_body(Some(RECEIVE_TIMEOUT))
        .build()
        .new_agent()
}

fn resume_download(url: &str, partial: &Path, offset: u64) -> Result<()> {
    // With `If-Range`, the server sends the remainder only if the file has not changed.
    let etag_file = partial.with_added_extension("etag");
    let mut request = build_agent().get(url);
    if offset > 0 {
        request = request.header("Range", format!("bytes={offset}-"));
        if let Ok(etag) = fs::read_to_string(&etag_file) {
            request = request.header("If-Range", etag);
        }
    }
    let response = request.call()?;
    let header =
        |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from);
    let (range, etag) = (header("content-range").unwrap_or_default(), header("etag"));
    let start = match response.status().as_u16() {
        200 => 0,
        206 if range.starts_with(&format!("bytes {offset}-")) => offset,
        416 if range == format!("bytes */{offset}") => return Ok(()),
        401 | 403 | 429 => bail!("{}: {MANUAL_DOWNLOAD_ADVICE}", response.status()),
        _ => bail!("the server answered {}", response.status()),
    };

    let total = response.body().content_length().map(|remaining| start + remaining);
    let is_page = header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
    let mut body = BufReader::new(response.into_body().into_reader());
    let is_markup = start == 0 && body.fill_buf()?.trim_ascii_start().starts_with(b"<");
    ensure!(
        !is_page && !is_markup,
        "received a web page instead of the file: {MANUAL_DOWNLOAD_ADVICE}"
    );

    let file = File::options().create(true).append(true).open(partial)?;
    file.set_len(start)?;
    etag.map_or(Ok(()), |etag| fs::write(&etag_file, etag))?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} ETA {eta}")?;
    let bar = total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_position(start);
    std::io::copy(&mut body, &mut bar.wrap_write(file))
        .context("the download was interrupted: run the command again to resume")?;
    bar.finish_and_clear();
    Ok(())
}

const MANUAL_DOWNLOAD_ADVICE: &str = "the source requires a login, or its download quota is exhausted. Try later, or \
                       download the file in a browser and pass it with --from";
