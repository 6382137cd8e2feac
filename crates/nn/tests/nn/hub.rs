//! The hub client against a scripted server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use passant_nn::Hub;

const ABC_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const REPOSITORY: &str = "timm/resnet50.a1_in1k";
const REVISION: &str = "767268603ca0cb0bfe326fa87277f19c419566ef";
const SUCCESS: &str = "200 OK\r\nContent-Length: 3\r\n\r\nabc";

/// Answers each connection with the next response, and records the requests in lower case.
struct MockHub {
    hub: Hub,
    requests: Arc<Mutex<Vec<String>>>,
    cache: tempfile::TempDir,
}

impl MockHub {
    /// An empty response drops the connection. `PORT` stands for the server's port.
    fn start(responses: &[&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let (cache, requests) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let hub = Hub {
            endpoint: format!("http://127.0.0.1:{port}"),
            cache: cache.path().into(),
            offline: false,
            token: None,
            timeout: Duration::from_secs(60),
            retry_delay: Duration::from_millis(1),
        };
        let (responses, log) = (responses.to_vec(), Arc::clone(&requests));
        std::thread::spawn(move || {
            for response in responses {
                let mut stream = listener.accept().unwrap().0;
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                log.lock().unwrap().push(request.join("\n").to_lowercase());
                if let Some((status, rest)) = response.replace("PORT", &port).split_once("\r\n") {
                    let response = format!("HTTP/1.1 {status}\r\nConnection: close\r\n{rest}");
                    stream.write_all(response.as_bytes()).unwrap();
                }
            }
        });
        Self { hub, requests, cache }
    }

    fn fetch_weights(&self) -> Result<Vec<u8>, String> {
        self.hub.fetch_weights(REPOSITORY, ABC_SHA256).map_err(|error| error.to_string())
    }

    fn get_requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

#[test]
fn weights_are_verified_then_cached_in_the_standard_layout() {
    let mut mock = MockHub::start(&["200 OK\r\nContent-Length: 3\r\n\r\nabd", SUCCESS]);
    assert!(mock.fetch_weights().unwrap_err().contains("SHA-256"));
    mock.hub.offline = true;
    assert!(mock.fetch_weights().unwrap_err().contains("HF_HUB_OFFLINE"));
    mock.hub.offline = false;
    assert_eq!(mock.fetch_weights().unwrap(), b"abc");
    let expected = format!("get /{REPOSITORY}/resolve/{REVISION}/model.safetensors ");
    assert!(mock.get_requests()[1].starts_with(&expected));

    let directory = mock.cache.path().join("models--timm--resnet50.a1_in1k");
    let snapshot = directory.join("snapshots").join(REVISION).join("model.safetensors");
    assert_eq!(snapshot.read_link().unwrap(), Path::new("../../blobs").join(ABC_SHA256));
    let ordinary_file = std::fs::File::create(directory.join("ordinary")).unwrap();
    assert_eq!(
        snapshot.metadata().unwrap().permissions(),
        ordinary_file.metadata().unwrap().permissions()
    );
    mock.hub.offline = true;
    assert_eq!(mock.fetch_weights().unwrap(), b"abc");
}

#[test]
fn rate_limits_and_dropped_connections_are_retried_and_resumed() {
    let mock = MockHub::start(&[
        "429 Too Many Requests\r\nRetry-After: 0\r\n\r\n",
        "503 Service Unavailable\r\n\r\n",
        "",
        "200 OK\r\nContent-Length: 3\r\n\r\na",
        // This server ignores the range, and starts again.
        "200 OK\r\nContent-Length: 3\r\n\r\nab",
        "206 Partial Content\r\nContent-Length: 1\r\n\r\nc",
    ]);
    assert_eq!(mock.fetch_weights().unwrap(), b"abc");
    assert!(mock.get_requests()[5].contains("range: bytes=2-"));
}

#[test]
fn retries_are_limited_and_errors_omit_credentials() {
    let mut mock = MockHub::start(&["429 Too Many Requests\r\n\r\n"; 7]);
    mock.hub.endpoint = mock.hub.endpoint.replace("//", "//me:secret@");
    let message = mock.fetch_weights().unwrap_err();
    assert!(message.ends_with("127.0.0.1 answered HTTP 429") && !message.contains("secret"));
    assert_eq!(mock.get_requests().len(), 6);

    let mut mock = MockHub::start(&["401 Unauthorized\r\n\r\n"]);
    mock.hub.token = Some("secret".into());
    assert!(mock.fetch_weights().unwrap_err().contains("check HF_TOKEN"));
    assert!(!format!("{:?}", mock.hub).contains("secret"));
}

#[test]
fn a_mirror_without_the_pinned_revision_is_read_at_main() {
    let mock = MockHub::start(&["404 Not Found\r\n\r\n", SUCCESS]);
    assert_eq!(mock.fetch_weights().unwrap(), b"abc");
    assert!(mock.get_requests()[1].contains("/resolve/main/"));
}

#[test]
fn the_token_is_not_forwarded_to_another_host() {
    let redirect = "302 Found\r\nLocation: http://localhost:PORT/cdn\r\nContent-Length: 0\r\n\r\n";
    let mut mock = MockHub::start(&[redirect, SUCCESS]);
    mock.hub.token = Some("secret".into());
    assert_eq!(mock.fetch_weights().unwrap(), b"abc");
    let requests = mock.get_requests();
    assert!(
        requests[0].contains("authorization: bearer secret") && !requests[1].contains("secret")
    );
}

#[test]
fn variables_expand_the_home_directory_and_select_the_token() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("hf")).unwrap();
    std::fs::write(home.path().join("hf/token"), "stored\n").unwrap();
    let configure = |extra: &[(&str, &str)]| {
        let variables =
            [&[("HOME", home.path().to_str().unwrap()), ("HF_HOME", "~/hf")], extra].concat();
        Hub::from_variables(|name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into())
        })
    };
    assert_eq!(configure(&[]).cache, home.path().join("hf/hub"));
    assert_eq!(configure(&[("HF_HUB_CACHE", "~/other")]).cache, home.path().join("other"));
    assert_eq!(configure(&[]).token.as_deref(), Some("stored"));
    assert_eq!(configure(&[("HF_TOKEN", "given")]).token.as_deref(), Some("given"));
    assert_eq!(configure(&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).token, None);
}
