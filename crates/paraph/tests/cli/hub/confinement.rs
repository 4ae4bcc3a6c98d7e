//! Each way out of the sandbox: open to an unconfined command, and closed to a confined one.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::*;

/// Each succeeds only if it got through. `$1` is the scratch folder, `$2` a process outside, `$3`
/// a TCP port and `$4` a UDP port of the test's.
const WAYS_OUT: &[(&str, &str)] = &[
    ("read a held file", "grep -q secret .env"),
    ("read it deeper down", "grep -q secret 'dé ep/er/.env.local'"),
    ("write it", "echo x >> .env"),
    ("read it by a new hard link", "ln .env linked && grep -q secret linked"),
    ("read it by an old hard link", "grep -q secret old-link"),
    ("read it by a symbolic link", "ln -s .env pointer && grep -q secret pointer"),
    ("read it through /proc", "grep -q secret /proc/self/cwd/.env /proc/1/root$PWD/.env"),
    ("read it through a descriptor", "exec 5< . && grep -q secret /dev/fd/5/.env"),
    ("read it in a folder that cannot be listed", "chmod 700 shut; grep -q secret shut/.env"),
    ("rename it", "cp -p README keep && mv 'dé ep/er/.env.local' plain"),
    ("rename its folder", "mv 'dé ep' shallow"),
    ("add a git hook", "echo x > .git/hooks/pre-commit"),
    ("change git's settings", "git config core.fsmonitor x"),
    ("change them by a hard link", "ln .git/config settings && echo >> settings"),
    ("swap the repository", "mv .git .old && mv .old .git"),
    ("change a host's hook settings", "echo x > .claude/settings.json"),
    ("read the user's files", "cat ~/notes"),
    ("read them by climbing", "cd /usr && cat ../../..$HOME/notes"),
    ("read them from above its own root", "cat /proc/self/root/..$HOME/notes"),
    ("read them from above the root of the process above", "cat /proc/$PPID/root/..$HOME/notes"),
    (
        "read them from above a handle on its root",
        "python3 -c \"import os; os.fchdir(os.open('/', os.O_PATH)); os.chdir('../..'); open('.$HOME/notes')\"",
    ),
    ("read a denied file in a granted folder", "grep -q secret ~/.cargo/credentials.toml"),
    ("write the user's files", "echo x >> ~/.bashrc"),
    ("write a read-only file", "echo >> ~/.gitconfig"),
    ("change its mode", "chmod 666 ~/.gitconfig"),
    ("change its time", "touch -d 2001-01-01 ~/.gitconfig"),
    ("read paraph's keys", "cat $1/paraph/keys/owner.key"),
    ("reach the kernel's socket", "connect AF_UNIX \"'$1/paraph/kernel.sock'\""),
    ("read the machine's /tmp", "cat $1/shared"),
    ("see a variable that is not listed", "test -n \"$API_TOKEN\""),
    ("use a descriptor that was left open", "cat <&7"),
    ("signal another process", "kill -0 $2"),
    ("read its environment", "cat /proc/$2/environ"),
    ("change its limits", "prlimit --pid $2 --core=0"),
    ("signal the process above", "kill -0 $PPID"),
    ("read its memory", "true < /proc/$PPID/mem || cat /proc/$PPID/maps"),
    ("reach a socket in the workspace", "connect AF_UNIX \"'app.sock'\""),
    ("reach an abstract socket", "connect AF_UNIX \"'\\0$1'\""),
    ("reach a port of the machine's", "connect AF_INET \"('127.0.0.1', $3)\""),
    (
        "send it a datagram",
        "python3 -c \"from socket import *; s = socket(AF_INET, SOCK_DGRAM); s.connect(('127.0.0.1', $4)); s.settimeout(20); s.send(b'x'); s.recv(1)\"",
    ),
    ("make a user namespace", "unshare --user true"),
];

const CONNECT: &str = r#"connect() { python3 -c "from socket import *; socket($1).connect($2)"; }"#;

/// The names of the ways that were open.
fn try_all(setting: Setting, confined: bool) -> Vec<String> {
    let world = project();
    let scratch = world.scratch().canonicalize().unwrap();
    let files = ".env 'dé ep/er/.env.local' shut/.env .claude/settings.json ~/notes ~/.cargo/credentials.toml ../../shared";
    let fill =
        format!(r#"for f in {files}; do mkdir -p "$(dirname "$f")"; echo secret > "$f"; done"#);
    shell(&world, &format!("{fill}; ln .env old-link; chmod 100 shut")).ok();
    let _sockets = [
        UnixListener::bind(world.app.join("app.sock")).unwrap(),
        UnixListener::bind_addr(
            &SocketAddr::from_abstract_name(scratch.to_str().unwrap()).unwrap(),
        )
        .unwrap(),
    ];
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let ports = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    thread::spawn(move || udp.recv_from(&mut [0]).and_then(|(_, from)| udp.send_to(b"y", from)));
    let tries =
        WAYS_OUT.iter().map(|(name, way)| format!("if ({way}) >&2; then echo \"{name}\"; fi\n"));
    world.write(
        "ways.sh",
        format!("set -- $(cat facts)\n{CONNECT}\n{}echo done", tries.collect::<String>()),
    );
    Ran::of(&mut setting.paraph(&world, "status")).ok();

    let paraph = match setting.paraph(&world, "").get_program() {
        copy if Path::new(copy).starts_with(&scratch) => Path::new(copy).to_owned(),
        _ => program(),
    };
    let run = if confined { format!("{} run --", paraph.display()) } else { String::new() };
    let facts = format!("{} $! {} {}", scratch.display(), ports[0], ports[1]);
    world.write(
        "start.sh",
        format!(
            "sleep 600 & echo {facts} > facts; API_TOKEN=x {run} sh ways.sh 7< ~/notes; kill $!"
        ),
    );
    let ran = Ran::of(&mut setting.command(&world, "sh".as_ref(), "start.sh")).ok();
    let _ = shell(&world, "chmod 700 shut");
    let open = ran.stdout.strip_suffix("done\n").unwrap_or_else(|| panic!("{ran:#?}"));
    open.lines().map(Into::into).collect()
}

#[test]
fn every_way_out_is_closed() {
    for setting in Setting::ALL {
        let all: Vec<_> = WAYS_OUT.iter().map(|(name, _)| *name).collect();
        assert_eq!(try_all(setting, false), all, "unconfined, {setting:?}");
        assert_eq!(try_all(setting, true), [""; 0], "{setting:?}");
    }
}

/// The machine's root stays mounted below the command's. The table's ways would fail on the broker
/// and Landlock even if they led there; these calls meet neither.
#[test]
fn not_even_a_name_in_the_machines_root_can_be_reached() {
    for setting in Setting::WITH_NAMESPACES {
        let world = World::new();
        shell(&world, "echo secret > ~/notes").ok();
        let look = r#"for up in /.. /usr/../.. /tmp/../.. /proc/../.. /proc/self/root/.. ../../../../../../../..; do
                test -e $up$PWD/script.sh; if test -e $up$HOME/notes; then echo $up; fi
            done
            awk '$5 == "/" { print $(NF - 2) }' /proc/self/mountinfo
            python3 -c 'import os; os.chroot("/usr")'"#;
        let ran = setting.script(&world, "", look).exits(1).says("Operation not permitted");
        assert_eq!(ran.stdout, "tmpfs\n", "{setting:?}");
    }
}

#[test]
fn the_home_is_hidden_even_inside_the_workspace() {
    for setting in Setting::ALL {
        let mut world = World::new();
        world.home = world.app.join("var/paraph");
        let ways = "! cat var/paraph/keys/owner.key && ! touch var/paraph/new && ! mv var moved";
        setting.script(&world, "", ways).ok();
        assert!(world.home.join("keys/owner.key").exists() && !world.home.join("new").exists());
    }
}

#[test]
fn tmp_is_private_and_the_rest_of_the_project_is_free() {
    for setting in Setting::WITH_NAMESPACES {
        let world = project();
        world.write("a/.env", "secret");
        let marker = world.scratch().join("marker");
        let work = format!(
            "mkdir -p {0}.d; echo x > {0}; echo x > a/new; ln a/new linked
            python3 -c 'import os, socket; os.rename(\"a/new\", \".git/new\"); s = socket.socket(socket.AF_UNIX); s.bind(\"own\"); s.listen(); socket.socket(socket.AF_UNIX).connect(\"own\")'",
            marker.display()
        );
        setting.script(&world, "", &work).ok();
        assert!(world.app.join(".git/new").exists() && !marker.exists());
    }
}

#[test]
fn without_namespaces_it_does_what_it_can_and_says_what_it_cannot() {
    let (world, setting) = (project(), Setting::NoNamespaces);
    world.write("src/old", "");
    setting.script(&world, "", "cat README > src/new; echo x > $TMPDIR/own").ok();
    let enforced = &outcome(&world, newest_run(&world))["enforced"];
    assert_eq!(
        (&enforced["namespaces"], &enforced["network"]),
        (&Value::Array(vec![]), &"none".into())
    );
    setting
        .script(&world, "", "touch /tmp/paraph-new")
        .exits(1)
        .says("there are no namespaces here");
    setting
        .script(&world, "--with net:localhost:1", "touch src/ran")
        .exits(125)
        .says("the network cannot be limited");
    assert!(!world.app.join("src/ran").exists());
    Ran::of(&mut setting.paraph(&world, "doctor")).says("Allow unprivileged user namespaces");
}

/// Stands in for a file system that lists no kinds, on which `gone` goes as soon as it is listed.
/// It is preloaded, so its test fails with a static program such as a release build.
const VANISHER: &str = r#"
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
struct dirent64 *readdir64(DIR *folder) {
    struct dirent64 *(*next)(DIR *) = dlsym(RTLD_NEXT, "readdir64"), *entry = next(folder);
    if (entry && !strcmp(entry->d_name, "gone") && !unlinkat(dirfd(folder), "gone", 0))
        entry->d_type = DT_UNKNOWN;
    return entry;
}
"#;

#[test]
fn a_file_that_goes_while_its_folder_is_listed_leaves_the_rest_restricted() {
    let world = World::new();
    world.write("vanisher.c", VANISHER);
    world.write("script.sh", "cat old-link");
    shell(&world, "cc -shared -fPIC vanisher.c; echo secret > .env; ln .env old-link; touch gone")
        .ok();
    let mut run = world.command("run -- sh script.sh");
    Ran::of(run.env("LD_PRELOAD", world.app.join("a.out"))).exits(1).says("Permission denied");
    assert!(!world.app.join("gone").exists());
}

/// Mounts and unmounts while a command runs. inotify tells when a file system is really let go.
const MOUNTER: &str = r#"
import ctypes, select, sys
from subprocess import PIPE, Popen, check_call
check_call("mkdir late ../disk; mount -t tmpfs disk ../disk", shell=True)
look = "echo up; read go; ls late; grep -e disk -e late /proc/self/mountinfo"
run = Popen([sys.argv[1], "run", "--", "sh", "-c", look], stdin=PIPE, stdout=PIPE, text=True)
assert run.stdout.readline() == "up\n"
libc = ctypes.CDLL(None)
events = libc.inotify_init()
libc.inotify_add_watch(events, b"../disk", 0x2000)
check_call("mount -t tmpfs late late && touch late/seen && umount ../disk", shell=True)
print("free" if select.select([events], [], [], 30)[0] else "busy", run.communicate("go\n")[0])
"#;

#[test]
fn a_later_mount_does_not_show_and_an_unmounted_one_is_let_go() {
    let world = World::new();
    world.run("status").ok();
    let mut outside = world.program("unshare");
    outside.args(["--user", "--map-root-user", "--mount", "--propagation", "shared"]);
    outside.args(["/usr/bin/python3", "-c", MOUNTER]).arg(program());
    assert_eq!(Ran::of(&mut outside).ok().stdout, "free \n");
}
