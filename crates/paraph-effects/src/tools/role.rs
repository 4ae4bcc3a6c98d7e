//! The roles that the table can give to an argument.

macro_rules! roles {
    ($($(#[$doc:meta])* $role:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Role {
            $($(#[$doc])* $role,)+
        }

        impl Role {
            pub(super) fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$role),)+
                    _ => None,
                }
            }
        }
    };
}

roles! {
    /// An operand that a flag has done away with.
    None = "none",
    /// Only data.
    Text = "text",
    /// `Text` under another name, so that a flag can recast one and not the other.
    Pattern = "pattern",
    /// `Text` that is neither a flag nor a subcommand, so that rules need not fear it if unknown.
    Value = "value",
    /// A flag's two values, both `Text`.
    Pair = "pair",
    /// A flag's value that is joined to it, or else empty, as in `sed -i ''`.
    Suffix = "suffix",
    /// It makes the command do what cannot be told from its words.
    Opaque = "opaque",
    /// A URL if it looks like one, and a read if it names a file that exists.
    Maybe = "maybe",

    Read = "read",
    /// `Read` under another name.
    Archive = "archive",
    ReadAll = "read-all",
    /// A read if it is a folder. Of a file, only the name and size are seen.
    List = "list",
    /// A file or a folder that is searched through, with or without its hidden files.
    Scan = "scan",
    ScanVisible = "scan-visible",
    /// What a search looks for, where a flag gives it.
    Needle = "needle",
    /// The names that a search is limited to.
    Only = "only",
    /// The names that a search takes in, even if they are hidden.
    Glob = "glob",
    /// A name that is left out of each folder.
    Exclude = "exclude",
    /// `Exclude`, or a path as the operands spell it.
    Omit = "omit",
    /// A glob over whole paths that are left out. It takes each word up to the next flag.
    Skip = "skip",
    /// Data, or `@file` to send a file.
    Upload = "upload",
    /// `path:inside`, which shares all of a path with a container.
    Mount = "mount",
    Write = "write",
    /// `Write` under another name.
    NewArchive = "new-archive",
    WriteAll = "write-all",
    /// A read and a write.
    Edit = "edit",
    /// A write if it names a file that exists.
    Overwrite = "overwrite",
    /// `Write`, unless it is the mode of `chmod`.
    Mode = "mode",
    ModeAll = "mode-all",
    Remove = "remove",
    NewFolder = "new-folder",
    /// The folder that a project is set up in. With none, it is the current one.
    Site = "site",
    EmptyFolder = "empty-folder",
    /// Where the other paths start.
    Folder = "folder",

    /// A source that is copied, moved, hard-linked or pointed to by a new link.
    Copy = "copy",
    Move = "move",
    Alias = "alias",
    Link = "link",
    /// Where the sources go: into it if it is a folder, and otherwise onto it.
    Into = "into",
    FolderInto = "folder-into",
    Onto = "onto",
    /// `Into`, and all else in the folder is removed.
    Mirror = "mirror",

    /// Takes no operand and does nothing, until a flag recasts it.
    Idle = "idle",
    /// Takes no operand: files are unpacked in the current folder.
    Here = "here",
    /// Takes no operand: each URL is saved under its own name.
    Download = "download",
    /// Takes no operand: a patch is read from standard input, unless a file is named.
    StdinPatch = "stdin-patch",
    /// A file that holds a patch.
    Patch = "patch",
    /// A patch itself, or else standard input.
    PatchText = "patch-text",
    /// How many folders the paths in a patch lose.
    Strip = "strip",

    Url = "url",
    /// An HTTP method, or else the URL.
    Method = "method",
    /// `[user@]host`.
    Host = "host",
    /// The port of the `Host`.
    Port = "port",
    /// A URL, `user@host:path`, or the name of a remote.
    Repository = "repository",
    /// `Maybe`, or `commit:path`.
    Revision = "revision",
    /// A git setting, which may make git run something else.
    Setting = "setting",

    /// It picks the line of the table that the rest is read by.
    Subcommand = "subcommand",
    /// The rest is a command, perhaps after `NAME=value` words.
    Command = "command",
    /// The rest is a command whose program is named as a package, perhaps with a version.
    Package = "package",
    /// The rest is an image, and the words for its container.
    Image = "image",
    /// The rest is a Python module that runs as a command.
    Module = "module",
    /// The rest is a command that gets more words from standard input.
    Each = "each",
    /// What `Each` replaces by those words.
    Mark = "mark",
    /// The rest is the arguments of `find`.
    Search = "search",
    /// A script for a shell.
    Shell = "shell",
    /// What follows `cargo` in a script for a shell.
    Cargo = "cargo",
    /// The rest, joined, is a script for a shell.
    ShellWords = "shell-words",
    /// The rest is a script for a shell, and its arguments.
    ShellArgs = "shell-args",
    /// The rest is a file that a shell runs, and its arguments. With none, it reads standard input.
    ShellScript = "shell-script",
    /// The rest is the arguments of a script on standard input.
    ShellStdin = "shell-stdin",
    /// A file that an interpreter runs. With none, it reads standard input.
    Script = "script",
    /// A program in another language, which is not read.
    Code = "code",
    Awk = "awk",
    Sed = "sed",
}

impl Role {
    /// Whether it takes all the words that follow, flags too.
    pub(super) fn takes_rest(self) -> bool {
        use Role::*;
        matches!(self, Subcommand | Command | Package | Module | Each | Search | Script)
            || matches!(self, ShellWords | ShellArgs | ShellScript | ShellStdin | Image)
    }

    /// Whether a flag that the table does not know could undo it.
    pub(super) fn needs_every_flag(self) -> bool {
        self == Self::Image || self.excludes()
    }

    pub(super) fn excludes(self) -> bool {
        matches!(self, Self::Exclude | Self::Omit | Self::Skip)
    }

    pub(super) fn takes_operand(self) -> bool {
        !matches!(self, Self::None | Self::Idle | Self::Here | Self::Download | Self::StdinPatch)
    }
}
