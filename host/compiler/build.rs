//! Builds the guest, if a compiler for WebAssembly is at hand. Without one, everything else still builds.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "wasm32-unknown-unknown";
/// For a machine whose own toolchain lacks the target.
const OTHER_RUSTC: &str = "LAKEWARDEN_WASM_RUSTC";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={OTHER_RUSTC}\ncargo::rustc-check-cfg=cfg(has_guest)");
    let rustc = env::var_os(OTHER_RUSTC).or(env::var_os("RUSTC")).ok_or("RUSTC is not set")?;
    let sysroot = String::from_utf8(Command::new(&rustc).args(["--print", "sysroot"]).output()?.stdout)?;
    let rustlib = Path::new(sysroot.trim()).join("lib/rustlib");
    // `rustup target add` changes this file.
    if rustlib.join("components").exists() {
        println!("cargo::rerun-if-changed={}", rustlib.join("components").display());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let guest = if rustlib.join(TARGET).exists() { build(&rustc, &out)? } else { Vec::new() };
    Ok(std::fs::write(out.join("guest.wasm"), guest)?)
}

fn build(rustc: &OsString, out: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let root = Path::new("../..").canonicalize()?;
    for source in ["Cargo.toml", "Cargo.lock", "policies/src", "policies/cedar", "policies/portable", "plugins/guest"] {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
    // Beside the profiles' folders, so that clippy, tests and benches share one build.
    let target = out.ancestors().nth(4).ok_or("OUT_DIR is not inside a target folder")?.join("wasm");
    let registry = env::var_os("CARGO_HOME").map(PathBuf::from).unwrap_or_default().join("registry/src");
    let sources = registry.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    // The module is handed around, and must not tell of this machine's folders.
    let mut flags: Vec<_> =
        sources.chain([root.clone()]).map(|folder| format!("--remap-path-prefix={}=", folder.display())).collect();
    // Otherwise the linker pads every call's index to five bytes.
    flags.push("-Clink-arg=--compress-relocations".to_owned());
    let profile = if env::var("PROFILE")? == "release" { "guest" } else { "guest-dev" };
    let status = Command::new(env::var_os("CARGO").ok_or("CARGO is not set")?)
        .args([
            "build",
            "--locked",
            "--package",
            "lakewarden-guest",
            "--profile",
            profile,
            "--target",
            TARGET,
            "--target-dir",
        ])
        .arg(&target)
        .current_dir(&root)
        .env("RUSTC", rustc)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the guest did not build".into());
    }
    println!("cargo::rustc-cfg=has_guest");
    Ok(std::fs::read(target.join(TARGET).join(profile).join("lakewarden_guest.wasm"))?)
}
