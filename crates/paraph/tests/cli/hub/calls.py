"""Makes calls on files, odd ones too, and prints what came of each."""

import ctypes
import errno
import fcntl
import os
import signal
import socket
import stat
import subprocess
import threading
from os import O_APPEND, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY

# Unconfined, it may inherit some, and the numbers of new ones are compared.
os.closerange(3, 1024)

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def opened(path, flags, **more):
    file = os.open(path, flags, 0o666, **more)
    found, kept = os.fstat(file), fcntl.fcntl(file, fcntl.F_GETFL)
    os.close(file)
    return file, oct(found.st_mode), kept & (os.O_ACCMODE | O_APPEND | os.O_NONBLOCK)


def shell(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout


def in_thread():
    said = []
    own = threading.Thread(target=lambda: said.append(os.readlink("/proc/thread-self") in both()))
    own.start()
    own.join()
    return said


def both():
    with open("/proc/self/stat") as process, open("/proc/thread-self/stat") as thread:
        return [f"{process.read().split()[0]}/task/{thread.read().split()[0]}"]


def unnamed():
    file = os.open("d", os.O_TMPFILE | O_RDWR, 0o666)
    os.write(file, b"kept")
    checked(libc.linkat(-100, f"/proc/self/fd/{file}".encode(), -100, b"named", 0x400))


def gone():
    file = os.open("gone", O_CREAT | O_RDWR)
    os.unlink("gone")
    os.fchmod(file, 0o600)
    return opened(f"/dev/fd/{file}", O_RDWR)


def bound(address):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(address)
        server.listen()
        client.connect(server.getsockname())
        return server.getsockname() == address


def interrupted():
    signal.signal(signal.SIGALRM, lambda *_: checked(libc.close(-1)))
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    os.open("pipe", O_RDONLY)


os.umask(0o027)
os.mkdir("calls")
os.chdir("calls")
os.mkdir("d")
D = os.open("d", O_RDONLY)
for name, target in [("to-d", "d"), ("to-f", "d/../f"), ("far", "near"), ("near", "d/end")]:
    os.symlink(target, name)
os.symlink("loop", "loop")
PATHS = ["f", "f/", "d", "d/", "to-d/", "to-d/../f", "to-f", "far", "loop", "no/f", "", "n" * 300]
FLAGS = [O_RDONLY, O_WRONLY | O_CREAT | O_EXCL, O_RDWR | O_CREAT | O_APPEND, O_WRONLY | O_TRUNC]
CALLS = [
    *[
        f"opened({path!r}, {it | more})"
        for path in PATHS
        for it in FLAGS
        for more in [O_NOFOLLOW, 0]
    ],
    *[f"os.{call}({path!r})" for path in [".", "f/", "to-d/"] for call in ["mkdir", "rmdir"]],
    *[f"os.unlink({path!r})" for path in ["d", "f/", "to-d/", "none", "loop"]],
    "os.mkdir('e//', 0o777), os.mkdir('sub', dir_fd=D), os.mkdir('/usr')",
    "os.mkdir('/')",
    "opened('é \\udcff', O_CREAT, dir_fd=D), opened('x', O_RDONLY, dir_fd=99)",
    "opened('./' * 1500 + 'f', O_RDONLY), opened('./' * 2500 + 'f', O_RDONLY)",
    "checked(libc.open(8, 0))",
    "fcntl.fcntl(libc.open(b'f', 0), fcntl.F_GETFD), os.get_inheritable(os.open('f', 0))",
    "os.link('f', 'hard'), os.link('to-f', 'soft', follow_symlinks=False), os.link('d', 'dd')",
    "os.rename('hard', 'd/moved'), os.rename('e', 'd/e'), os.rename('d', 'd/e/in')",
    "os.rename('none', 'f')",
    "checked(libc.renameat2(-100, b'f', -100, b'far', 1))",
    "checked(libc.renameat2(-100, b'd/e', -100, b'soft', 2))",
    "os.mkdir('node_modules'), os.mknod('node_modules/n'), os.rename('node_modules/n', 'n')",
    "os.truncate('to-f', 5), os.chmod('to-f', 0o751), os.chown('f', -1, os.getgid())",
    "os.utime('f', (1, 2)), os.utime('far', (3, 4), follow_symlinks=False), os.utime(D)",
    "os.stat('f').st_mtime, os.lstat('far').st_mtime, os.truncate('d', 0)",
    "unnamed(), gone(), in_thread(), opened(f'/proc/self/fd/{os.memfd_create(\"m\")}', O_RDWR)",
    "opened(f'/proc/self/fd/{D}/moved', O_RDONLY), opened('/proc/self/cwd/f', O_RDONLY)",
    "opened('/proc/mounts', O_RDONLY), opened('/dev/null', O_RDWR | O_CREAT | O_TRUNC)",
    "os.mkfifo('pipe'), opened('pipe', O_WRONLY | os.O_NONBLOCK)",
    "shell('echo a > pipe & sleep 0.1; cat pipe'), shell('cat pipe & sleep 0.1; echo b > pipe')",
    "shell(': > pipe & cat pipe'), shell('exec 3< <(exec > pipe; sleep 0.2); exec 4< pipe')",
    "interrupted()",
    "bound('socket'), bound('d/../d/socket'), bound(os.getcwd() + '/to-d/other'), bound('\\0own')",
    *[f"bound({path!r})" for path in ["socket", "far", "no/socket", "f/socket"]],
    "shell('cat <(echo a); echo b | cat /dev/stdin; echo c > /dev/stdout; cat <<< d')",
    "shell('for n in {1..30}; do cp /bin/true t$n && ./t$n && rm t$n || echo busy; done')",
    "checked(libc.prctl(4, 0, 0, 0, 0)), opened('f', O_RDONLY)",
]
for call in CALLS:
    try:
        result = eval(call)
    except OSError as error:
        result = errno.errorcode[error.errno]
    print(ascii(call[:100]), ascii(result))
for folder, folders, files in sorted(os.walk(".")):
    for name in sorted(folders + files):
        found = os.lstat(f"{folder}/{name}")
        size = stat.S_ISREG(found.st_mode) and found.st_size
        print(ascii(f"{folder}/{name}"), oct(found.st_mode), found.st_nlink, size)
