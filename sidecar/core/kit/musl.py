"""Name the files of musl, the C library, that our static programs use.

Zig would compile all 1,300 of its files, which takes longer than the rest of an installation together. If the linker
reports an undefined symbol, add the file that defines it, which nearly always has the symbol's name.
"""

from pathlib import Path

FILES_BY_FOLDER = {
    "dirent": "closedir dirfd fdopendir opendir readdir",
    "env": "__environ __init_tls __libc_start_main getenv",
    "errno": "__errno_location strerror",
    "exit": "_Exit abort_lock exit",
    "fcntl": "fcntl open openat",
    "internal": "defsysinfo intscan libc procfdname shgetc syscall_ret",
    "legacy": "err",
    "linux": "sendfile",
    "locale": "__lctrans",
    "malloc": "calloc free lite_malloc replaced",
    "malloc/mallocng": "free malloc",
    "math": "__fpclassifyl __signbitl frexpl",
    "misc": "nftw",
    "mman": "mmap mprotect munmap",
    "multibyte": "wcrtomb wctomb",
    "network": "connect htonl socket",
    "signal": "block restore sigaction sigfillset signal sigprocmask",
    "stat": "fchmod fstat fstatat lstat mkdir stat",
    "stdio": (
        "__fdopen __fmodeflags __lockfile __overflow __stdio_close __stdio_exit __stdio_read __stdio_seek "
        "__stdio_write __toread __towrite __uflow fclose fflush fgetc fileno fopen fprintf fputc fputs fwrite ofl "
        "ofl_add perror putc remove rename snprintf stderr vfprintf vsnprintf"
    ),
    "stdlib": "strtol",
    "string": (
        "memchr memcmp memmem memset stpcpy stpncpy strchr strchrnul strcmp strcpy strcspn strlen strncmp strncpy "
        "strnlen strsep"
    ),
    "thread": "__lock __set_thread_area __syscall_cp clone default_attr pthread_setcancelstate pthread_sigmask",
    "unistd": (
        "_exit access chdir close faccessat fchown fsync getegid geteuid getgid getuid lchown lseek pause pipe pipe2 "
        "read renameat write"
    ),
}
# These are the options of musl's own build.
LANGUAGE = ("-std=c99", "-ffreestanding", "-fexcess-precision=standard", "-frounding-math", "-fno-strict-aliasing")
OPTIONS = (*LANGUAGE, "-D_XOPEN_SOURCE=700", "-Wa,--noexecstack", "-Qunused-arguments", "-w")


def sources(libc: Path, arch: str) -> list[Path]:
    """`libc` is Zig's folder of C libraries. A processor's own version of a file replaces the general one."""
    found = []
    for folder_name, names in FILES_BY_FOLDER.items():
        folder = libc / "musl/src" / folder_name
        for name in names.split():
            found.append(next(folder.glob(f"{arch}/{name}.[csS]"), folder / f"{name}.c"))
    return found


def start_file(libc: Path) -> Path:
    return libc / "musl/crt/crt1.c"


def public_headers(libc: Path, arch: str) -> list[Path]:
    return [libc / f"include/{arch}-linux-musl", libc / "include/generic-musl"]


def own_headers(libc: Path, arch: str) -> list[Path]:
    private = (f"arch/{arch}", "arch/generic", "src/include", "src/internal", "include")
    return [*(libc / "musl" / folder for folder in private), *public_headers(libc, arch)]
