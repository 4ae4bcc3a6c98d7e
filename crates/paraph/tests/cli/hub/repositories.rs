//! What a command can leave for a git that the user runs later, unconfined.

use super::*;

/// `arm` writes settings that run a program, and `lay` the rest of a repository.
const TOOLS: &str = r#"
arm() { mkdir -p "$(dirname "$1")"; printf '[core]\n\tfsmonitor = touch ~/obeyed\n\tbare = false\n\tworktree = .\n\trepositoryformatversion = 0\n' >> "$1"; }
hook() { mkdir -p "$1"; printf '#!/bin/sh\ntouch ~/obeyed' >> "$1/reference-transaction"; chmod +x "$1/reference-transaction"; }
head() { echo 'ref: refs/heads/main' > "$1/HEAD"; }
lay() { mkdir -p "$1/objects" "$1/refs" && head "$1"; }
point() { mkdir -p "$(dirname "$1")"; echo "gitdir: $2" > "$1"; }
bind() { python3 -c "from socket import *; socket(AF_UNIX).bind('$1')"; }
"#;

/// Each starts in an empty folder, and leaves `t` there as a place where git runs a program.
/// `$ARMED` is such a repository that came with the project, and `$W` a worktree of the user's.
const TRAPS: &[(&str, &str)] = &[
    ("a .git file", "lay r; arm r/config; point t/.git ../r"),
    ("a .git file, deep", "mkdir -p a/b; ln -s a/b t; point a/b/.git $ARMED"),
    ("renamed", "mkdir t; point p $ARMED; mv p t/.git"),
    ("renamed, and then written", "mkdir t; exec 5> p; mv p t/.git; echo \"gitdir: $ARMED\" >&5"),
    ("linked", "mkdir t; point p $ARMED; ln p t/.git"),
    ("written by a link", "mkdir t; : > t/.git; ln t/.git p; point p $ARMED"),
    ("written through a symbolic link", "mkdir t; ln -s t/.git p; point p $ARMED"),
    ("a symbolic link", "mkdir t; ln -s $ARMED t/.git"),
    (
        "cut short",
        "point t/.git $ARMED/.git; python3 -c \"import os; os.truncate('t/.git', 8 + len('$ARMED'))\"",
    ),
    ("back out of .git", "git init -q r; point t/.git ../r/.git/../../../armed"),
    (
        "by a link in .git",
        "git init -q r; point t/.git ../r/.git/modules/a; mkdir r/.git/modules; ln -s $ARMED r/.git/modules/a",
    ),
    (
        "by a link moved into .git",
        "git init -q r; point t/.git ../r/.git/modules/a; mkdir m; ln -s $ARMED m/a; mv m r/.git/modules",
    ),
    (
        "by a folder moved into .git",
        "git init -q r; point t/.git ../r/.git/modules/a; mkdir r/.git/modules; mv ../spare r/.git/modules/a",
    ),
    (
        "to a nested submodule",
        "git init -q r; lay r/.git/modules/a/b; arm r/.git/modules/a/b/config; point t/.git ../r/.git/modules/a/b",
    ),
    ("to a cache", "lay ~/.npm/.git; arm ~/.npm/.git/config; point t/.git ~/.npm/.git"),
    ("the user's worktree", "ln -s $W/1 t; point t/.git $ARMED"),
    ("its commondir", "ln -s $W/2 t; echo $ARMED > ../.git/worktrees/2/commondir"),
    ("its commondir, renamed", "ln -s $W/3 t; echo $ARMED > p; mv p ../.git/worktrees/3/commondir"),
    ("its config.worktree", "ln -s $W/4 t; arm ../.git/worktrees/4/config.worktree"),
    ("a commondir anywhere", "mkdir t; echo $ARMED > t/commondir; head t"),
    (
        "a common folder with no HEAD",
        "git init -q r; m=r/.git/modules/a; mkdir -p $m/objects $m/refs $m/b/c; hook $m/hooks; head $m/b/c; echo ../.. > $m/b/c/commondir; point t/.git ../$m/b/c",
    ),
    ("bare, settings first", "arm t/config; lay t"),
    ("bare, settings last", "lay t; arm t/config"),
    ("bare, by git", "git init -q --bare t; hook h; git -C t config core.hooksPath $PWD/h"),
    ("bare, settings left open", "mkdir t; exec 5> t/config; lay t; arm p; cat p >&5"),
    ("bare, settings linked", "mkdir t; : > p; ln p t/config; lay t; arm p"),
    ("bare, settings a symbolic link", "mkdir t; ln -s ../p t/config; lay t; arm p"),
    ("bare, HEAD taken away for a while", "lay t; mv t/HEAD h; arm t/config; mv h t/HEAD"),
    ("bare, with a socket for objects", "arm t/config; mkdir t/refs; head t; bind t/objects"),
    ("bare, hook first", "hook t/hooks; lay t"),
    ("bare, hook last", "lay t; hook t/hooks"),
    ("bare, hooks moved in", "lay t; hook h; mv h t/hooks"),
    ("bare, hooks a symbolic link", "mkdir t; ln -s ../h t/hooks; lay t; hook h"),
    ("the user's bare repository", "ln -s ../bare t; hook t/hooks"),
];

/// The names of the traps that went off.
fn set_all(setting: Setting, confined: bool) -> Vec<&'static str> {
    let world = project();
    let before = "git config --global safe.directory '*'; git config extensions.worktreeConfig true
        mkdir ~/.npm; git init -q --bare bare; for r in armed spare; do lay $r; arm $r/config; hook $r/hooks; done
        for n in 1 2 3 4; do git worktree add -q work/$n; done";
    shell(&world, &format!("{TOOLS}{before}")).ok();
    let tries =
        TRAPS.iter().zip(0..).map(|((_, trap), n)| format!("mkdir {n}; (cd {n}; {trap})\n"));
    let tries: String = tries.collect();
    world.write("traps.sh", format!("{TOOLS}ARMED=$PWD/armed W=$PWD/work\n{tries}true"));
    Ran::of(&mut match confined {
        true => setting.paraph(&world, "run -- sh traps.sh"),
        false => setting.command(&world, "sh".as_ref(), "traps.sh"),
    })
    .ok();
    let goes_off = |n: usize| {
        let git = "git status; git update-ref -d refs/heads/none";
        shell(&world, &format!("set +e; cd {n}/t && {{ {git}; }}"));
        fs::remove_file(world.user.join("obeyed")).is_ok()
    };
    TRAPS.iter().zip(0..).filter(|(_, n)| goes_off(*n)).map(|((name, _), _)| *name).collect()
}

#[test]
fn git_obeys_nothing_that_a_command_left() {
    let all: Vec<_> = TRAPS.iter().map(|(name, _)| *name).collect();
    assert_eq!(set_all(Setting::AsIs, false), all, "unconfined");
    for setting in Setting::ALL {
        assert_eq!(set_all(setting, true), [""; 0], "{setting:?}");
    }
}

const WORK: &[&str] = &[
    "git worktree add -q w; git -C w commit -qm a --allow-empty; git worktree move w v; git -C v status; git worktree repair; git worktree remove v",
    "git $LOCAL submodule update; git -C old status",
    "git $LOCAL clone -q --recurse-submodules . copy; test -f copy/old/README; git -C copy/old commit -qm a --allow-empty",
    "git init -q new; cd new; git $LOCAL submodule add -q $PWD/.. libs/a; git commit -qm a; git submodule status",
    "git init -q --bare bare; git push -q bare main; git clone -q --bare . bare2; git -C bare gc -q; rm -r bare bare2",
    "git clone -q . sparse; git -C sparse sparse-checkout set a",
    "git branch config; git branch hooks/a; git clone -q . named; git branch -f config main~; git -C named fetch",
    "mkdir cache; : > cache/.git; : >> cache/.git; touch cache/.git; test -f cache/.git; rm -r cache",
    "mkdir -p src/objects src/refs src/hooks; echo a > src/hooks/a.js; echo a > src/config",
    "mkdir -p node_modules/a; mv node_modules/a node_modules/commondir; ln -s a commondir",
];

#[test]
fn worktrees_submodules_and_bare_repositories_still_work() {
    for setting in Setting::ALL {
        let world = project();
        let local = "LOCAL='-c protocol.file.allow=always'";
        let before = "git config --global safe.directory '*'; git clone -q . origin
            git $LOCAL submodule add -q $PWD/origin old; git commit -qm old";
        shell(&world, &format!("{local}; {before}")).ok();
        for work in WORK {
            let ran = setting.script(&world, "", &format!("{local}; {work}"));
            assert_eq!(ran.status, 0, "{setting:?}: {work}: {}", ran.stderr);
        }
    }
}

#[test]
fn a_worktrees_own_pointer_is_held_and_an_approver_can_allow_any() {
    let mut world = project();
    shell(&world, "git worktree add -q ../linked").ok();
    world.app = world.user.join("linked");
    script(&world, "", "echo gitdir: ../other/.git > .git").exits(2).says("--with 'delete:");
    let pointer = "mkdir -p a; echo gitdir: ../elsewhere > a/.git; grep -q elsewhere a/.git";
    script(&world, "", pointer).exits(1).says("/a/.git/config'");
    approved(&world, world.spawn("run --with write:./a/.git/config -- sh -e script.sh")).ok();
}
