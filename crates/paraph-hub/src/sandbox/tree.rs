//! All that runs below init. Orphans become init's children, so nothing can leave.

use std::collections::BTreeMap;
use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

pub(super) fn signal_all(signal: Signal) {
    if getpid().is_init() {
        // SAFETY: the call takes no pointers. From process 1 it reaches just this namespace.
        unsafe { libc::kill(-1, signal.as_raw()) };
    } else {
        for process in descendants() {
            let _ = kill_process(process, signal);
        }
    }
}

/// Returns once none is left.
pub(super) fn kill_all() {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => {
                signal_all(Signal::KILL);
                let _ = wait(WaitOptions::empty());
            }
            Err(_) => return,
        }
    }
}

/// Whether they hold more than `limit` bytes that no file on a disk backs.
pub(super) fn uses_more_than(limit: u64) -> bool {
    let processes = descendants();
    let usage = |process: &Pid, file: &str, fields: [&str; 3]| {
        let text = fs::read(format!("/proc/{process}/{file}")).ok()?;
        let kibibytes = |line: &str| {
            let (field, value) = line.split_once(':')?;
            value.split_whitespace().next().filter(|_| fields.contains(&field))?.parse::<u64>().ok()
        };
        Some(String::from_utf8_lossy(&text).lines().filter_map(kibibytes).sum::<u64>() * 1024)
    };
    // This is quick, but counts a page once for each process that shares it.
    let at_most = |process| usage(process, "status", ["RssAnon", "RssShmem", "VmSwap"]);
    let share = |process| {
        usage(process, "smaps_rollup", ["Pss_Anon", "Pss_Shmem", "SwapPss"]).or(at_most(process))
    };
    processes.iter().filter_map(at_most).sum::<u64>() > limit
        && processes.iter().filter_map(share).sum::<u64>() > limit
}

fn descendants() -> Vec<Pid> {
    let mut children: BTreeMap<i32, Vec<Pid>> = BTreeMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let process = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        if let Some((process, parent)) = process.and_then(|found| Some((found, parent_of(found)?)))
        {
            children.entry(parent).or_default().push(process);
        }
    }
    let (mut found, mut to_do) = (vec![], vec![getpid()]);
    while let Some(parent) = to_do.pop() {
        let below = children.remove(&parent.as_raw_pid()).unwrap_or_default();
        found.extend(&below);
        to_do.extend(below);
    }
    found
}

fn parent_of(process: Pid) -> Option<i32> {
    let line = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name, in brackets, can hold anything.
    String::from_utf8_lossy(&line).rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()
}
