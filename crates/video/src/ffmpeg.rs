//! The ffmpeg child process.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::VideoError;

/// The environment variables that ffmpeg inherits, by prefix, besides `*_proxy`. Any other could
/// hold a camera's password, and `FFREPORT` would write the URL to a log file.
const INHERITED_VARIABLES: [&str; 7] =
    ["PATH", "HOME", "TMPDIR", "LD_", "DYLD_", "SSL_CERT_", "XDG_RUNTIME_DIR"];
/// A larger executable is statically linked, and starts faster than it can be searched.
const MAX_SEARCHED_EXECUTABLE_BYTES: u64 = 4 << 20;

/// A running ffmpeg. It is killed when dropped.
pub(crate) struct Ffmpeg(pub Child);

impl Ffmpeg {
    /// Starts ffmpeg at `log_level` with the arguments and pipes that `configure` adds.
    pub fn spawn(
        log_level: &str,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self, VideoError> {
        let mut command = build_command();
        command.args(["-nostdin", "-nostats", "-loglevel", &format!("repeat+level+{log_level}")]);
        match configure(command.stderr(Stdio::piped())).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(VideoError::NoFfmpeg),
            child => Ok(Self(child?)),
        }
    }

    /// The lines of standard error. ffmpeg blocks unless they are read.
    pub fn take_log_lines(&mut self) -> impl Iterator<Item = String> + use<> {
        let stderr = self.0.stderr.take().expect("the log is taken once");
        let lines = BufReader::new(stderr).split(b'\n').map_while(Result::ok);
        lines.map(String::from_utf8_lossy_owned)
    }
}

impl Drop for Ffmpeg {
    fn drop(&mut self) {
        // Both fail harmlessly if the process has already exited.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn build_command() -> Command {
    let is_inherited = |name: &str| {
        INHERITED_VARIABLES.iter().any(|prefix| name.starts_with(prefix))
            || name.ends_with("_proxy")
    };
    let variables = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited));
    let mut command = Command::new("ffmpeg");
    command.env_clear().envs(variables).env("AV_LOG_FORCE_NOCOLOR", "1");
    // In its own process group ffmpeg does not receive Ctrl-C, so an output file can be completed.
    command.process_group(0).arg("-hide_banner").stdin(Stdio::null());
    command
}

/// The option that reads a filter graph from a file. ffmpeg 7 added `-/filter`, and ffmpeg 9 has
/// no `-filter_script`.
pub(crate) fn get_filter_file_option() -> &'static str {
    static HAS_FILTER_SCRIPT: LazyLock<bool> = LazyLock::new(|| {
        // Starting a dynamically linked ffmpeg takes over 100 ms, and its executable contains the
        // same option names as its help text.
        let option_names = read_executable().or_else(|| {
            build_command().args(["-h", "long"]).output().ok().map(|output| output.stdout)
        });
        option_names.is_some_and(|bytes| contains_text(&bytes, "filter_script"))
    });
    if *HAS_FILTER_SCRIPT { "-filter_script:v" } else { "-/filter:v" }
}

/// The ffmpeg executable on the `PATH`, unless it is too large or only a wrapper.
fn read_executable() -> Option<Vec<u8>> {
    let path = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join("ffmpeg"))
        .find(|path| path.is_file())
        .filter(|path| path.metadata().is_ok_and(|m| m.len() <= MAX_SEARCHED_EXECUTABLE_BYTES))?;
    std::fs::read(path).ok().filter(|bytes| contains_text(bytes, "enc_time_base"))
}

pub(crate) fn contains_text(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// `path` with the `file:` protocol, so that no name is parsed as an option or another protocol.
pub(crate) fn build_file_url(path: &Path) -> OsString {
    [OsStr::new("file:"), path.as_os_str()].into_iter().collect()
}
