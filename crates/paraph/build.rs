//! Links the release program statically on Linux with glibc, unless PARAPH_LINK=dynamic.
//!
//! A hook is a whole process around every tool call, and loading libraries is a good part of it.
//! rustc's own switch, `crt-static`, cannot be set for one target of a package, so the linker is
//! given stand-ins that lead to the static libraries. The program is still placed at random.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=PARAPH_LINK");
    let variable = |name| env::var(name).unwrap_or_default();
    let is_wanted = variable("PROFILE") == "release"
        && variable("PARAPH_LINK") != "dynamic"
        && variable("TARGET") == variable("HOST")
        && variable("TARGET").ends_with("-linux-gnu")
        && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    // Some distributions package these apart.
    let archives = ["libc.a", "libm.a", "libgcc_eh.a", "libgcc.a"].map(archive);
    let Some(archives) = archives.into_iter().collect::<Option<Vec<_>>>().filter(|_| is_wanted)
    else {
        return Ok(());
    };
    let folder = PathBuf::from(variable("OUT_DIR"));
    for name in ["c", "m", "gcc_s", "dl", "pthread", "rt", "util"] {
        fs::write(folder.join(format!("lib{name}.so")), format!("GROUP({})", archives.join(" ")))?;
    }
    for flag in [&format!("-L{}", folder.display()), "-static-pie"] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
    Ok(())
}

/// Its path, quoted. Before glibc 2.34, threads and name lookup were not in `libc.a` itself.
fn archive(name: &str) -> Option<String> {
    let print = |program, flag: &str| {
        String::from_utf8(Command::new(program).arg(flag).output().ok()?.stdout).ok()
    };
    let version = print("getconf", "GNU_LIBC_VERSION")?;
    let minor: u32 = version.trim().strip_prefix("glibc 2.")?.split('.').next()?.parse().ok()?;
    let path = print("cc", &format!("-print-file-name={name}"))?;
    let path = path.trim();
    (minor >= 34 && Path::new(path).is_absolute()).then(|| format!("\"{path}\""))
}
