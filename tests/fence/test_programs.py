"""Programs that know nothing of guard give the same results plain and fenced. Their output goes to pipes."""

import importlib.util
import sys

import pytest
from fenced import FENCE, require_fence, rust_toolchain

CPYTHON_TESTS = "os posix fileio shutil tempfile glob fcntl popen"
CPYTHON = f"""
{sys.executable} -m test -v {" ".join(f"test_{name}" for name in CPYTHON_TESTS.split())} > log 2>&1 || :
{sys.executable} -m test -v test_subprocess -m ContextManagerTests -m 'test_pass_fds*' -m '*redirect*' >> log 2>&1 || :
{sys.executable} -m test -v test_signal -m PosixTests -m WakeupSignalTests -m RaiseSignalTest >> log 2>&1 || :
grep -E '[.][.][.] (ok|FAIL|ERROR|skipped)|^(FAIL|ERROR):' log
"""
CARGO = """
mkdir src; printf '[package]\nname = "hello"\nversion = "0.1.0"\n' > Cargo.toml
echo 'fn main() { println!("cargo:rustc-env=WORD=built"); }' > build.rs
echo 'fn main() { println!("{}", env!("WORD")); }' > src/main.rs
cargo build -q --offline; target/debug/hello
"""
MAKE = """
for n in 1 2 3 4 5 6; do echo "int f$n(void) { return $n; }" > f$n.c; done
echo 'int f6(void); int main(void) { return f6(); }' > main.c
printf 'main: main.o f1.o f2.o f3.o f4.o f5.o f6.o\nall:\n\t$(MAKE) main\n' > Makefile
make -s -j4 all; make -q main; ./main || echo $?; ls
"""
NODE = """
cat > work.js <<'END'
const { Worker, isMainThread, workerData } = require("worker_threads"), fs = require("fs/promises");
async function work(name) {
  await fs.mkdir(`${name}/deep`, { recursive: true });
  for (let n = 0; n < 50; n++) {
    await fs.writeFile(`${name}/deep/new`, `${name} ${n}`);
    await fs.rename(`${name}/deep/new`, `${name}/${n}`);
  }
  await fs.rm(`${name}/deep`, { recursive: true });
}
if (isMainThread) for (const workerData of "abcd") new Worker(__filename, { workerData }); else work(workerData);
END
node work.js; cat [a-d]/* | cksum; find . | sort | cksum
"""
BASH = """
echo out > /dev/stdout; echo error > /dev/stderr; echo piped | tee >(cat) > /dev/null | cat
exec {fd}> file; echo one >&$fd; echo two >> /dev/fd/$fd; exec {fd}>&-; cat file
exec 3<> gone; rm gone; echo kept > /proc/self/fd/3; cat <&3
mkfifo fifo; cat fifo & echo through > fifo; wait
(set -C; echo x > file) || echo "no clobber"; echo x > absent/file || echo "no folder"; echo x > . || echo folder
ln -s loop loop; echo x > loop || echo loop; diff <(echo a) <(echo a); cat <<< here
exec 1005> high; echo high >&1005; exec 1005>&-; cat high
for n in {1..20}; do echo "# $n" >> "$G/info/exclude" & done; wait; tail -n 20 "$G/info/exclude" | sort
"""
SIGNALS = f"""{sys.executable} -c '
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
print(sum(os.path.exists(".") for _ in range(100_000)))
signal.setitimer(signal.ITIMER_REAL, 0)'
"""
WITHOUT_CPYTHON_TESTS = pytest.mark.skipif(
    not (importlib.util.find_spec("test") and importlib.util.find_spec("test.test_os")), reason="this Python lacks them"
)


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(CPYTHON, id="cpython", marks=WITHOUT_CPYTHON_TESTS),
        pytest.param(CARGO, id="cargo", marks=pytest.mark.needs("cargo", "cc")),
        pytest.param(MAKE, id="make", marks=pytest.mark.needs("make", "cc")),
        pytest.param(NODE, id="node", marks=pytest.mark.needs("node")),
        pytest.param(BASH, id="bash"),
        pytest.param(SIGNALS, id="signals"),
    ],
)
def test_a_program_cannot_tell(lab, script):
    require_fence()
    lab.guard("protect", "--yes")
    results = []
    for wrapper in ((), FENCE):
        lab.sh("rm -rf work; mkdir work", lab.worktree)
        done = lab.run([*wrapper, "bash", "-ec", script], lab.worktree / "work", env=rust_toolchain())
        results.append((done.stdout.splitlines(), done.stderr.splitlines()))
    assert results[0][0] and results[1] == results[0] and lab.incidents() == []
