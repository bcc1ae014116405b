//! Finds libgla through pkg-config.

use std::{env, process::Command};

fn main() {
    for name in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"] {
        println!("cargo:rerun-if-env-changed={name}");
    }
    let found = Command::new(env::var_os("PKG_CONFIG").unwrap_or("pkg-config".into()))
        .args(["--variable=libdir", "gla"])
        .output()
        .expect("pkg-config is needed to find libgla");
    assert!(
        found.status.success(),
        "libgla was not found; add the folder of its gla.pc to PKG_CONFIG_PATH"
    );
    // pkg-config escapes spaces for a shell.
    let folder = String::from_utf8_lossy(&found.stdout).replace("\\ ", " ");
    println!("cargo:rustc-link-search=native={}", folder.trim_end());
    println!("cargo:rustc-link-lib=gla");
}
