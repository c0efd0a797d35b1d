"""Runs a command as an MPI job on several hosts, which are network namespaces of this machine.

    python tests/hetr/hosts.py 3 python train.py -b hetr

Each host has its own name and address, and a link called `cable` to one switch, over which the
ranks talk by TCP. The switch and the launcher are in a namespace too, which has no way out, and
every process ends with the job. It needs Linux, iproute2, util-linux, and the right to make
namespaces. The variable MPIEXEC may name the launcher of MPICH or of Open MPI.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from launcher import is_open_mpi, mpiexec

NETWORK = "192.0.2"  # which is reserved for examples
SWITCH = f"{NETWORK}.254"
OWN = "--net", "--uts", "--ipc", "--mount"  # the namespaces of each host


def ip(*lines, within=()):
    subprocess.run([*within, "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def new_host(number):
    """The command that runs another on it. A sleeping process keeps its namespaces."""
    # MPI libraries look for the links in /sys, which shows those of whoever mounted it.
    script = f"hostname host{number} && mount -t sysfs sysfs /sys && echo && exec sleep infinity"
    keeper = subprocess.Popen(["unshare", *OWN, "sh", "-c", script], stdout=subprocess.PIPE)
    keeper.stdout.readline()
    enter = ["nsenter", *OWN, f"--wd={Path.cwd()}", "--target", str(keeper.pid)]
    ip(
        f"link add port{number} type veth peer name cable netns {keeper.pid}",
        f"link set port{number} master switch up",
    )
    address = f"address add {NETWORK}.{number}/24 dev cable"
    ip(address, "link set cable up", "link set lo up", within=enter)
    return enter


def remote_shell(folder, hosts):
    """A script that the launcher takes for ssh."""
    cases = [
        f'{address}) exec {shlex.join(enter)} sh -c "$*";;' for address, enter in hosts.items()
    ]
    skip_options = 'while [ "${1#-}" != "$1" ]; do shift; done'
    lines = ["#!/bin/sh", skip_options, "host=$1; shift", "case $host in", *cases, "esac; exit 255"]
    (path := Path(folder) / "remote_shell").write_text("\n".join(lines) + "\n")
    path.chmod(0o700)
    return str(path)


def run_job(count, command):
    ip("link set lo up", "link add switch up type bridge", f"address add {SWITCH}/24 dev switch")
    hosts = {f"{NETWORK}.{k}": new_host(k) for k in range(1, count + 1)}
    while "NO-CARRIER" in subprocess.check_output(["ip", "link"], text=True):
        time.sleep(0.05)
    with tempfile.TemporaryDirectory() as folder:
        shell, names = remote_shell(folder, hosts), ",".join(hosts)
        options = ["-launcher", "ssh", "-launcher-exec", shell]
        options += ["-localhost", SWITCH, "-hosts", names]
        if is_open_mpi():
            options = ["--prtemca", "plm_ssh_agent", shell]
            options += ["--prtemca", "plm_ssh_no_tree_spawn", "1"]
            options += ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--host", names]
            # This launcher waits for a lost host until TCP gives up. Here that is after seconds.
            Path("/proc/sys/net/ipv4/tcp_retries2").write_text("4")
        settings = os.environ | {"FI_PROVIDER": "tcp", "UCX_TLS": "tcp,self"}
        return subprocess.run(
            [*mpiexec(), *options, "-n", str(count), *command], env=settings
        ).returncode


if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[1].isdecimal() or not 0 < int(sys.argv[1]) < 254:
        sys.exit(__doc__)
    if os.environ.pop("AXGRAPH_HOSTS_ENCLOSED", None):
        sys.exit(run_job(int(sys.argv[1]), sys.argv[2:]))
    as_root = ["--map-root-user"] if os.getuid() else []
    enclosed = ["unshare", *as_root, "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    settings = os.environ | {"AXGRAPH_HOSTS_ENCLOSED": "1"}
    os.execvpe("unshare", [*enclosed, sys.executable, *sys.argv], settings)
