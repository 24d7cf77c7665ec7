"""The MPI libraries that are compared, and how a job is run on each."""
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("MPI_PEERS", Path.home() / ".cache/mpi-peers"))
PARTITA = Path(os.environ.get("PARTITA", "target/release/partita")).resolve()
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
OWN_NETWORK = ["--map-root-user", "--net", "--ipc", "sh", "-c",
               'ip link set lo up && mount -t tmpfs shm /dev/shm && "$@"; exit $?', "sh"]


@dataclass
class Library:
    name: str
    compiler: list[str]
    launcher: list[str]
    env: dict[str, str] = field(default_factory=dict)

    def build(self, source: Path, folder: str) -> str | None:
        program = f"{folder}/{source.stem}.{self.name.split('-')[0]}"
        command = [*self.compiler, "-O2", "-pthread", str(source), "-o", program, "-lm"]
        built = os.path.exists(program) or subprocess.run(command, env=os.environ | self.env).returncode == 0
        return program if built else None

    def output(self, command: list[str], folder: str | None = None, **env: str) -> str:
        """What a job of two ranks prints."""
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            subprocess.run(["timeout", "-s", "KILL", "60", *OWN_PROCESSES, *OWN_NETWORK, *self.launcher, "-n", "2", *command],
                           env=os.environ | self.env | env, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            output.seek(0)
            return output.read().replace("\0", "")

    def run(self, command: list[str], **env: str) -> dict[str, list[float]]:
        """The rows that two ranks print, with their figures."""
        found = re.findall(r"^(\w+)((?:\t[\d.]+)+)$", self.output(command, None, **env), re.M)
        return {row: [float(figure) for figure in figures.split()] for row, figures in found}


def partita(path: str) -> list[Library]:
    launcher = [str(PARTITA), "run", "--transport", path]
    return [Library("partita", [str(PARTITA), "cc"], launcher)] if PARTITA.exists() else []


def installed(package: str, *others: str) -> Path:
    if not (PEERS / package).exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", PEERS / package, "-c", "conda-forge", package, *others], check=True)
    return PEERS / package


def peers(path: str) -> list[Library]:
    """Each peer on both its network stacks, and MPICH with its progress thread."""
    mpich, ompi, tcp = installed("mpich"), installed("openmpi"), path == "tcp"
    pin = ["-bind-to", "core"]

    def an_mpich(name: str, binding: list[str], **env: str) -> Library:
        env |= {"MPICH_CC": "gcc", "LD_LIBRARY_PATH": f"{mpich}/lib"}
        env |= {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "UCX_TLS": "tcp,self"} if tcp else {}
        return Library(name, [f"{mpich}/bin/mpicc"], [f"{mpich}/bin/mpiexec", "-launcher", "fork", *binding], env)

    def an_ompi(name: str, **mca: str) -> Library:
        mca |= {"btl": "self,tcp", "btl_tcp_if_include": "lo", "coll": "^sm"} if tcp else {}
        env = {f"OMPI_MCA_{key}": value for key, value in mca.items()} | {"OMPI_CC": "gcc"}
        env |= {"UCX_TLS": "tcp,self"} if tcp else {}
        return Library(name, [f"{ompi}/bin/mpicc"], [f"{ompi}/bin/mpirun", "--allow-run-as-root", "--oversubscribe"], env)

    return [
        an_mpich("mpich-ucx", pin, MPIR_CVAR_CH4_NETMOD="ucx"),
        an_ompi("ompi-ob1", pml="ob1", **({"osc": "ucx", "opal_common_ucx_tls": "any", "opal_common_ucx_devices": "any"} if tcp else {})),
        an_mpich("mpich-ofi", pin, MPIR_CVAR_CH4_NETMOD="ofi"),
        an_mpich("mpich-async", [], MPIR_CVAR_CH4_NETMOD="ofi", MPIR_CVAR_ASYNC_PROGRESS="1"),
        an_ompi("ompi-ucx", pml="ucx", osc="ucx", opal_common_ucx_tls="any", opal_common_ucx_devices="any")]
