//! Checks for the tools that the set-up needs. The errors say what to install.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

fn command_succeeds(command: &mut Command) -> bool {
    let silenced = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    silenced.status().is_ok_and(|status| status.success())
}

/// Checks for the compiler that builds the bindings to libtorch.
pub fn require_cxx() -> Result<()> {
    let cxx_value = std::env::var("CXX").unwrap_or_default();
    // CXX may carry a wrapper or flags, as in `ccache g++`.
    let mut words = cxx_value.split_whitespace();
    let program = words.next().unwrap_or("c++");
    ensure!(
        command_succeeds(Command::new(program).args(words).args([
            "-std=c++20",
            "-xc++",
            "-E",
            "-"
        ])),
        "libtorch's bindings need a C++20 compiler, and `{program}` is missing or too old. \
         Install one (Debian, Ubuntu: `sudo apt install g++`; Fedora: `sudo dnf install gcc-c++`; \
         macOS: `xcode-select --install`), or name yours in CXX"
    );
    Ok(())
}

/// A command that runs pip.
pub fn build_pip_command() -> Result<Command> {
    let pip = || {
        let mut command = Command::new("python3");
        command.args(["-m", "pip"]);
        command
    };
    ensure!(
        command_succeeds(pip().arg("--version")),
        "libtorch comes from PyTorch's wheel, which needs `python3 -m pip`. Install it (Debian, \
         Ubuntu: `sudo apt install python3-pip`; Fedora: `sudo dnf install python3-pip`), or set \
         LIBTORCH to a libtorch of your own"
    );
    Ok(pip())
}
