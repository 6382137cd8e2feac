use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::catalogue::Download;
use super::*;

const FILES: [(&str, &[u8]); 3] =
    [("set/labels.txt", b"abc"), ("set/a.jpg", &[7; 900]), ("set/b.png", &[9; 900])];
const ABC_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn build_zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(contents).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn build_tar_gz(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, *contents).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn build_response(status_line: &str, length: usize, body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 {status_line}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
            .as_bytes(),
        body,
    ]
    .concat()
}

/// A local server that gives each of `responses` once. Returns its address and the requests.
fn start_server(responses: Vec<Vec<u8>>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, requests)) =
        (format!("http://{}/set", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        for response in responses {
            let mut stream = listener.accept().unwrap().0;
            let lines = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty());
            let _ = sender.send(lines.collect::<Vec<_>>().join("\n").to_lowercase());
            stream.write_all(&response).unwrap();
        }
    });
    (url, requests)
}

fn build_entry(url: Option<String>) -> Entry {
    let downloads = url.map(|url| Download { name: "set.zip", url }).into_iter().collect();
    Entry {
        name: "set",
        downloads,
        files: &[("labels.txt", ABC_SHA256)],
        min_image_count: 2,
        ..Entry::default()
    }
}

fn install_in(root: &Path, entry: &Entry, from: &[PathBuf]) -> Result<PathBuf, String> {
    let arguments = Arguments {
        name: "set".into(),
        from: from.into(),
        root: root.join("data"),
        unchecked: false,
    };
    let result = install(entry, &arguments).map_err(|error| format!("{error:#}"));
    assert_eq!(result.is_ok(), root.join("data/set").exists());
    result
}

/// Installs from an archive, and returns the installed labels.
fn install_archive(archive: &[u8]) -> Result<Vec<u8>, String> {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("mine.zip"), archive).unwrap();
    let result = install_in(root.path(), &build_entry(None), &[root.path().join("mine.zip")]);
    assert!(find_file(root.path(), "escaped").is_none());
    result.map(|install_directory| {
        fs::read(find_file(&install_directory, "labels.txt").unwrap()).unwrap()
    })
}

#[test]
fn a_broken_download_resumes_where_it_stopped() {
    let archive = build_zip(&FILES);
    let (total, root) = (archive.len(), tempfile::tempdir().unwrap());
    let partial_head =
        format!("206 Partial Content\r\nContent-Range: bytes 100-{}/{total}", total - 1);
    let (url, requests) = start_server(vec![
        build_response("200 OK\r\nETag: \"v1\"", total, &archive[..100]),
        build_response("503 Unavailable", 0, b""),
        build_response(&partial_head, total - 100, &archive[100..]),
    ]);
    let entry = build_entry(Some(url));
    assert!(install_in(root.path(), &entry, &[]).unwrap_err().contains("503"));
    let install_directory = install_in(root.path(), &entry, &[]).unwrap();
    assert_eq!(fs::read(install_directory.join("set/a.jpg")).unwrap(), FILES[1].1);
    let last = requests.try_iter().last().unwrap();
    assert!(last.contains("range: bytes=100-") && last.contains("if-range: \"v1\""), "{last}");
    // The server has exited, so this shows that nothing is fetched twice.
    assert_eq!(install_in(root.path(), &entry, &[]), Ok(install_directory));
}

#[test]
fn a_server_that_cannot_resume_starts_the_file_again() {
    let archive = build_zip(&FILES);
    let build_ok_response = |body| build_response("200 OK", archive.len(), body);
    let (url, _) =
        start_server(vec![build_ok_response(&archive[..100]), build_ok_response(&archive)]);
    assert!(install_in(tempfile::tempdir().unwrap().path(), &build_entry(Some(url)), &[]).is_ok());
}

#[test]
fn a_login_or_quota_page_is_recognised() {
    let page = b"\n<!DOCTYPE html><title>Quota exceeded</title>";
    for status_line in ["200 OK", "200 OK\r\nContent-Type: text/html", "403 Forbidden"] {
        let (url, _) = start_server(vec![build_response(status_line, page.len(), page)]);
        let error = install_in(tempfile::tempdir().unwrap().path(), &build_entry(Some(url)), &[])
            .unwrap_err();
        assert!(error.contains("quota") && error.contains("--from"), "{error}");
    }
    assert!(install_archive(page).unwrap_err().contains("login or quota page"));
}

#[test]
fn a_gated_set_reports_where_to_apply_and_accepts_a_directory() {
    let root = tempfile::tempdir().unwrap();
    let gated = Entry { manual_instructions: Some("apply by email"), ..build_entry(None) };
    assert!(install_in(root.path(), &gated, &[]).unwrap_err().contains("apply by email"));
    let local_directory = root.path().join("mine");
    fs::create_dir(&local_directory).unwrap();
    fs::write(local_directory.join("labels.txt"), b"abc").unwrap();
    fs::write(local_directory.join("images.tar.gz"), build_tar_gz(&FILES[1..])).unwrap();
    assert!(
        install_in(root.path(), &gated, std::slice::from_ref(&local_directory))
            .unwrap()
            .join("set/b.png")
            .exists()
    );
    assert!(local_directory.join("labels.txt").exists());
}

#[test]
fn wrong_counts_and_hashes_are_refused() {
    assert!(
        install_archive(&build_zip(&FILES[..2]))
            .unwrap_err()
            .contains("there are 1 images, but set has 2")
    );
    let changed = [("labels.txt", b"abd".as_slice()), FILES[1], FILES[2]];
    assert!(install_archive(&build_zip(&changed)).unwrap_err().contains("SHA-256"));
}

#[test]
fn archives_can_neither_escape_nor_fill_the_disk() {
    let zeros = vec![0; 17 << 20];
    for pack in [build_zip, build_tar_gz] {
        assert_eq!(install_archive(&pack(&FILES)).unwrap(), b"abc");
        assert!(
            install_archive(&pack(&[("../../escaped", b"x")])).unwrap_err().contains("outside")
        );
        assert!(install_archive(&pack(&[("zeros", &zeros)])).unwrap_err().contains("50 times"));
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn a_corrupt_archive_gives_an_error_or_the_expected_files(
        is_zip: bool, index: prop::sample::Index, byte: u8, is_truncated: bool,
    ) {
        let mut archive = if is_zip { build_zip(&FILES) } else { build_tar_gz(&FILES) };
        let index = index.index(archive.len());
        archive[index] = byte;
        archive.truncate(if is_truncated { index } else { archive.len() });
        if let Ok(labels) = install_archive(&archive) {
            prop_assert!(!is_truncated);
            prop_assert_eq!(labels, b"abc");
        }
    }
}
