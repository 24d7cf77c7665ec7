"""Packaged programs, each timed by its own clock on Partita and on the MPI library that it was built for."""
import argparse
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from libraries import HERE, Library, installed, partita

PACKAGES = ["gromacs", "lammps", "openmpi-bin", "scalapack-mpi-test"]
LU_MEGAFLOP = 2 / 3 * 300**3 / 1e6


@dataclass
class Application:
    name: str
    command: list[str]
    own_mpi: Library
    figure: str  # A pattern whose matches in the output add up to the time.
    seconds: Callable[[str], float] = float

    def time(self, library: Library, folder: str) -> float:
        output = library.output(self.command, folder, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GMX_MAXBACKUP="-1")
        found = re.findall(self.figure, output, re.M) or sys.exit(f"{self.name} fails on {library.name}:\n{output[-2000:]}")
        return sum(map(self.seconds, found))


def prepare(path: str, folder: str) -> list[Application]:
    subprocess.run([HERE.parent.parent / "scripts/need-packages", *PACKAGES], check=True)
    petsc = installed("petsc", "mpich")
    shutil.copytree(HERE / "inputs", folder, dirs_exist_ok=True)
    subprocess.run(["gmx", "grompp", "-f", "water", "-p", "water", "-c", "/usr/share/gromacs/top/spc216.gro"],
                   cwd=folder, check=True, capture_output=True)
    subprocess.run([petsc / "bin/mpicc", "-cc=gcc", "-O2", "poisson.c", "-o", "poisson", "-lpetsc"], cwd=folder, check=True)
    ompi = Library("Open MPI", [], ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"])
    mpich = Library("MPICH", [], [f"{petsc}/bin/mpiexec", "-launcher", "fork", "-bind-to", "core"])
    if path == "tcp":
        ompi.env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
        mpich.env = {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "UCX_TLS": "tcp,self"}
    lu = next(Path("/usr/lib").glob("*/scalapack/openmpi-tests/xdlu"))
    return [
        Application("LAMMPS", ["lmp", "-in", "salt.lammps", "-log", "none"], ompi, r"^Loop time of ([\d.]+)"),
        Application("GROMACS", ["gmx_mpi", "mdrun", "-pin", "off", "-notunepme"], ompi, r"^ +Time: +[\d.]+ +([\d.]+)"),
        Application("PETSc", ["./poisson"], mpich, r"^Solved in ([\d.]+)"),
        # It prints its time with too few digits, so this works back from its rate.
        Application("ScaLAPACK", [str(lu)], ompi, r"([\d.]+) PASSED", lambda rate: LU_MEGAFLOP / float(rate))]


def applications(args: argparse.Namespace, folder: str) -> bool:
    """The two libraries take turns, and the ratio is the median of those pairs."""
    own, = partita(args.path) or sys.exit("Partita is not built")
    print(f"{args.path + ', seconds':16} {'partita':>8} {'own MPI':>8}  ratio  least   most")
    ratios = []
    for application in prepare(args.path, folder):
        pairs = [(application.time(own, folder), application.time(application.own_mpi, folder)) for _ in range(args.rounds)]
        each = [ours / theirs for ours, theirs in pairs]
        ratios.append(statistics.median(each))
        print(f"{application.name:16}", *(f"{statistics.median(times):8.3f}" for times in zip(*pairs)),
              f"{ratios[-1]:6.2f} {min(each):6.2f} {max(each):6.2f}", flush=True)
    return max(ratios) <= 1
