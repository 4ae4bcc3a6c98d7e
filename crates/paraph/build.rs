//! Links the release programs so that they start quickly, on Linux with glibc.
//!
//! A hook is a whole process around every tool call, and most of its time goes to loading libraries
//! and to page faults. `paraph` is still placed at random, as it is the kernel and the hub.
//! `paraph-hook`, which confines nothing, is not. PARAPH_LINK=static links statically and no more,
//! and PARAPH_LINK=dynamic leaves out all of this.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=PARAPH_LINK");
    println!("cargo::rerun-if-changed=hook.ld");
    let is_wanted = variable("PROFILE") == "release"
        && variable("PARAPH_LINK") != "dynamic"
        && variable("TARGET") == variable("HOST")
        && variable("TARGET").ends_with("-linux-gnu");
    if !is_wanted {
        return Ok(());
    }
    let folder = PathBuf::from(variable("OUT_DIR"));
    let mut choices = vec![static_flags(&folder)?];
    if variable("PARAPH_LINK") != "static" {
        // Cargo keeps these flags when the checkout moves, or another one shares its target folder.
        fs::write(folder.join("hook.ld"), fs::read("hook.ld")?)?;
        choices.extend([
            vec!["-T".to_owned(), format!("{}/hook.ld", folder.display())],
            // The table of addresses to adjust at each start shrinks from 600 KiB to 5.
            vec!["-Wl,-z,pack-relative-relocs".to_owned()],
            // Generic code repeats its constants, and each page of them is copied at each start.
            vec!["-Wl,--icf=all,--ignore-data-address-equality".to_owned()],
        ]);
    }
    // Not every linker and glibc can do each of them.
    let mut flags = vec![];
    for choice in choices {
        let more = [flags.clone(), choice].concat();
        if makes_a_program_that_runs(&more, &folder)? {
            flags = more;
        }
    }
    let fixed: Vec<_> = flags.iter().map(|flag| flag.replace("-static-pie", "-static")).collect();
    let fixed = [fixed, vec!["-no-pie".to_owned()]].concat();
    let is_fixed =
        variable("PARAPH_LINK") != "static" && makes_a_program_that_runs(&fixed, &folder)?;
    for (program, flags) in
        [("paraph", &flags), ("paraph-hook", if is_fixed { &fixed } else { &flags })]
    {
        flags.iter().for_each(|flag| println!("cargo::rustc-link-arg-bin={program}={flag}"));
    }
    Ok(())
}

/// rustc's own switch, `crt-static`, cannot be set for one target of a package, so the linker is
/// given stand-ins that lead to the static libraries.
fn static_flags(folder: &Path) -> io::Result<Vec<String>> {
    let is_static_already = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    // Some distributions package these apart.
    let archives = ["libc.a", "libm.a", "libgcc_eh.a", "libgcc.a"].map(archive);
    let archives = archives.into_iter().collect::<Option<Vec<_>>>();
    let Some(archives) = archives.filter(|_| !is_static_already) else { return Ok(vec![]) };
    for name in ["c", "m", "gcc_s", "dl", "pthread", "rt", "util"] {
        fs::write(folder.join(format!("lib{name}.so")), format!("GROUP({})", archives.join(" ")))?;
    }
    Ok(vec![format!("-L{}", folder.display()), "-static-pie".to_owned()])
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

fn makes_a_program_that_runs(flags: &[String], folder: &Path) -> io::Result<bool> {
    let (source, program) = (folder.join("trial.rs"), folder.join("trial"));
    fs::write(&source, "fn main() { std::thread::spawn(|| println!()).join().unwrap() }")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).arg("-o").arg(&program);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(flags.iter().map(|flag| format!("-Clink-arg={flag}")));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|it| it.status.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
