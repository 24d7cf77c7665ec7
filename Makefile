# Each target first installs the Debian or Ubuntu packages that it lacks.

PREFIX ?= /usr/local
CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release

BUILD_PACKAGES := gcc libc6-dev pkg-config libhwloc-dev libudev-dev
TEST_PACKAGES := g++ gfortran python3-pip libclang-dev libfabric-dev libibverbs-dev libpmix-dev iproute2 procps bsdutils \
	mpich openmpi-bin libmpich-dev libopenmpi-dev munge slurmctld slurmd slurm-client \
	qemu-system-x86 busybox-static cpio kmod xz-utils ibverbs-providers
INSTALLATION_PACKAGES := autoconf autoconf-archive automake cmake environment-modules g++ gfortran git iproute2 meson
LINT_PACKAGES := git mypy shellcheck

# All tests come from one build, and the lints share its macros and build scripts.
CHECKED := --workspace --all-features --profile checked
LIBFABRIC2 := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/partita/libfabric2
export PARTITA_TEST_LIBFABRIC2 ?= $(LIBFABRIC2)/lib/libfabric.so.1
MPICH := $(dir $(LIBFABRIC2))mpich
export PARTITA_TEST_MPICH ?= $(MPICH)
PYTHON := $(dir $(LIBFABRIC2))python

.PHONY: packages build demo install test test-build test-host test-softroce test-installation test-mpi4py stress lint docs
.PHONY: test-flang test-devices test-providers test-seeds test-mutations test-asan fuzz scale compare
.NOTPARALLEL:

build:
	@scripts/need-packages $(BUILD_PACKAGES)
	$(CARGO) build --release --package partita --package partita-abi --features partita/hwloc
	ln -sfn libmpi_abi.so $(RELEASE)/libmpi_abi.so.1

# With PROFILE=checked, `demo`, `install` and `test-installation` take the build of the tests.
PROFILE := release
BUILD := $(if $(filter checked,$(PROFILE)),,build)
demo:
	@scripts/need-packages $(BUILD_PACKAGES)
	$(CARGO) build $(if $(filter checked,$(PROFILE)),$(CHECKED),--release --features hwloc) --bin partita --example stencil
	$(TARGET)/$(PROFILE)/partita run -n 4 $(TARGET)/$(PROFILE)/examples/stencil

# Under sudo there is often no cargo; then this installs what `make build` has built.
install: $(if $(shell command -v $(CARGO)),$(BUILD))
	@DESTDIR='$(DESTDIR)' scripts/install '$(TARGET)/$(PROFILE)' '$(PREFIX)'

# All that .ci/run needs, at once.
packages:
	@scripts/need-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES) $(INSTALLATION_PACKAGES) $(LINT_PACKAGES))

test: test-host test-softroce

test-build:
	@scripts/need-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@[ -e '$(PARTITA_TEST_LIBFABRIC2)' ] || ! command -v micromamba >/dev/null || { \
		echo 'Installing libfabric 2 from conda-forge in $(LIBFABRIC2)'; \
		micromamba create -qy -p '$(LIBFABRIC2)' -c conda-forge 'libfabric>=2'; }
	@[ -e '$(PARTITA_TEST_MPICH)/include/mpi_abi.h' ] || ! command -v micromamba >/dev/null || { \
		echo 'Installing MPICH 5, whose header ours is compared with, from conda-forge in $(MPICH)'; \
		micromamba create -qy -p '$(MPICH)' -c conda-forge 'mpich>=5'; }
	@[ -e '$(PYTHON)/pympistandard' ] || { \
		echo "Installing the MPI Forum's list of calls, which our Fortran is compared with, from PyPI in $(PYTHON)"; \
		python3 -m pip install -q --no-deps --target '$(PYTHON)' pympistandard==0.2.0; }
	$(CARGO) build $(CHECKED) --lib --bins --tests --examples

test-host: test-build
	PARTITA_TEST_PREBUILT=1 PARTITA_TEST_TRANSPORTS=shm,shm-ring,tcp,rxm,mixed,ofi,verbs,verbs-mixed $(CARGO) test $(CHECKED) --no-fail-fast

# The jobs on verbs, once for each profile of the stand-in for libibverbs. `test-host` gives each test one of them.
DEVICES ?= connectx5 connectx7 broadcom no-atomics
test-devices: test-build
	status=0; for device in $(DEVICES); do \
		PARTITA_TEST_PREBUILT=1 PARTITA_TEST_TRANSPORTS=verbs,verbs-mixed PARTITA_TEST_DEVICE=$$device \
		$(CARGO) test $(CHECKED) --test jobs -- --skip cluster:: || status=1; done; exit $$status

# The jobs on libfabric's native operations, once for each provider and each profile of its stand-in.
PROVIDERS ?= efa cxi opx psm3 tcp rxm shm rxd tcp2 rxm2 shm2 rxd2
test-providers: test-build
	status=0; for provider in $(PROVIDERS); do \
		PARTITA_TEST_PREBUILT=1 PARTITA_TEST_TRANSPORTS=ofi PARTITA_TEST_PROVIDER=$$provider \
		$(CARGO) test $(CHECKED) --test jobs -- --skip cluster:: --skip ofi:: || status=1; done; exit $$status

# One boot of the emulated guest. With SOFTROCE_ALL=1, every job runs on verbs and on verbs;ofi_rxm there.
test-softroce: test-build
	PARTITA_TEST_PREBUILT=1 PARTITA_TEST_TRANSPORTS=verbs,verbs-rxm,verbs-mixed SOFTROCE_TIMEOUT=2400 \
		$(CARGO) test $(CHECKED) --test jobs \
		--config 'target."cfg(all())".runner = "tests/softroce/with-softroce tests/softroce/run-tests"'

test-installation: $(BUILD)
	@scripts/need-packages $(INSTALLATION_PACKAGES)
	tests/installation/check

# The Fortran tests with the other compiler.
test-flang: test-build
	@scripts/need-packages flang-19
	PARTITA_TEST_PREBUILT=1 PARTITA_FC=flang-new-19 $(CARGO) test $(CHECKED) --test jobs fortran::

# Builds mpi4py from PyPI's source against Partita, and runs its tests.
test-mpi4py: build
	@scripts/need-packages python3 python3-dev python3-venv
	tests/mpi4py-check $(RELEASE)/partita $(TARGET)/mpi4py

# The C programs that need minutes or 8 GiB of memory.
stress: test-build
	PARTITA_TEST_PREBUILT=1 $(CARGO) test $(CHECKED) --test jobs programs:: -- --ignored --test-threads 1

# The random programs on the simulator, for far more seeds than `make test` has time for.
SEEDS ?= 100000
FAST_SIM := CARGO_PROFILE_CHECKED_OPT_LEVEL=2 $(CARGO) test $(CHECKED) --test sim --
test-seeds:
	@scripts/need-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	SIM_SEEDS=$(SEEDS) $(FAST_SIM) random_programs_agree a_death_in_a_random_program

test-mutations:
	@scripts/need-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	tests/mutations

# The host's tests under AddressSanitizer. Buffers of failed operations are leaked, and some ranks crash, on purpose.
ASAN := CARGO_TARGET_DIR=$(TARGET)/asan CARGO_PROFILE_CHECKED_OPT_LEVEL=0 CARGO_INCREMENTAL=0 \
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/sanitized-rustc ASAN_OPTIONS=detect_leaks=0:handle_segv=0 \
	PARTITA_CC='cc -fsanitize=address' PARTITA_CXX='c++ -fsanitize=address'
ASAN_TESTS := $(CHECKED) --features corosensei/sanitizer
test-asan:
	@scripts/need-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	$(ASAN) $(CARGO) build $(ASAN_TESTS) --lib --bins --examples
	$(ASAN) PARTITA_TEST_PREBUILT=1 $(CARGO) test $(ASAN_TESTS) --lib --bins --test jobs -- \
		--skip a_binary_built_by_mpich --skip leave_memory_flat
	$(ASAN) ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0 SIM_SEEDS=8 $(CARGO) test $(ASAN_TESTS) --test sim

FUZZ_FACTOR ?= 100
fuzz: test-build
	FUZZ_FACTOR=$(FUZZ_FACTOR) $(CARGO) test $(CHECKED) --lib --bins --test sim mangled

# Prints the figures of docs/scaling.md.
scale:
	@scripts/need-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	$(FAST_SIM) scale:: --ignored --nocapture

# The comparison of docs/performance.md. It needs micromamba for MPICH and Open MPI, and an idle machine.
compare: build
	@scripts/need-packages iproute2 python3
	status=0; for path in shm tcp; do for table in everyday applications speed jobs partitions; do \
		PARTITA=$(RELEASE)/partita benches/peers/compare.py $$table --path $$path || status=1; done; done; exit $$status

lint:
	@scripts/need-packages $(BUILD_PACKAGES) $(LINT_PACKAGES)
	$(CARGO) fmt --all --check
	tests/mutations --check
	$(CARGO) clippy $(CHECKED) --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc $(CHECKED) --no-deps
	git grep -lE '^#!.*(/| )(ba)?sh$$' -- ':!*.md' ':!*.rs' | xargs shellcheck
	git ls-files '*.py' | xargs mypy --strict --cache-dir $(TARGET)/mypy

# Writes docs/settings.md anew.
docs:
	UPDATE_DOCS=1 $(CARGO) test $(CHECKED) --lib config::reference
