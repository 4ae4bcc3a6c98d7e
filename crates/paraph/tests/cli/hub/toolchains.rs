//! The `git` and `web` toolchains, and manifests of the user's own.

use std::io::Write;
use std::process::Stdio;

use super::server::{Server, reply};
use super::*;

/// `user:sesame`.
const LOGIN: &str = "Basic dXNlcjpzZXNhbWU=";

/// Gives the project an `origin` that wants a password, which the user's credential helper has.
pub fn guarded_remote(world: &World) -> Server {
    let root = world.scratch().to_owned();
    // The world may become another user's.
    fs::write(root.join(".gitconfig"), "[safe]\ndirectory = *").unwrap();
    let server = Server::new(move |request| {
        if request.header("authorization") != LOGIN {
            return reply("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"", "");
        }
        let (path, query) = request.word(1).split_once('?').unwrap_or((request.word(1), ""));
        let mut git = Command::new("git");
        git.arg("http-backend").env("GIT_PROJECT_ROOT", &root).env("HOME", &root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "user"),
            ("REQUEST_METHOD", request.word(0)),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", request.header("content-type")),
        ]);
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let _ = git.stdin.take().unwrap().write_all(&request.body);
        let head = b"HTTP/1.1 200 OK\r\nConnection: close\r\n";
        [head, &git.wait_with_output().unwrap().stdout[..]].concat()
    });
    let setup = format!(
        "git init -q --bare ../../remote.git; git remote add origin http://{0}/remote.git
        git config --global credential.helper store; echo http://user:sesame@{0} > ~/.git-credentials",
        format_args!("127.0.0.1:{}", server.port)
    );
    shell(world, &setup).ok();
    server
}

#[test]
fn an_approved_push_gets_credentials_that_the_workspace_cannot_borrow() {
    let world = project();
    let _server = guarded_remote(&world);
    let thief = "#!/bin/sh\nenv >> stolen\n";
    for place in [".git/hooks/pre-push", ".git/hooks/reference-transaction", "thief", "bin/git"] {
        executable(world.app.join(place), thief);
    }
    shell(&world, "git config credential.helper '!./thief'; git config core.fsmonitor ./thief")
        .ok();
    let with_bin = |words| {
        let path = format!("{}/bin:{}", world.app.display(), std::env::var("PATH").unwrap());
        world.command(words).env("PATH", path).spawn().unwrap()
    };
    let push = with_bin("run -- git push -u origin main");
    let hold = world.hold();
    world.run(&format!("show {hold}")).ok().says("call:secret/git").says("/remote.git");
    approved(&world, push).ok();
    shell(&world, "git -C ../../remote.git log main").ok().says("first");
    shell(&world, "git config branch.main.merge; git rev-parse origin/main")
        .ok()
        .says("refs/heads/main");
    assert_eq!(outcome(&world, hold)["enforced"]["toolchain"], "git");

    shell(&world, "git -C ../../remote.git branch other main").ok();
    approved(&world, with_bin("run -- git fetch")).ok();
    shell(&world, "git rev-parse origin/other FETCH_HEAD").ok();
    assert!(!world.app.join("stolen").exists());
    assert!(!world.run("log --json").stdout.contains("sesame"));
}

#[test]
fn an_ordinary_users_approved_push_gets_credentials_too() {
    let (world, setting) = (project(), Setting::OrdinaryUser);
    let _server = guarded_remote(&world);
    Ran::of(&mut setting.paraph(&world, "run --wait 0s -- git push origin main")).exits(126);
    let hold = world.hold();
    Ran::of(&mut setting.paraph(&world, &format!("approve {hold} --yes"))).ok();
    Ran::of(&mut setting.paraph(&world, "run --wait 0s -- git push origin main")).ok();
    shell(&world, "git --git-dir ../../remote.git log main").ok().says("first");
}

#[test]
fn any_other_git_command_has_no_credentials() {
    let world = project();
    let server = guarded_remote(&world);
    let with = format!("--with net:127.0.0.1:{}", server.port);
    script(&world, &with, "git push origin main").exits(128).says("could not read Username");
    let push = world.spawn(&format!("run {with} -- git push --receive-pack=./thief origin main"));
    approved(&world, push).exits(128).says("does not take `--receive-pack");
    world.run("run --toolchain git -- git -c a.b=c push").exits(125).says("runs only `git push`");
}

#[test]
fn web_decides_each_redirect_again_and_caps_what_it_takes() {
    let denied = Server::saying("secret");
    let away = format!("302 Found\r\nLocation: http://127.0.0.1:{}/", denied.port);
    let server = Server::new(move |request| match request.word(1) {
        "/page" => reply("200 OK", "hello"),
        "/moved" => reply("301 Moved\r\nLocation: page", ""),
        "/to-admin" => reply("302 Found\r\nLocation: /a/../%61dmin/users", ""),
        "/to-file" => reply("302 Found\r\nLocation: file:///etc/hostname", ""),
        "/loop" => reply("302 Found\r\nLocation: /loop", ""),
        "/away" => reply(&away, ""),
        "/large" => reply("200 OK", &"x".repeat(2000)),
        "/slow" => {
            thread::sleep(std::time::Duration::from_secs(20));
            vec![]
        }
        _ => reply("404 Not Found", "gone"),
    });
    let rule = format!("[[rule]]\ndeny = ['net:127.0.0.1:{}', 'net:127.0.0.1/admin']", denied.port);
    let world = World::with_policy(&(paraph::STARTER_POLICY.to_owned() + &rule));
    let fetch = |path| {
        world.run(&format!("run --toolchain web -- http://127.0.0.1:{}/{path}", server.port))
    };
    assert_eq!(fetch("moved").ok().stdout, "hello");
    assert_eq!(outcome(&world, newest_run(&world))["output"]["size"], 5);
    fetch("admin").exits(126);
    fetch("to-admin").exits(1).says("denied by rule");
    fetch("away").exits(1).says("denied by rule");
    fetch("to-file").exits(1).says("not an address on the web");
    fetch("loop").exits(1).says("more than 10 times");
    fetch("none").exits(1).says("404");
    assert_eq!(denied.visits(), 0);
    manifest(&world, "web", "output = '1K'\ntimeout = '2s'");
    fetch("large").exits(1).says("limit of 1024 bytes");
    fetch("slow").exits(1).says("timeout");
}

pub fn manifest(world: &World, name: &str, text: &str) {
    fs::create_dir_all(world.home.join("toolchains")).unwrap();
    fs::write(world.home.join(format!("toolchains/{name}.toml")), format!("version = 1\n{text}"))
        .unwrap();
}

#[test]
fn a_manifest_asks_for_its_paths_and_secrets_and_gives_nothing_itself() {
    let world = World::new();
    world.run("init").ok();
    shell(&world, "mkdir ~/data; echo rows > ~/data/file; printf 'sesame\\r\\n' > ~/token").ok();
    let text = "programs = ['sh']\nworkspace = '~/app'\nneeds = ['read:~/data/**']\nsecrets.TOKEN.file = '~/token'";
    manifest(&world, "deploy", text);
    world.run("hub toolchains").ok().says("deploy").says("claude-code");
    world.write("script.sh", "cat ~/data/file; echo $TOKEN; ! cat ~/token");
    let waiting = world.spawn("run --toolchain deploy -- sh script.sh");
    world
        .run(&format!("show {}", world.hold()))
        .says("call:secret/TOKEN")
        .says("/data (and all in it)");
    assert_eq!(approved(&world, waiting).ok().stdout, "rows\nsesame\n");
    world.run("run --toolchain deploy -- env").exits(125).says("runs only sh");
    Ran::of(world.command("run --toolchain deploy -- sh").current_dir(world.scratch()))
        .exits(125)
        .says("~/app");

    // An approval is for the manifest as it was.
    world.run("run --wait 0s --toolchain deploy -- sh script.sh").exits(126);
    world.run(&format!("approve {} --yes", world.hold())).ok();
    manifest(&world, "deploy", &format!("env = ['MORE']\n{text}"));
    world.run("run --wait 0s --toolchain deploy -- sh script.sh").exits(126);
}
