//! Pretrained weights from the Hugging Face hub.
//!
//! The `hf-hub` crate 1.0 ignores `HF_HUB_OFFLINE`, does not expand `~`, and needs an asynchronous
//! runtime, so this module implements the one request that Passant makes.

use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

use crate::ModelError;

const FILE_NAME: &str = "model.safetensors";
const MAX_BYTES: u64 = 2 << 30;
/// The number of consecutive attempts that may fail without receiving new data.
const MAX_ATTEMPTS: u32 = 6;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// A transfer that takes longer is resumed on a new connection.
const BODY_TIMEOUT: Duration = Duration::from_secs(600);

/// The commit at which each repository's weights have the SHA-256 that its caller expects.
const PINNED_REVISIONS: [(&str, &str); 6] = [
    ("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"),
    ("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
    ("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
    ("timm/mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7"),
    ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    ("timm/resnext50_32x4d.a1h_in1k", "cc736cb0940158d05966023116d90fca4c38dae3"),
];

/// The server that weights are downloaded from, and the directory that caches them.
#[derive(Clone)]
pub struct Hub {
    /// The server's base URL.
    pub endpoint: String,
    /// The cache directory. It has the layout of `huggingface_hub`, so either reuses the other's.
    pub cache: PathBuf,
    /// Use the cache only.
    pub offline: bool,
    /// The bearer token, which is sent only to the endpoint's host.
    pub token: Option<String>,
    /// The timeout for connecting, and for the response headers.
    pub timeout: Duration,
    /// The delay before the first retry, unless the server names one. It doubles with each retry.
    pub retry_delay: Duration,
}

impl std::fmt::Debug for Hub {
    /// Omits the token and the endpoint's credentials.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Hub");
        fields.field("host", &self.get_host()).field("cache", &self.cache);
        fields.field("offline", &self.offline).finish_non_exhaustive()
    }
}

enum RequestError {
    Status { code: u16, retry_after: Option<Duration> },
    Transport(ureq::Error),
}

impl Hub {
    /// Reads the `HF_*` environment variables and the stored token, as `huggingface_hub` does.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Like [`Self::from_env`], with `lookup` giving the value of each variable.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let get_text = |name| lookup(name).filter(|value| !value.trim().is_empty());
        let is_set = |name| {
            get_text(name)
                .is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
        };
        let user_home =
            get_text("HOME").map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default();
        let get_path = |name| {
            let path = PathBuf::from(get_text(name)?);
            Some(path.strip_prefix("~").map_or(path.clone(), |rest| user_home.join(rest)))
        };
        let cache_home = get_path("XDG_CACHE_HOME").unwrap_or(user_home.join(".cache"));
        let hub_home = get_path("HF_HOME").unwrap_or(cache_home.join("huggingface"));
        let token_path = get_path("HF_TOKEN_PATH").unwrap_or(hub_home.join("token"));
        let token = match is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
            true => None,
            false => get_text("HF_TOKEN").or_else(|| std::fs::read_to_string(token_path).ok()),
        };
        let timeout =
            get_text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse::<u32>().ok());
        Self {
            endpoint: get_text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            cache: get_path("HF_HUB_CACHE")
                .or_else(|| get_path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or(hub_home.join("hub")),
            offline: is_set("HF_HUB_OFFLINE"),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            timeout: Duration::from_secs(timeout.unwrap_or(30).into()),
            retry_delay: Duration::from_secs(1),
        }
    }

    /// The bytes of `repository`'s `model.safetensors`, which must have this SHA-256. The
    /// repositories that Passant uses are read at a pinned revision, and others at `main`.
    pub fn fetch_weights(&self, repository: &str, sha256: &str) -> Result<Vec<u8>, ModelError> {
        let to_error = |cause: String| ModelError::Hub { repository: repository.into(), cause };
        let has_checksum = |bytes: &Vec<u8>| hex::encode(Sha256::digest(bytes)) == sha256;
        let revision = PINNED_REVISIONS.iter().find(|pin| pin.0 == repository).map(|pin| pin.1);
        let directory = self.cache.join(format!("models--{}", repository.replace('/', "--")));
        let blob = directory.join("blobs").join(sha256);
        let snapshot =
            revision.map(|revision| directory.join("snapshots").join(revision).join(FILE_NAME));

        // A cache on a file system without symbolic links has the file itself in the snapshot.
        let cached =
            [&blob].into_iter().chain(&snapshot).flat_map(std::fs::read).find(has_checksum);
        let bytes = match cached {
            Some(bytes) => bytes,
            None if self.offline => {
                let cause = format!("HF_HUB_OFFLINE is set, and {} is absent", blob.display());
                return Err(to_error(cause));
            }
            None => {
                let bytes = self.download(repository, revision).map_err(to_error)?;
                if !has_checksum(&bytes) {
                    let host = self.get_host();
                    return Err(to_error(format!(
                        "the file from {host} does not have the SHA-256 {sha256}"
                    )));
                }
                write_blob(&blob, &bytes).map_err(ModelError::io(&blob))?;
                bytes
            }
        };
        if let Some(snapshot) = snapshot {
            // Only other clients need the link, so a read-only cache is no error.
            let _ = create_parent(&snapshot)
                .and_then(|_| symlink(format!("../../blobs/{sha256}"), &snapshot));
        }
        Ok(bytes)
    }

    fn get_host(&self) -> String {
        let uri = self.endpoint.parse::<ureq::http::Uri>().ok();
        uri.and_then(|uri| uri.host().map(Into::into)).unwrap_or("HF_ENDPOINT".into())
    }

    fn download(&self, repository: &str, revision: Option<&str>) -> Result<Vec<u8>, String> {
        let download_revision = |revision: &str| {
            let endpoint = self.endpoint.trim_end_matches('/');
            self.download_with_retries(&format!(
                "{endpoint}/{repository}/resolve/{revision}/{FILE_NAME}"
            ))
        };
        let result = match download_revision(revision.unwrap_or("main")) {
            // Some mirrors serve only `main`. The checksum still identifies the file.
            Err(RequestError::Status { code: 403 | 404, .. }) if revision.is_some() => {
                download_revision("main")
            }
            result => result,
        };
        let host = self.get_host();
        result.map_err(|error| match error {
            RequestError::Status { code: code @ (401 | 403), .. } => {
                format!("{host} answered HTTP {code}: check HF_TOKEN")
            }
            RequestError::Status { code, .. } => format!("{host} answered HTTP {code}"),
            RequestError::Transport(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
                "HF_ENDPOINT is not a valid URL, or HF_TOKEN is not a valid token".into()
            }
            RequestError::Transport(error) => format!("{host}: {error}"),
        })
    }

    fn download_with_retries(&self, url: &str) -> Result<Vec<u8>, RequestError> {
        use ureq::Error::{ConnectionFailed, Io, Protocol, Timeout};
        let (agent, mut bytes) = (self.build_agent(), Vec::new());
        let (mut failure_count, mut longest_length) = (0, 0);
        while let Err(error) = self.request_remainder(&agent, url, &mut bytes) {
            failure_count = if bytes.len() > longest_length { 1 } else { failure_count + 1 };
            longest_length = longest_length.max(bytes.len());
            let retry_after = match error {
                _ if failure_count == MAX_ATTEMPTS => return Err(error),
                RequestError::Status { code: 408 | 429 | 500..=599, retry_after } => retry_after,
                RequestError::Transport(ConnectionFailed | Io(_) | Protocol(_) | Timeout(_)) => {
                    None
                }
                _ => return Err(error),
            };
            let backoff = self.retry_delay * (1 << (failure_count - 1));
            std::thread::sleep(retry_after.unwrap_or(backoff).min(MAX_RETRY_DELAY));
        }
        Ok(bytes)
    }

    /// Appends the rest of the file to `bytes`, which keeps what arrived before an error.
    fn request_remainder(
        &self,
        agent: &ureq::Agent,
        url: &str,
        bytes: &mut Vec<u8>,
    ) -> Result<(), RequestError> {
        let mut request = agent.get(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if !bytes.is_empty() {
            request = request.header("Range", format!("bytes={}-", bytes.len()));
        }
        let mut response = request.call().map_err(RequestError::Transport)?;
        match response.status().as_u16() {
            200 => bytes.clear(),
            206 => {}
            code => {
                let seconds = response
                    .headers()
                    .get("Retry-After")
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                return Err(RequestError::Status {
                    code,
                    retry_after: seconds.map(Duration::from_secs),
                });
            }
        }
        let limit = MAX_BYTES.saturating_sub(bytes.len() as u64);
        let result = response.body_mut().with_config().limit(limit).reader().read_to_end(bytes);
        result.map(drop).map_err(|error| RequestError::Transport(error.into()))
    }

    #[allow(deprecated, reason = "ring builds in seconds, unlike the default provider")]
    fn build_agent(&self) -> ureq::Agent {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(self.timeout))
            .timeout_recv_response(Some(self.timeout))
            .timeout_recv_body(Some(BODY_TIMEOUT));
        config.build().new_agent()
    }
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().expect("a cache path has a parent");
    std::fs::create_dir_all(parent).map(|()| parent)
}

/// Writes atomically, since several runs may start at once. The mode is what the umask allows, so
/// that a cache can be shared between users.
fn write_blob(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    let mut file =
        builder.permissions(Permissions::from_mode(0o666)).tempfile_in(create_parent(path)?)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
